"""Turns every error into an RFC 9457 problem, with a stable code and a hint."""

from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from onnxlab import errors
from onnxlab.schema.document import Document
from onnxlab_api.access.permissions import ForbiddenError, UnauthenticatedError
from onnxlab_api.access.rates import TooOftenError
from onnxlab_api.models.files import RemovedError

_MEDIA_TYPE = "application/problem+json"
_STATUSES: dict[type, int] = {
    UnauthenticatedError: 401,
    ForbiddenError: 403,
    errors.TooLargeError: 413,
    RemovedError: 410,
    errors.NotFoundError: 404,
    errors.InputError: 422,
    errors.ConflictError: 409,
    errors.BusyError: 429,
    errors.OnnxlabError: 503,
}
_SEE_DOCS = "The page /docs describes every route."


class BodyTooLargeError(HTTPException):
    """A body is over its limit. FastAPI would turn any other class of error into a plain 400."""

    def __init__(self, max_bytes: int) -> None:
        super().__init__(413, f"A document may have at most {max_bytes >> 20} MiB.")


class Problem(Document):
    """The body of every error reply."""

    type: str = "about:blank"
    """Always `about:blank`. Use `code` to tell errors apart."""
    title: str
    """The phrase of the HTTP status."""
    status: int
    """The HTTP status."""
    detail: str
    """What went wrong, for people."""
    code: str
    """A stable name of the error, for programs."""
    hint: str
    """What to do about the error. May be empty."""


_DOCUMENTED = {
    "4XX": "The request was refused.",
    "5XX": "The lab cannot do it now: its database, broker or store is away, or its disk is full.",
}
RESPONSES: dict[int | str, dict[str, Any]] = {
    status: {"description": text, "content": {_MEDIA_TYPE: {"schema": Problem.model_json_schema()}}}
    for status, text in _DOCUMENTED.items()
}


def _respond(status: int, code: str, detail: str, hint: str) -> Response:
    title = HTTPStatus(status).phrase
    problem = Problem(title=title, status=status, detail=detail, code=code, hint=hint)
    return Response(problem.model_dump_json(), status, media_type=_MEDIA_TYPE)


def problem_response(error: errors.OnnxlabError) -> Response:
    """Return an error as a problem, with the HTTP status of its class."""
    status = next(_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES)
    response = _respond(status, error.code, error.message, error.hint)
    if isinstance(error, TooOftenError):
        response.headers["Retry-After"] = str(error.retry_after_s)
    return response


def install(app: FastAPI) -> None:
    """Add the handlers that turn an app's exceptions into problems."""

    @app.exception_handler(errors.OnnxlabError)
    async def refused(_: Request, error: errors.OnnxlabError) -> Response:
        return problem_response(error)

    @app.exception_handler(BodyTooLargeError)
    async def too_large(_: Request, error: BodyTooLargeError) -> Response:
        hint = "Send a model with -F model=@FILE."
        return _respond(413, "document_too_large", error.detail, hint)

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> Response:
        # A place starts with "body" or "query", which says nothing beside a field's name.
        problems = (each | {"loc": each["loc"][1:] or each["loc"]} for each in error.errors())
        return _respond(422, "invalid_request", errors.describe_invalid(problems), _SEE_DOCS)

    @app.exception_handler(HTTPException)
    async def misdirected(_: Request, error: HTTPException) -> Response:
        code = HTTPStatus(error.status_code).name.lower()
        response = _respond(error.status_code, code, error.detail, _SEE_DOCS)
        response.headers.update(error.headers or {})
        return response

    @app.exception_handler(ClientDisconnect)
    async def cut_short(_: Request, __: ClientDisconnect) -> Response:
        return _respond(400, "upload_cut_short", "The upload ended early.", "Send it again.")

    @app.exception_handler(OSError)
    async def disk_full(_: Request, error: OSError) -> Response:
        if not errors.is_disk_full(error):
            raise error
        hint = "Nothing was queued. Send it again once an admin has freed some space."
        return _respond(507, "disk_full", "The lab's disk is full.", hint)

    @app.exception_handler(Exception)
    async def broken(_: Request, __: Exception) -> Response:
        return _respond(500, "internal_error", "The lab failed.", "Its log has the details.")
