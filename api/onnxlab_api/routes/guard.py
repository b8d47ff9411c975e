"""Stands before every route: finds out who is asking before a body is read, and bounds the body."""

import base64
import contextlib
import re

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from onnxlab.errors import OnnxlabError
from onnxlab_api.lab.access import ANYONE, Caller, ForbiddenError, UnauthenticatedError, identify
from onnxlab_api.lab.context import Lab
from onnxlab_api.routes.problems import BodyTooLargeError, problem_response

MAX_DOCUMENT_BYTES = 4 * 2**20
MAX_MEASUREMENT_BYTES = 256 * 2**20
"""For what a worker says of an attempt, which includes every raw timing."""

_PUBLIC = re.compile(r"/healthz|/docs|/openapi\.json|/static-offline-docs/.*")
_LOOPBACK_HOST = re.compile(r"(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?", re.IGNORECASE)
_READING = ("GET", "HEAD")


def _token(request: Request) -> str | None:
    scheme, _, value = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return value.strip()
    # A browser repeats its password on any site's behalf, so that must not change anything.
    if scheme.lower() == "basic" and request.method in _READING:
        with contextlib.suppress(ValueError):
            return base64.b64decode(value).decode().partition(":")[2].strip()
    return None


def _require_local(request: Request) -> None:
    """A page from elsewhere can make a browser call loopback, also under a name of its own."""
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


class Guard:
    def __init__(self, app: ASGIApp, lab: Lab, exposed: bool) -> None:
        self._app, self._lab, self._exposed = app, lab, exposed

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or _PUBLIC.fullmatch(scope["path"]):
            return await self._app(scope, receive, send)
        request = Request(scope)
        try:
            request.state.caller = caller = await run_in_threadpool(self._admit, request)
        except OnnxlabError as error:
            response = problem_response(error)
            if isinstance(error, UnauthenticatedError):
                response.headers.append("WWW-Authenticate", 'Bearer realm="onnxlab"')
                if request.method in _READING:
                    response.headers.append("WWW-Authenticate", 'Basic realm="onnxlab"')
            return await response(scope, receive, send)
        reporting = "worker" in caller.roles and scope["path"].startswith("/api/v1/attempts/")
        request.state.max_body_bytes = MAX_MEASUREMENT_BYTES if reporting else MAX_DOCUMENT_BYTES
        return await self._app(scope, _bounded(request, receive), send)

    def _admit(self, request: Request) -> Caller:
        caller = identify(self._lab, _token(request), exposed=self._exposed)
        if caller.id == ANYONE:
            _require_local(request)
        return caller
