"""Talks to OpenID Connect issuers, and verifies what they have signed.

Callers pass only issuers that an admin configured. No address in a token is ever fetched.
"""

import json
import logging
import math
import ssl
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import httpx

from onnxlab.client import trust
from onnxlab.errors import InputError, UnreachableError
from onnxlab.schema.sign_in import web_address
from onnxlab_api.access.rates import TooOftenError

if TYPE_CHECKING:  # A lab with no issuer never imports joserfc.
    from joserfc.jwk import KeySet
    from joserfc.jwt import Token

log = logging.getLogger(__name__)

CLOCK_SKEW_S = 120
KEYS_FRESH_S = 600
"""How long keys are used before they are fetched again, so that a withdrawn one ends."""
KEYS_KEPT_S = 86_400
"""How long keys are still used while their issuer is down."""
FETCH_PAUSE_S = 5
"""The least time between fetches from one issuer, since anyone can send an unknown key's id."""
_TIMEOUT_S = 10
_MAX_REPLY_BYTES = 2**20
_ALGORITHMS = [f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)]
"""Only those with a public key: `none` and shared secrets prove nothing about an issuer."""


class BadIdentityError(InputError):
    """An identity token is not whole, not current, or not its issuer's."""

    def __init__(self, reason: str, hint: str = "") -> None:
        super().__init__("invalid_id_token", f"The identity token {reason}.", hint)


def _unavailable(url: str, reason: object) -> UnreachableError:
    hint = (
        "Try again later. If it lasts, the lab's operator should check the issuer's address, that "
        "the server can reach it and, for a private CA, ONNXLAB_OIDC_CA_FILE."
    )
    return UnreachableError("issuer_unavailable", f"The lab cannot use {url}: {reason}.", hint)


def same_address(claimed: object, address: str) -> bool:
    """Return whether a claim is an address, which is in the form that `web_address` gives."""
    try:
        return isinstance(claimed, str) and web_address(claimed) == address
    except ValueError:
        return False


def unverified_claims(id_token: str) -> dict[str, Any]:
    """Return what a token says of itself, by which its issuer's keys are chosen."""
    from joserfc import jws
    from joserfc.errors import JoseError

    try:
        return {**json.loads(jws.extract_compact(id_token.encode()).payload)}
    except (JoseError, ValueError, TypeError, RecursionError):
        raise BadIdentityError("is not a JSON Web Token", "Check that it is whole.") from None


@dataclass
class _Known:
    """What was last fetched from an issuer, and when."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    found: "tuple[dict[str, Any], KeySet] | None" = None
    found_at: float = -math.inf
    tried_at: float = -math.inf
    failure: UnreachableError | None = None


class Issuers:
    """Issuers' discovery documents and keys, which each replica keeps in memory."""

    def __init__(
        self, ca_file: Path | None = None, clock: Callable[[], float] = time.monotonic
    ) -> None:
        """`ca_file` has CAs to trust beside the public ones."""
        self._authorities, self._clock = ca_file and trust.read_ca_file(ca_file), clock
        self._known: dict[str, _Known] = {}

    def _tls(self) -> ssl.SSLContext:
        context = httpx.create_ssl_context()
        if self._authorities:
            context.load_verify_locations(cadata=self._authorities)
        return context

    def ask(self, method: str, url: str, **options: Any) -> dict[str, Any]:
        """Return the JSON with which an issuer answers, which may be an OAuth error.

        Redirects are not followed. `options` are httpx's.
        """
        parts, content = urlsplit(url), b""
        deadline = time.monotonic() + _TIMEOUT_S
        verify = parts.scheme == "https" and self._tls()
        proxied = not trust.is_loopback(parts.hostname or "")
        try:
            with (
                httpx.Client(verify=verify, trust_env=proxied, timeout=_TIMEOUT_S) as client,
                client.stream(method, url, **options) as reply,
            ):
                for chunk in reply.iter_bytes():
                    content += chunk
                    if len(content) > _MAX_REPLY_BYTES or time.monotonic() > deadline:
                        raise _unavailable(url, "its answer is too long or too slow")
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise _unavailable(url, str(error).rstrip(".") or "it does not answer") from error
        if not (reply.is_success or (method == "POST" and reply.status_code in (400, 401))):
            raise _unavailable(url, f"it answered {reply.status_code} {reply.reason_phrase}")
        try:
            return {**json.loads(content)}
        except (ValueError, TypeError, RecursionError):
            raise _unavailable(url, "its answer is not a JSON object") from None

    @staticmethod
    def _endpoint_in(discovery: dict[str, Any], name: str) -> str:
        url, issuer = str(discovery.get(name)), discovery["issuer"]
        try:
            parts = urlsplit(url)
        except ValueError:
            parts = urlsplit("")
        local = all(trust.is_loopback(each.hostname or "") for each in (parts, urlsplit(issuer)))
        if not (parts.scheme == "https" or (parts.scheme == "http" and local)):
            raise _unavailable(issuer, f"its discovery document has no https:// address as {name}")
        return url

    def _fetch(self, issuer: str) -> "tuple[dict[str, Any], KeySet]":
        from joserfc.errors import JoseError
        from joserfc.jwk import KeySet

        discovery = self.ask("GET", f"{issuer}/.well-known/openid-configuration")
        if not same_address(claimed := discovery.get("issuer"), issuer):
            raise _unavailable(issuer, f"it calls itself {str(claimed)[:200]!r}")
        keys: Any = self.ask("GET", url := self._endpoint_in(discovery, "jwks_uri"))
        try:
            return discovery, KeySet.import_key_set(keys)
        except (JoseError, LookupError, TypeError, ValueError):
            raise _unavailable(url, "it has no keys that can be read") from None

    def _current(self, issuer: str, *, anew: bool = False) -> "tuple[dict[str, Any], KeySet]":
        """Return an issuer's document and keys. With `anew`, those in memory will not do."""
        known, asked_at = self._known.setdefault(issuer, _Known()), self._clock()
        with known.lock:
            stale = anew or asked_at - known.found_at > KEYS_FRESH_S
            if stale and asked_at - known.tried_at >= FETCH_PAUSE_S:
                try:
                    known.found, known.failure = self._fetch(issuer), None
                    known.found_at = self._clock()
                except UnreachableError as error:
                    log.warning("%s", error.message)
                    known.failure = error
                known.tried_at = self._clock()
            if known.failure and (anew or asked_at - known.found_at > KEYS_KEPT_S):
                raise UnreachableError(
                    known.failure.code, known.failure.message, known.failure.hint
                )
            assert known.found
            return known.found

    def discovery(self, issuer: str) -> dict[str, Any]:
        return self._current(issuer)[0]

    def endpoint(self, issuer: str, name: str) -> str:
        """Return an address from an issuer's discovery document, such as `token_endpoint`."""
        return self._endpoint_in(self.discovery(issuer), name)

    def _decode(self, issuer: str, id_token: str) -> "Token":
        from joserfc import jws, jwt
        from joserfc.errors import InvalidKeyIdError

        registry = jws.JWSRegistry(algorithms=_ALGORITHMS, strict_check_header=False)
        asked_at = self._clock()
        for anew in (False, True):  # The issuer may have a new key.
            try:
                return jwt.decode(id_token, self._current(issuer, anew=anew)[1], registry=registry)
            except InvalidKeyIdError:
                continue
        if self._known[issuer].found_at < asked_at:
            message = f"The lab has yet to fetch the newest keys of {issuer}."
            raise TooOftenError("issuer_keys_pending", message, "Try again.", FETCH_PAUSE_S)
        raise BadIdentityError(f"is signed with a key that {issuer} does not publish")

    def verify(self, issuer: str, id_token: str) -> "Token":
        """Return a token that this issuer signed, and that is current. Check its audience."""
        from joserfc import errors, jwt

        try:
            token = self._decode(issuer, id_token)
        except (errors.JoseError, ValueError, TypeError):
            raise BadIdentityError(f"does not have the signature of {issuer}") from None
        registry = jwt.JWTClaimsRegistry(
            leeway=CLOCK_SKEW_S,
            iss={"essential": True, "value": self.discovery(issuer)["issuer"]},
            **{name: {"essential": True} for name in ("sub", "aud", "exp")},  # type: ignore[arg-type]
        )
        clocks = f"The lab's clock and the issuer's may differ by at most {CLOCK_SKEW_S} s."
        try:
            registry.validate(token.claims)
        except errors.ExpiredTokenError:
            raise BadIdentityError("has expired", f"Get a new one. {clocks}") from None
        except errors.JoseError as error:
            early = getattr(error, "claim", "") in ("nbf", "iat")
            raise BadIdentityError(f"is not valid: {error.description}", clocks * early) from None
        return token
