"""Adds the pages to the API's application."""

import json
from collections.abc import Awaitable, Callable, Mapping
from typing import Any
from urllib.parse import parse_qsl

from fastapi import FastAPI, Request, Response

from onnxlab.errors import OnnxlabError
from onnxlab.report.sections import Line, small_print
from onnxlab_api.access.permissions import UnauthenticatedError
from onnxlab_api.web.guard import refusal, wants_page
from onnxlab_dashboards import assets, messages
from onnxlab_dashboards.pages import (
    alerts,
    audit,
    commits,
    compare,
    graph,
    hosts,
    lab,
    models,
    new_run,
    results,
    runs,
    settings,
    sign_in,
)
from onnxlab_dashboards.rendering import respond
from onnxlab_dashboards.view import Link, Links, Page, Panel

Handler = Callable[[Request, Any], Awaitable[Response]]

_OF_MEASUREMENTS = (lab, models, runs, commits, results, graph, compare, new_run)
PAGES = (*_OF_MEASUREMENTS, hosts, alerts, settings, audit, sign_in)
_MISADDRESSED = ("not_found", "invalid_request")
"""The codes whose hints are about the API's routes, and so mean nothing on a page."""
_LABELS = "Onnxlab-Labels"
"""The header in which a page's button sends its form's labels, as a query string."""


def _for_button(error: Exception, response: Response, labels: Mapping[str, str]) -> Response:
    """Reword an error's reply for the form whose button sent the request."""
    problem = json.loads(bytes(response.body))
    if isinstance(error, OnnxlabError):
        notice = messages.for_form(error, labels)
        problem |= {"detail": notice.message, "hint": notice.hint}
    elif invalid := messages.invalid_fields(error, labels):
        problem |= {"detail": invalid, "hint": ""}
    return Response(json.dumps(problem), response.status_code, media_type=response.media_type)


def _as_page(handler: Handler) -> Handler:
    """Wrap an error handler, so that a browser gets a page or words for its form, not JSON."""

    async def handle(request: Request, error: Exception) -> Response:
        if isinstance(error, UnauthenticatedError):
            return refusal(request, error)
        response = await handler(request, error)
        if labels := request.headers.get(_LABELS):
            return _for_button(error, response, dict(parse_qsl(labels.removeprefix("?"))))
        if not wants_page(request):
            return response
        problem = json.loads(bytes(response.body))
        hint = "Check the address." if problem["code"] in _MISADDRESSED else problem["hint"]
        onward = Links([Link("Go to the lab", "/")])
        panel = Panel(
            "problem", "", [[Line(problem["detail"], "error")], small_print(hint), onward]
        )
        return respond(request, Page(problem["title"], [panel]), response.status_code)

    return handle


def add_pages(app: FastAPI) -> None:
    """Add the pages' routes and static files, and make errors answer a browser with a page."""
    for pages in PAGES:
        app.include_router(pages.router, include_in_schema=False)
    assets.mount(app)
    handlers: dict[Any, Any] = app.exception_handlers
    handlers |= {kind: _as_page(handler) for kind, handler in handlers.items()}
