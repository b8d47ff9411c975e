"""Slips in a server's settings that it finds as it starts."""

import re

import pytest

from onnxlab.errors import InputError
from onnxlab_api.access import authority
from onnxlab_api.access.keys import Keys
from onnxlab_api.alerts.encryption import current_key
from onnxlab_cli.server.serving import open_lab
from tests.servers import Postgres


@pytest.fixture
def postgres():
    with Postgres() as server:
        yield server


def test_a_replica_with_other_keys_does_not_start(
    new_settings, in_bucket, postgres, objects, tmp_path
):
    shared = in_bucket | {"ONNXLAB_DATABASE_URL": postgres.new_database()}

    def start(home, keys):
        current_key(made := Keys(tmp_path / keys))
        authority.certificate(made)
        open_lab(new_settings(home, shared, keys=made.folder)).close()

    start("first", "keys")
    start("second", "keys")
    with pytest.raises(InputError) as refused:
        start("third", "new-keys")
    assert refused.value.code == "other_keys"
    objects.delete(re.search(r"/([\w-]+)\.$", refused.value.hint)[1])
    start("third", "new-keys")
    with pytest.raises(InputError, match="has another CA"):
        start("first", "keys")


@pytest.mark.parametrize("store", [None, "s3//lab/files"])
def test_a_server_that_was_meant_for_a_bucket_uses_no_folder(new_settings, store):
    settings = new_settings("home", {}, s3_endpoint="http://127.0.0.1:1", store=store)
    with pytest.raises(InputError, match="names no bucket"):
        open_lab(settings)


def test_a_misspelt_setting_is_named_without_its_value(new_settings, monkeypatch, caplog):
    for name in ("DATABASE_URI", "OIDC_GROUP_CLAIM", "ID_TOKEN", "TLS_NAMES", "SERVICE_HOST"):
        monkeypatch.setenv(f"ONNXLAB_{name}", "secret")
    open_lab(new_settings("home", {})).close()
    assert [each for each in caplog.messages if "no setting" in each] == [
        "ONNXLAB_DATABASE_URI is no setting. Did you mean ONNXLAB_DATABASE_URL?",
        "ONNXLAB_OIDC_GROUP_CLAIM is no setting. Did you mean ONNXLAB_OIDC_GROUPS_CLAIM?",
    ]
