"""JSON webhooks, signed by the Standard Webhooks scheme."""

import asyncio
import base64
import hmac
import secrets
import time
import traceback

import httpx

import onnxlab
from onnxlab.alerts import Message
from onnxlab.errors import InputError
from onnxlab_api.lab.alerts import failures

_PREFIX = "whsec_"


def new_secret() -> str:
    return _PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()


def service_of(url: str) -> str:
    """The login, the path and the query may all be secret."""
    try:
        parsed = httpx.URL(url)
        if parsed.host and " " not in url and 0 < (parsed.port or 80) < 2**16:
            return f"{parsed.scheme}://{parsed.netloc.decode()}"
    except (httpx.InvalidURL, UnicodeError):
        pass
    hint = "Write it as https://HOST/PATH, with spaces and the like percent-encoded."
    raise InputError("invalid_channel", "The webhook's URL cannot be read.", hint)


def signature(secret: str, message_id: str, timestamp: int, body: bytes) -> str:
    key = base64.b64decode(secret.removeprefix(_PREFIX))
    digest = hmac.digest(key, f"{message_id}.{timestamp}.".encode() + body, "sha256")
    return f"v1,{base64.b64encode(digest).decode()}"


async def _post(url: httpx.URL, headers: dict[str, str], body: bytes, limit_s: float) -> int:
    """httpx's own timeouts are for each read, which a receiver could string along for ever."""
    local, secure = url.host in ("127.0.0.1", "localhost", "::1"), url.scheme == "https"
    async with (
        asyncio.timeout(limit_s),
        httpx.AsyncClient(timeout=None, trust_env=not local, verify=secure) as client,
        client.stream("POST", url, headers=headers, content=body) as reply,
    ):
        return reply.status_code  # Its body is never read.


def send(url: str, secret: str, message_id: str, message: Message, limit_s: float) -> str | None:
    """Gives the error, if there is one."""
    body, timestamp = message.model_dump_json().encode(), int(time.time())
    headers = {
        "Content-Type": "application/json",
        "User-Agent": f"onnxlab/{onnxlab.__version__}",
        "webhook-id": message_id,
        "webhook-timestamp": str(timestamp),
        "webhook-signature": signature(secret, message_id, timestamp, body),
    }
    try:
        status = asyncio.run(_post(httpx.URL(url), headers, body, limit_s))
    except TimeoutError:
        return failures.of_timeout(limit_s)
    except (httpx.HTTPError, OSError) as error:
        return failures.of_trace("".join(traceback.format_exception(error, limit=0)))
    return None if 200 <= status < 300 else failures.of_status(status)
