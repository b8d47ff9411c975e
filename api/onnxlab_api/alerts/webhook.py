"""Sends JSON webhooks, signed by the Standard Webhooks scheme."""

import asyncio
import base64
import hmac
import secrets
import socket
import time
import traceback
import urllib.request
from typing import Any

import httpx

import onnxlab
from onnxlab.errors import InputError
from onnxlab.schema.alerts import Message
from onnxlab_api.alerts import addresses, failures

_PREFIX = "whsec_"


def new_secret() -> str:
    return _PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()


def service_of(url: str, networks: addresses.Networks) -> str:
    """Check a URL and return its scheme and host. The login, path and query may all be secret."""
    try:
        parsed = httpx.URL(url)
        if parsed.host and " " not in url and 0 < (parsed.port or 80) < 2**16:
            addresses.check_literal(parsed.host, networks)
            return f"{parsed.scheme}://{parsed.netloc.decode()}"
    except (httpx.InvalidURL, UnicodeError):
        pass
    hint = "Write it as https://HOST/PATH, with spaces and the like percent-encoded."
    raise InputError("invalid_channel", "The webhook's URL cannot be read.", hint)


def signature(secret: str, message_id: str, timestamp: int, body: bytes) -> str:
    """Return the value of the `webhook-signature` header."""
    key = base64.b64decode(secret.removeprefix(_PREFIX))
    digest = hmac.digest(key, f"{message_id}.{timestamp}.".encode() + body, "sha256")
    return f"v1,{base64.b64encode(digest).decode()}"


class _GuardedLoop(asyncio.SelectorEventLoop):
    """An event loop that checks each address to which httpx connects, after its DNS look-up."""

    def __init__(self, guard: addresses.Guard) -> None:
        super().__init__()
        self._guard = guard

    async def sock_connect(self, sock: socket.socket, address: Any) -> None:
        self._guard.check(address[0])
        await super().sock_connect(sock, address)


def _proxy_for(url: httpx.URL) -> str | None:
    if url.host in ("127.0.0.1", "localhost", "::1"):
        return None
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or any(map(urllib.request.proxy_bypass, (url.host, url.netloc.decode()))):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


async def _post(
    request: httpx.Request, proxy: str | None, guard: addresses.Guard, limit_s: float
) -> int:
    """Send a request under one deadline and return its status.

    httpx's own timeouts are for each read, which a receiver could string along for ever.
    """
    url, secure = request.url, request.url.scheme == "https"
    transport = httpx.AsyncHTTPTransport(verify=secure, proxy=proxy)
    async with (
        asyncio.timeout(limit_s),
        httpx.AsyncClient(transport=transport, timeout=None) as client,
    ):
        if proxy:
            host = await asyncio.to_thread(guard.host_for_proxy, url.raw_host.decode(), secure)
            request.url = url.copy_with(host=host)
        reply = await client.send(request, stream=True)
        await reply.aclose()  # Its body is never read.
        return reply.status_code


def send(
    url: str,
    secret: str,
    message_id: str,
    message: Message,
    limit_s: float,
    networks: addresses.Networks,
) -> str | None:
    """Post a signed message. Return the error, if any."""
    body, timestamp = message.model_dump_json().encode(), int(time.time())
    headers = {
        "Content-Type": "application/json",
        "User-Agent": f"onnxlab/{onnxlab.__version__}",
        "webhook-id": message_id,
        "webhook-timestamp": str(timestamp),
        "webhook-signature": signature(secret, message_id, timestamp, body),
    }
    request = httpx.Request("POST", url, headers=headers, content=body)
    guard, proxy = addresses.Guard(networks), _proxy_for(request.url)
    try:
        # With a proxy, the one connection is to that, wherever the operator has put it.
        with asyncio.Runner(loop_factory=None if proxy else lambda: _GuardedLoop(guard)) as runner:
            status = runner.run(_post(request, proxy, guard, limit_s))
    except TimeoutError:
        return failures.of_timeout(limit_s)
    except (httpx.HTTPError, OSError) as error:
        if guard.refused:
            return failures.PRIVATE
        return failures.of_trace("".join(traceback.format_exception(error, limit=0)))
    return None if 200 <= status < 300 else failures.of_status(status)
