"""Real receivers of alerts, on loopback."""

import base64
import contextlib
import email
import email.policy
import hashlib
import hmac
import json
import socketserver
import threading
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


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


class _Smtp(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                text = b"".join(iter(self.rfile.readline, b".\r\n"))
                self.server.received.append(
                    email.message_from_bytes(text, policy=email.policy.SMTP)
                )
            self.wfile.write(b"221 bye\r\n" if line.upper().startswith(b"QUIT") else b"250 ok\r\n")


@contextlib.contextmanager
def _running(server):
    server.received, server.closing = [], threading.Event()
    server.address = f"127.0.0.1:{server.server_address[1]}"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    with server:
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()


def http_receiver(*answers):
    """`answers` are statuses, "trickle" or "flood". After them, it answers 200."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Http)
    server.answers = list(answers)
    return _running(server)


def mail_receiver():
    return _running(socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Smtp))
