"""Real receivers of alerts, on loopback."""

import asyncio
import base64
import contextlib
import email
import email.policy
import hashlib
import hmac
import json
import socket
import ssl
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from threading import Event, Thread

from aiosmtpd.smtp import SMTP, AuthResult
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

LOOPBACK = "127.0.0.1"
"""What ONNXLAB_CHANNEL_NETWORKS must allow for these."""


@dataclass
class Received:
    path: str
    headers: Message
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    def is_signed_with(self, secret):
        key = base64.b64decode(secret.removeprefix("whsec_"))
        signed = f"{self.headers['webhook-id']}.{self.headers['webhook-timestamp']}.".encode()
        expected = base64.b64encode(hmac.new(key, signed + self.body, hashlib.sha256).digest())
        return self.headers["webhook-signature"] == f"v1,{expected.decode()}"


class _Http(BaseHTTPRequestHandler):
    def handle(self):
        self.server.connections += 1
        super().handle()

    def do_CONNECT(self):
        self.server.tunnels.append(self.path)
        self.send_response(200)
        self.end_headers()
        context = self.server.certificate.context
        with contextlib.suppress(OSError), context.wrap_socket(self.request, True) as inner:
            _Http(inner, self.client_address, self.server)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.received.append(Received(self.path, self.headers, body))
        answer = self.server.answers.pop(0) if self.server.answers else 200
        with contextlib.suppress(OSError):
            getattr(self, answer)() if isinstance(answer, str) else self.reply(answer)

    def reply(self, status):
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(b"ok" if status == 200 else self.path.encode())

    def trickle(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nX-Slow: ")
        while not self.server.closing.wait(0.1):
            self.wfile.write(b"z")

    def flood(self):
        self.reply(200)
        while not self.server.closing.is_set():
            self.wfile.write(bytes(2**20))

    def log_message(self, *_):
        pass


class Certificate:
    """A self-signed certificate for loopback and the given names."""

    def __init__(self, folder, *names):
        key, today = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
        subject = x509.Name.from_rfc4514_string("CN=receiver")
        hosts = [x509.IPAddress(ip_address("127.0.0.1")), *map(x509.DNSName, ("localhost", *names))]
        lasts = today - timedelta(days=1), today + timedelta(days=1)
        builder = x509.CertificateBuilder(subject, subject, key.public_key(), 1, *lasts)
        builder = builder.add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        self.path = folder / "receiver.pem"
        self.path.write_bytes(
            builder.sign(key, SHA256()).public_bytes(Encoding.PEM)
            + key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        )
        self.context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self.context.load_cert_chain(self.path)

    def trust(self, monkeypatch):
        for variable in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"):
            monkeypatch.setenv(variable, str(self.path))


@contextlib.contextmanager
def http_receiver(*answers, certificate=None, host=LOOPBACK):
    """Run an HTTP server that records what it is sent.

    `answers` are statuses, "trickle" or "flood". After them, the server answers 200. As a proxy, it
    plays every receiver itself, and needs the certificate for those that speak TLS."""
    with ThreadingHTTPServer((host, 0), _Http) as server:
        server.answers, server.certificate, server.closing = [*answers], certificate, Event()
        server.received, server.tunnels, server.connections = [], [], 0
        server.address = f"{host}:{server.server_port}"
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()


def use_proxy(monkeypatch, proxy, but=""):
    for name in ("http_proxy", "https_proxy"):
        monkeypatch.setenv(name, f"http://{proxy.address}")
    monkeypatch.setenv("no_proxy", but)


@dataclass
class _Mailbox:
    address: str
    received: list = field(default_factory=list)
    """Each letter has its `envelope` and its sender's `login` too."""

    async def handle_DATA(self, _server, session, envelope):  # noqa: N802
        letter = email.message_from_bytes(envelope.content, policy=email.policy.SMTP)
        letter.envelope, letter.login = envelope, session.auth_data
        self.received.append(letter)
        return "250 OK"


@contextlib.contextmanager
def mail_receiver(certificate=None, password=None):
    """Run an SMTP server. With a certificate, it insists on STARTTLS and on the password."""

    def authenticate(_server, _session, _envelope, _mechanism, given):
        right = given.password.decode() == password
        return AuthResult(success=right, handled=False, auth_data=given.login.decode())

    options = {"hostname": "mail.test"}
    if certificate:
        options |= {"tls_context": certificate.context, "require_starttls": True}
        options |= {"authenticator": authenticate, "auth_required": True}
    loop, listener = asyncio.new_event_loop(), socket.create_server(("127.0.0.1", 0))
    mailbox = _Mailbox(f"127.0.0.1:{listener.getsockname()[1]}")
    server = loop.run_until_complete(
        loop.create_server(lambda: SMTP(mailbox, loop=loop, **options), sock=listener)
    )
    (thread := Thread(target=loop.run_forever, daemon=True)).start()
    try:
        yield mailbox
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        server.close()
        loop.close()
