"""Holds every connection of Apprise's process to the rule for addresses."""

import sys
from contextvars import ContextVar
from typing import Any
from urllib.parse import urlsplit

from requests import ConnectionError as RequestFailedError
from requests import PreparedRequest, Response
from requests.adapters import HTTPAdapter
from requests.utils import select_proxy

from onnxlab_api.alerts.addresses import Guard

_to_proxy = ContextVar("to_proxy", default=False)


def _aim_through_proxy(guard: Guard, request: PreparedRequest, verify: object) -> None:
    parts = urlsplit(request.url or "")
    try:
        host = guard.host_for_proxy(parts.hostname or "", parts.scheme == "https" and bool(verify))
    except OSError as error:
        raise RequestFailedError(error) from error
    request.headers.setdefault("Host", parts.netloc.rpartition("@")[2])
    netloc = (f"[{host}]" if ":" in host else host) + (f":{parts.port}" if parts.port else "")
    request.url = parts._replace(netloc=netloc).geturl()


def install(guard: Guard) -> None:
    """For the rest of this process's life. Apprise offers no place for a session or an adapter."""
    plain_send = HTTPAdapter.send

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("socket.connect", "socket.sendto") and not _to_proxy.get():
            guard.check(str(arguments[1][0]))

    def send(adapter: HTTPAdapter, request: PreparedRequest, **options: Any) -> Response:
        if proxy := select_proxy(request.url or "", options.get("proxies")):
            _aim_through_proxy(guard, request, options.get("verify", True))
        before = _to_proxy.set(bool(proxy))
        try:
            return plain_send(adapter, request, **options)
        finally:
            _to_proxy.reset(before)

    sys.addaudithook(audit)
    HTTPAdapter.send = send  # type: ignore[assignment]
