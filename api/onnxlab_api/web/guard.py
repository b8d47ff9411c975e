"""The middleware before every route, which identifies the caller before any body is read.

The middleware also applies the rate limits, and bounds the size of the body.
"""

import hmac
import re
from urllib.parse import urlencode

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import PlainTextResponse, RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from onnxlab.errors import OnnxlabError
from onnxlab.schema.tokens import ANYONE, OWN
from onnxlab_api.access.permissions import (
    GUEST,
    Caller,
    ForbiddenError,
    UnauthenticatedError,
    UnknownTokenError,
    csrf_proof,
    identify,
    session_caller,
)
from onnxlab_api.access.rates import TooOftenError
from onnxlab_api.context import Lab
from onnxlab_api.web.problems import BodyTooLargeError, problem_response

MAX_DOCUMENT_BYTES = 4 * 2**20
_MAX_STRANGERS_BYTES = 2**20
MAX_MEASUREMENT_BYTES = 256 * 2**20
"""The limit for a worker's report on an attempt, which includes every raw timing."""

SESSION_COOKIE = "onnxlab_session"
CSRF_HEADER = "Onnxlab-Csrf"

_PUBLIC = re.compile(
    r"/healthz|/ca\.pem|/badges/\w+\.svg|/docs|/openapi\.json|/sign-in|/static(-offline-docs)?/.*"
)
_PROVES_IDENTITY = re.compile(r"/sign-in/(start|callback)|/api/v1/token-exchange")
"""The routes for callers who have no token yet. Each applies the rate limits itself."""
_LOOPBACK_HOST = re.compile(r"(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?", re.IGNORECASE)
_KEEPS_JOBS_ALIVE = re.compile(r"/api/v1/(attempts/.+|hosts/[^/]+/heartbeat)")
"""The routes with no rate limit for workers. Refusing these would lose measurements, and their
number grows with the hosts."""
_READING = ("GET", "HEAD")


def _token(request: Request) -> str | None:
    scheme, _, value = request.headers.get("Authorization", "").partition(" ")
    return value.strip() if scheme.lower() == "bearer" else None


def address_of(request: Request) -> str:
    return request.client.host if request.client else ""


def wants_page(request: Request) -> bool:
    """Return whether the request is from a person's browser, and not from a program."""
    shown = "text/html" in request.headers.get("Accept", "") and request.method == "GET"
    return shown and not request.url.path.startswith("/api/")


def refusal(request: Request, error: OnnxlabError) -> Response:
    """Return the reply to a refused request. A browser with no token is sent to sign in."""
    if isinstance(error, TooOftenError) and wants_page(request):
        again = dict.fromkeys(("Retry-After", "Refresh"), str(error.retry_after_s))
        return PlainTextResponse(f"{error.message} {error.hint}", 429, again)
    if not isinstance(error, UnauthenticatedError):
        return problem_response(error)
    if wants_page(request):
        back = f"{request.url.path}?{request.url.query}".removesuffix("?")
        return RedirectResponse(f"/sign-in?{urlencode({'next': back})}", 303)
    response = problem_response(error)
    response.headers["WWW-Authenticate"] = 'Bearer realm="onnxlab"'
    return response


def _require_own_page(request: Request) -> None:
    """Require the CSRF proof, since a browser sends its cookie on any site's behalf."""
    sent = request.headers.get(CSRF_HEADER, "")
    if not hmac.compare_digest(sent.encode(), request.state.csrf.encode()):
        message = "This request has the lab's cookie, but is not from one of its current pages."
        raise ForbiddenError("csrf", message, "Reload the page, or send a bearer token.")


def _require_local(request: Request) -> None:
    """Refuse foreign hosts and origins, as any site can make a browser call loopback."""
    host = request.headers.get("Host", "")
    if not _LOOPBACK_HOST.fullmatch(host):
        message = f"A lab without tokens answers only as localhost, and was called {host[:200]!r}."
        hint = "To serve it under another name, make a token with `onnxlab token create`."
        raise ForbiddenError("foreign_host", message, hint)
    if request.headers.get("Origin") not in (None, f"{request.scope['scheme']}://{host}"):
        message = "A lab without tokens takes no requests from other sites' pages."
        raise ForbiddenError("foreign_origin", message, "Use the lab's own pages, or curl.")


def _bounded(request: Request, receive: Receive) -> Receive:
    total = 0

    async def receive_within_bound() -> Message:
        nonlocal total
        if (bound := request.state.max_body_bytes) is None:
            return await receive()
        if int(request.headers.get("Content-Length", 0)) <= bound:
            message = await receive()
            total += len(message.get("body", b""))
            if total <= bound:
                return message
        raise BodyTooLargeError(bound)

    return receive_within_bound


class RequestGuard:
    """The ASGI middleware that sets `request.state.caller`, or refuses the request."""

    def __init__(self, app: ASGIApp, lab: Lab, exposed: bool) -> None:
        self._app, self._lab, self._exposed = app, lab, exposed

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or _PUBLIC.fullmatch(scope["path"]):
            return await self._app(scope, receive, send)
        request = Request(scope)
        if _PROVES_IDENTITY.fullmatch(scope["path"]):
            request.state.max_body_bytes = _MAX_STRANGERS_BYTES
            return await self._app(scope, _bounded(request, receive), send)
        try:
            request.state.caller = caller = await run_in_threadpool(self._admit, request)
        except OnnxlabError as error:
            return await refusal(request, error)(scope, receive, send)
        reporting = "worker" in caller.roles and scope["path"].startswith("/api/v1/attempts/")
        request.state.max_body_bytes = MAX_MEASUREMENT_BYTES if reporting else MAX_DOCUMENT_BYTES
        return await self._app(scope, _bounded(request, receive), send)

    def _admit(self, request: Request) -> Caller:
        token, reading = _token(request), request.method in _READING
        secret = "" if token else request.cookies.get(SESSION_COOKIE, "")
        caller = session_caller(self._lab, secret) if secret else None
        request.state.csrf = csrf_proof(secret) if caller else ""
        if caller and not reading:
            _require_own_page(request)
        try:
            caller = caller or identify(self._lab, token, exposed=self._exposed, reading=reading)
        except UnknownTokenError:
            self._lab.rates.count_bad_token(address_of(request))
            raise
        if caller.id == ANYONE:
            _require_local(request)
        self._count(request, caller)
        return caller

    def _count(self, request: Request, caller: Caller) -> None:
        if caller.secret_digest:
            self._lab.token_uses.note(caller.secret_digest)
        vital = "worker" in caller.roles and _KEEPS_JOBS_ALIVE.fullmatch(request.scope["path"])
        if caller.id == GUEST:
            self._lab.rates.count_guest(address_of(request))
        elif caller.id != OWN and not vital:
            self._lab.rates.count_request(caller.id)
