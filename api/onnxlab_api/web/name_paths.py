"""The middleware that lets a name in a path hold slashes.

A route takes a name as one segment, with `~` for each slash. That form means the same behind every
proxy. A path may also have `%2F`, or plain slashes, and is then rewritten to it. With plain
slashes, an end such as `/policy` is read as the route, and not as a part of the name.
"""

import re
from functools import cached_property
from urllib.parse import unquote

from fastapi import FastAPI
from fastapi.routing import iter_route_contexts
from starlette.types import ASGIApp, Receive, Scope, Send

from onnxlab.schema.names import name_in_path

_WITH_NAME = re.compile(r"(?P<start>(/api/v1)?/names/)(?P<rest>.*[^/])")


class NamePaths:
    """The ASGI middleware that makes one segment of a name in a path."""

    def __init__(self, app: ASGIApp, application: FastAPI) -> None:
        self._app, self._application = app, application

    @cached_property
    def _endings(self) -> dict[str, re.Pattern[str]]:
        """What may follow a name, by what stands before it. Only numbers vary in that."""
        found: dict[str, list[str]] = {}
        for route in iter_route_contexts(self._application.routes):
            start, name, ending = (route.path or "").partition("{name}")
            if name and start.endswith("/names/"):
                parts = map(re.escape, re.split(r"{\w+}", ending))
                found.setdefault(start, []).append(r"\d+".join(parts))
        return {start: re.compile(f"(.+?)({'|'.join(each)})") for start, each in found.items()}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        sent = _WITH_NAME.fullmatch((scope.get("raw_path") or b"").decode("latin-1"))
        endings = sent and self._endings.get(sent["start"])
        if sent and endings and (parts := endings.fullmatch(sent["rest"])):
            scope["path"] = sent["start"] + name_in_path(unquote(parts[1])) + parts[2]
        await self._app(scope, receive, send)
