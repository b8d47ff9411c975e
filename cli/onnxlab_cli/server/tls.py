"""The server's side of TLS, with the lab's own certificate or with one that it was given."""

import json
import logging
import ssl
import time
from pathlib import Path
from typing import Any

from onnxlab.errors import InputError
from onnxlab_api.access.keys import Keys
from onnxlab_cli.server.certificate_files import keep_certificate, own_addresses

log = logging.getLogger(__name__)

_REVIEW_S = 3600
_SET_PAIR = "Set ONNXLAB_TLS_CERT and ONNXLAB_TLS_KEY to a matching pair of PEM files."
_PROBLEM = json.dumps(
    {
        "title": "Bad Request",
        "status": 400,
        "code": "tls_required",
        "detail": "This lab speaks TLS, and was called with http://.",
        "hint": "Write its address with https://. For a proxy, give the lab ONNXLAB_PLAIN_HTTP=1.",
    }
)
_REFUSAL = (
    "HTTP/1.1 400 Bad Request\r\nContent-Type: application/problem+json\r\n"
    f"Content-Length: {len(_PROBLEM)}\r\nConnection: close\r\n\r\n{_PROBLEM}"
).encode()


class _Handshake(ssl.SSLObject):
    """A TLS connection that tells a client who speaks plain HTTP why that fails."""

    incoming: ssl.MemoryBIO
    outgoing: ssl.MemoryBIO
    _refused = False

    def do_handshake(self) -> None:
        if not self._refused:
            try:
                return super().do_handshake()
            except ssl.SSLError as error:
                # OpenSSL knows only some methods of HTTP by sight.
                if getattr(error, "reason", "") not in ("HTTP_REQUEST", "WRONG_VERSION_NUMBER"):
                    raise
            self._refused = True
            self.outgoing.read()
            self.outgoing.write(_REFUSAL)
        self.incoming.read()
        raise ssl.SSLWantReadError  # Until the caller hangs up, or the handshake times out.


class _Context(ssl.SSLContext):
    sslobject_class = _Handshake

    def review(self) -> None:
        """Called before each new connection."""

    def wrap_bio(
        self, incoming: ssl.MemoryBIO, outgoing: ssl.MemoryBIO, *more: Any, **options: Any
    ) -> ssl.SSLObject:
        self.review()
        handshake = super().wrap_bio(incoming, outgoing, *more, **options)
        vars(handshake).update(incoming=incoming, outgoing=outgoing)
        return handshake


class _Renewing(_Context):
    keys: Keys
    path: Path
    names: set[str]
    _reviewed_at = 0.0

    def renew(self) -> None:
        self._reviewed_at = time.time()
        keep_certificate(self.keys, self.path, self.names | own_addresses())
        try:
            self.load_cert_chain(self.path)
        except OSError as error:
            message = f"The certificate in {self.path} cannot be used: {error}"
            raise InputError("invalid_setting", message, "Delete it for a new one.") from error

    def review(self) -> None:
        if abs(time.time() - self._reviewed_at) > _REVIEW_S:
            try:
                self.renew()
            except InputError as error:
                log.warning("The lab keeps its present certificate. %s", error.message)


def own_certificate(keys: Keys, home: Path, names: set[str]) -> ssl.SSLContext:
    """Return a TLS context with a certificate from the lab's CA.

    The certificate is replaced, with no restart, before it expires and when the machine gets a new
    address.
    """
    context = _Renewing(ssl.PROTOCOL_TLS_SERVER)
    context.keys, context.path, context.names = keys, home / "certificate.pem", names
    context.renew()
    return context


def given_certificate(certificate: Path | None, key: Path | None) -> ssl.SSLContext:
    """Return a TLS context with the certificate that the operator gave."""
    if not certificate:
        raise InputError("invalid_setting", "The TLS key has no certificate.", _SET_PAIR)
    context = _Context(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(certificate, key)
    except OSError as error:
        message = f"The TLS certificate and key cannot be used: {error}"
        raise InputError("invalid_setting", message, _SET_PAIR) from error
    return context
