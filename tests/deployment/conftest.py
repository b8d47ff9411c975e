import secrets

import pytest

from onnxlab_cli.settings import Settings
from tests.api.conftest import api, bench, holder, lab, new_worker, submit  # noqa: F401
from tests.deployment.relay import Relay
from tests.deployment.seaweed import Seaweed
from tests.processes import onnxlab


@pytest.fixture(scope="session")
def seaweed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("seaweed")
    made = onnxlab(folder, "ca", "--output", folder / "ca.pem", "--redis", folder / "server.pem")
    assert made.returncode == 0, made.stderr
    with Seaweed(folder / "server.pem") as server:
        server.ca_file = folder / "ca.pem"
        yield server


@pytest.fixture
def relay(seaweed):
    with Relay(seaweed.port) as started:
        yield started


@pytest.fixture
def prefix():
    return f"labs/{secrets.token_hex(4)}"


@pytest.fixture
def objects(seaweed, prefix):
    return seaweed.objects(prefix)


@pytest.fixture
def in_bucket(seaweed, relay, prefix):
    """The variables of a lab whose store is a new prefix, behind the relay."""
    return seaweed.variables(prefix) | {"ONNXLAB_S3_ENDPOINT": relay.url}


@pytest.fixture
def backend():
    return {}


@pytest.fixture
def new_settings(tmp_path):
    def new_settings(home, variables, **more):
        (tmp_path / home).mkdir(exist_ok=True)
        given = {name.removeprefix("ONNXLAB_").lower(): text for name, text in variables.items()}
        return Settings(home=tmp_path / home, lease_s=3600, **given | more)

    return new_settings


@pytest.fixture
def settings(new_settings, in_bucket):
    """With no cache, whatever is read must be held while it is read."""
    return new_settings("home", in_bucket, store_cache_mb=0)
