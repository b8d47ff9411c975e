"""Whom clients and workers trust, and the life of the lab's certificates."""

import contextlib
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import certifi
import pytest
from kombu.exceptions import OperationalError

from onnxlab.client.connection import Connection
from onnxlab.client.trust import fingerprint
from onnxlab.errors import InputError, UnreachableError
from onnxlab_api.access import authority
from onnxlab_api.access.certificates import Issuer
from onnxlab_api.access.keys import Keys
from onnxlab_cli.server import certificate_files, tls
from onnxlab_workers.broker import Sender, make_app, with_address, with_login
from tests.servers import Redis


class Authority:
    def __init__(self, folder):
        self.keys, self.file = Keys(folder), folder / "ca.pem"
        self.pem = authority.certificate(self.keys)
        self.file.write_text(self.pem)
        self.token = f"onnxlab_{'0' * 48}{authority.token_suffix(self.keys)}"

    def issue(self, name, days_ago=0):
        made_at = datetime.now(UTC) - timedelta(days=days_ago)
        path = self.keys.folder / f"{name}.pem"
        path.write_bytes(Issuer(authority.key_and_certificate(self.keys)).issue([name], made_at))
        return path

    def context(self, name, days_ago=0):
        return tls.given_certificate(self.issue(name, days_ago), None)


@pytest.fixture
def own(tmp_path):
    return Authority(tmp_path / "own")


@pytest.fixture
def public(tmp_path, monkeypatch):
    """Stands for one of the roots that httpx and the system trust."""
    found = Authority(tmp_path / "public")
    monkeypatch.setattr(certifi, "where", lambda: str(found.file))
    monkeypatch.setenv("SSL_CERT_FILE", str(found.file))
    return found


class _Listener(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.heard.append((self.path, self.headers["Authorization"]))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.server.offered.encode())


class _TlsServer(HTTPServer):
    def get_request(self):
        plain, address = super().get_request()
        return self.context.wrap_socket(plain, server_side=True), address


@contextlib.contextmanager
def listening(context, offered):
    """It answers every request with `offered`."""
    with _TlsServer(("127.0.0.1", 0), _Listener) as server:
        server.context, server.offered, server.heard = context, offered, []
        server.url = f"https://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.mark.parametrize("offers", ["{other}", "{own}", "{own}{other}", "{other}{own}", "<html>"])
def test_another_server_never_gets_the_token_whatever_ca_it_offers(own, tmp_path, offers):
    other = Authority(tmp_path / "other")
    offered = offers.format(own=own.pem, other=other.pem)
    with listening(other.context("127.0.0.1"), offered) as server:
        lab = Connection(server.url, own.token)
        for _ in range(2):
            with pytest.raises(UnreachableError) as refused:
                lab.send("GET", "/runs")
            assert refused.value.code == "lab_untrusted"
    assert set(server.heard) == {("/ca.pem", None)}


def test_one_connection_follows_a_lab_behind_a_proxy_and_back(own, public):
    with listening(own.context("elsewhere.test"), own.pem) as server:
        lab = Connection(server.url, own.token)
        for context in (server.context, public.context("127.0.0.1"), server.context):
            server.context = context
            lab.send("GET", "/runs")
        assert server.heard == [("/ca.pem", None), *[("/api/v1/runs", f"Bearer {own.token}")] * 3]

        for context, said in (
            (public.context("elsewhere.test"), "a name that its certificate has"),
            (own.context("127.0.0.1", days_ago=400), "clock"),
        ):
            server.context = context
            for connection in (lab, Connection(server.url, own.token)):
                with pytest.raises(UnreachableError) as refused:
                    connection.send("GET", "/runs")
                assert said in refused.value.hint


def test_a_token_that_names_a_ca_does_not_leave_the_machine_in_the_clear(own, monkeypatch):
    monkeypatch.setenv("ONNXLAB_PLAIN_HTTP", "0")
    with pytest.raises(InputError, match="in the clear"):
        Connection("http://lab.test", own.token)
    assert Connection("http://localhost", own.token)
    assert Connection("http://lab.test", f"onnxlab_{'0' * 48}")
    monkeypatch.setenv("ONNXLAB_PLAIN_HTTP", "True")
    assert Connection("http://lab.test", own.token)


def reaches(url, **options):
    with make_app(url, **options) as app, app.connection_for_read() as connection:
        try:
            connection.ensure_connection(max_retries=0)
        except OperationalError as error:
            if "CERTIFICATE_VERIFY_FAILED" not in str(error):
                raise
            return False
    return True


def given_to_workers(redis, ca_file):
    with contextlib.closing(Sender(redis.url, redis.url, ca_file)) as sender:
        return sender.new_login("host").url


def test_a_broker_whose_ca_is_known_is_not_trusted_on_the_word_of_the_systems_roots(own, public):
    with Redis(public.issue("127.0.0.1"), public.file) as redis:
        assert reaches(redis.url)
        assert not reaches(with_address(redis.url, f"localhost:{redis.port}"))
        assert not reaches(redis.url, ca_file=own.file)
        assert not reaches(given_to_workers(redis, own.file))
        assert not reaches(given_to_workers(redis, own.file), pin=fingerprint(own.pem))


def test_only_the_labs_own_ca_vouches_for_a_broker_at_any_address(own, public, tmp_path):
    (both := tmp_path / "both.pem").write_text(own.pem + public.pem)
    with Redis(own.issue("127.0.0.1"), own.file) as redis:
        assert not reaches(redis.url)
        for ca_file, pin, trusted in (
            (own.file, fingerprint(own.pem), True),
            (own.file, None, False),
            (both, fingerprint(own.pem), False),
        ):
            url = given_to_workers(redis, ca_file)
            assert reaches(url, pin=pin)
            assert reaches(with_address(url, f"localhost:{redis.port}"), pin=pin) == trusted


def test_a_key_in_the_ca_file_is_not_given_to_workers(own):
    with contextlib.closing(
        Sender("rediss://lab.test", None, own.keys.folder / authority.FILE_NAME)
    ) as sender:
        url = with_login(sender.new_login("host").url)
    assert ("CERTIFICATE" in url, "PRIVATE" in url) == (True, False)


def shown_by(server_context, ca, name):
    """The certificate, once a strict client has verified it."""
    context = ssl.create_default_context(cafile=ca.file)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = context.wrap_bio(down, up, server_hostname=name)
    for side in (client, server_context.wrap_bio(up, down, server_side=True)):
        with contextlib.suppress(ssl.SSLWantReadError):
            side.do_handshake()
    client.do_handshake()
    return client.getpeercert()["serialNumber"]


def test_the_certificate_is_kept_until_it_is_due_and_then_renewed_with_no_restart(
    own, tmp_path, monkeypatch
):
    def start():
        return tls.own_certificate(own.keys, tmp_path, {"lab.test"})

    first = shown_by(running := start(), own, "lab.test")
    assert shown_by(start(), own, "lab.test") == first

    class Later(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(zone) + timedelta(days=280)

    monkeypatch.setattr(tls, "_REVIEW_S", -1)
    assert shown_by(running, own, "lab.test") == first
    monkeypatch.setattr(certificate_files, "datetime", Later)
    assert (second := shown_by(running, own, "lab.test")) != first

    monkeypatch.setattr(tls, "own_addresses", lambda: {"192.0.2.7"})
    assert (third := shown_by(running, own, "192.0.2.7")) != second
    (own.keys.folder / authority.FILE_NAME).write_text("")
    assert shown_by(running, own, "lab.test") == third


def test_replicas_that_start_together_share_one_ca(tmp_path):
    def start(number):
        (home := tmp_path / str(number)).mkdir()
        return tls.own_certificate(Keys(tmp_path / "keys"), home, {"lab.test"})

    with ThreadPoolExecutor(6) as pool:
        replicas = list(pool.map(start, range(6)))
    ca = Authority(tmp_path / "keys")
    assert len({shown_by(replica, ca, "lab.test") for replica in replicas}) == 6


def test_a_ca_made_by_openssl_can_be_the_labs(own, tmp_path):
    tls.own_certificate(own.keys, tmp_path, {"lab.test"})
    command = "openssl req -x509 -config /dev/null -newkey ec -pkeyopt ec_paramgen_curve:P-256"
    command += " -noenc -keyout ca.key -out ca.pem -subj /CN=old -addext subjectKeyIdentifier=hash"
    command += " -addext basicConstraints=critical,CA:TRUE -addext keyUsage=critical,keyCertSign"
    command += " && cat ca.key ca.pem > authority.pem"
    subprocess.run(command, shell=True, cwd=own.keys.folder, check=True, capture_output=True)
    assert shown_by(tls.own_certificate(own.keys, tmp_path, {"lab.test"}), own, "lab.test")


@pytest.mark.parametrize("kept", ["", "{certificate}", "{key}", "{other_key}{certificate}"])
def test_a_damaged_ca_is_named_and_not_replaced(own, public, tmp_path, kept):
    key, other_key = (
        authority.key_and_certificate(each.keys).decode().replace(each.pem, "")
        for each in (own, public)
    )
    path = own.keys.folder / authority.FILE_NAME
    path.write_text(content := kept.format(certificate=own.pem, key=key, other_key=other_key))
    with pytest.raises(InputError, match=r"authority\.pem does not hold"):
        tls.own_certificate(own.keys, tmp_path, {"lab.test"})
    assert path.read_text() == content
