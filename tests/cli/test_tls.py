"""A lab beyond loopback with no setting for TLS, as real processes."""

import contextlib
import hashlib
import json
import re
import socket
import ssl
import subprocess

import httpx
import pytest

from tests.cli.runner import github_api, run_action
from tests.cli.test_tokens import certificate
from tests.processes import PATIENT, QUICK, onnxlab, server, started
from tests.servers import free_port


def new_token(home):
    return onnxlab(home, "token", "create", "--role", "admin").stdout.strip()


@contextlib.contextmanager
def exposed(home, command, *flags, **variables):
    with started(home, command, "--host", "0.0.0.0", "--port", 0, *flags, **variables) as lab:
        lab.url, lab.port = re.search(r"https?://[\d.]+:(\d+)", lab.stdout.readline()).group(0, 1)
        yield lab


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    home, client = tmp_path_factory.mktemp("lab"), tmp_path_factory.mktemp("client")
    token = new_token(home)  # Before the server's first start.
    settings = {"ONNXLAB_PUBLIC_URL": "https://lab.test", "ONNXLAB_WORKER_TOKEN": "w" * 32}
    with exposed(home, "up", "--tls-names", "Other.test, 192.0.2.7", **settings) as lab:
        lab.home, lab.token, lab.announced = home, token, lab.stdout.readline()
        lab.ca_file = client / "ca.pem"
        access = {"ONNXLAB_URL": lab.url, "ONNXLAB_TOKEN": token}
        lab.run = lambda *words, **variables: onnxlab(client, *words, **access | variables)
        assert lab.run("ca", "-o", lab.ca_file).returncode == 0
        yield lab


@pytest.fixture
def github():
    with github_api() as api:
        yield api


def test_a_url_and_a_token_are_enough_at_an_address_that_the_certificate_lacks(lab, dense):
    url = f"https://127.0.0.2:{lab.port}"
    done = lab.run("bench", dense, *QUICK, "--format=json", ONNXLAB_URL=url)
    assert json.loads(done.stdout)["results"][0]["state"] == "ok"


def test_the_token_the_server_and_the_command_name_one_ca(lab):
    pem = lab.ca_file.read_text()
    fingerprint = hashlib.sha256(ssl.PEM_cert_to_DER_cert(pem)).hexdigest()
    assert lab.token.endswith(f"_{fingerprint}")
    assert fingerprint in lab.announced
    assert httpx.get(f"{lab.url}/ca.pem", verify=False, **PATIENT).text == pem
    assert onnxlab(lab.home, "ca").stdout == pem
    assert "PRIVATE" not in pem
    secrets = (lab.home / "keys/authority.pem", lab.home / "certificate.pem")
    assert [path.stat().st_mode & 0o77 for path in secrets] == [0, 0]

    as_openssl_shows = ":".join(re.findall("..", fingerprint.upper()))
    assert lab.run("ca", "--fingerprint", as_openssl_shows, ONNXLAB_TOKEN="").stdout == pem
    for flags, status in (((), 2), (("--fingerprint", "0" * 64), 3), (("--fingerprint", "0"), 2)):
        refused = lab.run("ca", *flags, ONNXLAB_TOKEN="")
        assert (refused.returncode, refused.stdout) == (status, "")


def test_curl_and_strict_clients_know_it_by_its_usual_names(lab):
    def curl(name):
        command = ["curl", "-fsS", "--noproxy", "*", "--cacert", lab.ca_file]
        command += ["--connect-to", f"::127.0.0.1:{lab.port}", f"https://{name}/api/v1/runs"]
        command += ["-H", f"Authorization: Bearer {lab.token}"]
        return subprocess.run(command, capture_output=True).returncode

    names = ("lab.test", "other.test", "192.0.2.7", socket.gethostname(), "localhost", "[::1]")
    assert {name: curl(name) for name in names} == dict.fromkeys(names, 0)
    assert curl("stranger.test") == 60

    strict = ssl.create_default_context(cafile=lab.ca_file)
    strict.verify_flags |= ssl.VERIFY_X509_STRICT
    assert httpx.get(f"{lab.url}/healthz", verify=strict, **PATIENT).is_success


@pytest.mark.parametrize(("method", "size"), [("GET", 0), ("DELETE", 0), ("PUT", 2**23)])
def test_plain_http_on_its_port_is_told_to_use_https(lab, method, size):
    url = f"http://127.0.0.1:{lab.port}/api/v1/runs"
    reply = httpx.request(method, url, content=bytes(size), **PATIENT)
    assert (reply.status_code, reply.json()["code"]) == (400, "tls_required")


def test_each_mistake_gets_its_own_hint(lab, tmp_path):
    plain_url = (lab.home / "server-url").read_text()
    for wrong, status, said in (
        ({"ONNXLAB_URL": lab.url.replace("https", "http")}, 2, "with https://"),
        ({"ONNXLAB_URL": plain_url.replace("http", "https")}, 3, "does not speak TLS"),
        ({"ONNXLAB_TOKEN": new_token(tmp_path)}, 3, "are one lab's"),
        ({"ONNXLAB_TOKEN": "w" * 32}, 3, "Use a new token"),
        ({"ONNXLAB_CA_FILE": __file__}, 2, "holds no certificate"),
    ):
        refused = lab.run("runs", **wrong)
        assert (refused.returncode, said in refused.stderr) == (status, True), refused.stderr


def test_the_action_knows_the_lab_by_its_token_or_by_a_given_ca(lab, github, tmp_path, dense):
    inputs = {"url": lab.url, "model": str(dense), "name": "dense", "args": " ".join(QUICK)}
    done = run_action(tmp_path, github.url, {}, inputs | {"token": lab.token})
    assert (done.status, done.outputs["outcome"]) == (0, "undecided"), done.log  # No baseline.
    # Only a lab that was verified can say that this token, which names no CA, is a worker's.
    done = run_action(
        tmp_path, github.url, {}, inputs | {"token": "w" * 32, "ca": lab.ca_file.read_text()}
    )
    assert "the token has the role worker" in done.summary


def test_plain_http_beyond_loopback_takes_a_setting(tmp_path):
    with exposed(tmp_path, "serve", ONNXLAB_PLAIN_HTTP="1") as lab:
        assert httpx.get(f"{lab.url}/healthz", **PATIENT).is_success
        assert lab.url.startswith("http://")


def test_the_worker_port_has_the_labs_certificate_beside_a_given_one(tmp_path):
    home, given, second = tmp_path / "lab", certificate(tmp_path), free_port()
    with exposed(home, "serve", "--worker-port", second, **given) as lab:
        token = new_token(home)

        def runs(port, **variables):
            url = f"https://localhost:{port}"
            return onnxlab(tmp_path, "runs", ONNXLAB_URL=url, ONNXLAB_TOKEN=token, **variables)

        assert runs(second).returncode == 0
        assert "Set ONNXLAB_CA_FILE" in runs(lab.port).stderr
        assert runs(lab.port, ONNXLAB_CA_FILE=given["ONNXLAB_TLS_CERT"]).returncode == 0


def test_a_plain_broker_for_other_machines_takes_a_setting(tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        broker = {"ONNXLAB_BROKER_URL": f"redis://127.0.0.1:{deaf.getsockname()[1]}"}
        broker["ONNXLAB_BROKER_PUBLIC_URL"] = "redis://:secret@lab.test"
        refused = onnxlab(tmp_path, "serve", "--port", 0, **broker)
        assert (refused.returncode, "onnxlab ca --redis" in refused.stderr) == (2, True)
        assert "secret" not in refused.stderr
        with server(tmp_path, "serve", **broker, ONNXLAB_PLAIN_REDIS="1") as lab:
            assert httpx.get(f"{lab.url}/openapi.json", **PATIENT).is_success


def test_bad_input_to_the_command_loses_nothing(tmp_path):
    before = onnxlab(tmp_path, "ca").stdout
    for flags in (
        ("-o", tmp_path / "keys/authority.pem"),
        ("-o", tmp_path),
        ("-o", tmp_path / "missing/ca.pem"),
        ("-o", tmp_path / "one.pem", "--redis", tmp_path / "one.pem"),
        ("--redis", tmp_path / "redis.pem", "--tls-names", "https://lab.test"),
    ):
        assert onnxlab(tmp_path, "ca", *flags).returncode == 2, flags
    assert onnxlab(tmp_path, "ca").stdout == before
    assert "PRIVATE KEY" in (tmp_path / "keys/authority.pem").read_text()


def test_a_commands_own_lab_makes_no_ca_and_loads_no_code_for_it(tmp_path):
    done = onnxlab(tmp_path, "runs", PYTHONPROFILEIMPORTTIME="1")
    assert (done.returncode, "onnxlab_cli.server.serving" in done.stderr) == (0, True)
    assert "cryptography.x509" not in done.stderr
    assert not (tmp_path / "keys/authority.pem").exists()
