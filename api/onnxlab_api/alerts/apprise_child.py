"""The child process that checks an Apprise URL, or sends one message to it.

The process reads one JSON request from stdin and writes the answer to stdout.
"""

import io
import json
import logging
import re
import sys
from contextvars import ContextVar
from ipaddress import ip_network
from typing import Any
from urllib.parse import urlsplit

from apprise import Apprise, AppriseAsset, NotifyBase, NotifyFormat, NotifyType
from apprise.plugins import url_to_dict
from requests import ConnectionError as RequestFailedError
from requests import PreparedRequest, Response
from requests.adapters import HTTPAdapter
from requests.utils import select_proxy

from onnxlab.errors import InputError
from onnxlab.host.operating_system import SYSTEM
from onnxlab.probe.this_process import die_with_parent
from onnxlab_api.alerts import addresses, failures

_MEMORY_LIMIT_BYTES = 256 * 2**20

# Only what is listed is allowed, since each release of Apprise adds services, and some of them
# write to the server's desktop, log, bus or devices.
_MAIL = "mailto mailtos azure o365 mailgun sendgrid ses"
_CHAT = "slack workflow workflows discord gchat matrix matrixs mmost mmosts rocket rockets webex"
_OTHER = (
    "tgram zulip opsgenie pagerduty gotify gotifys ntfy ntfys pover apprise apprises json jsons"
)
SCHEMES = sorted(f"{_MAIL} {_CHAT} {_OTHER}".split())
_REFUSED_OPTIONS = {
    r"template|attach.*|pgp.*|wkd|store": "uses files on the server",
    r"redirect": "could send the message elsewhere",
    r"optional|retry|wait": "would hide a failure from the lab, which tries again by itself",
    r"format": "could turn names and reasons into markup",
}
_TYPES = {"alert.opened": NotifyType.FAILURE, "alert.resolved": NotifyType.SUCCESS}
_LOOKALIKES = str.maketrans(
    {"*": "\u2217", "`": "\u02cb", "~": "\u223c", "@": "@\u200b", "<": "<\u200b", "]": "]\u200b"}
)
_HOW = "Write it as Apprise does, such as slack://A/B/C, or give https://... for a signed webhook."


def _check(scheme: str, options: list[str]) -> None:
    if scheme not in SCHEMES:
        message = f"A channel cannot use {scheme}://, since the lab does not allow that service."
        hint = f"Allowed are https://, http:// and: {', '.join(SCHEMES)}."
        raise InputError("channel_not_allowed", message, hint)
    for pattern, why in _REFUSED_OPTIONS.items():
        if option := next((key for key in options if re.fullmatch(pattern, key)), None):
            message = f"The option {option[:20]!r} is not allowed, since it {why}."
            raise InputError("channel_not_allowed", message, "Leave it out of the URL.")


def load(url: str) -> NotifyBase:
    """Return Apprise's service for a URL, unless its scheme or an option is not allowed."""
    if (scheme := re.match(r"(\w{1,20})://", url.lower())) and scheme[1] != "https":
        _check(scheme[1], [])
    if parsed := url_to_dict(url):  # type: ignore[no-untyped-call]
        _check(parsed["schema"], list(parsed["qsd"]))
        asset = AppriseAsset(
            app_id="onnxlab",
            app_desc="onnxlab",
            image_url_mask="",
            image_url_logo="",
            http_redirects=False,
            interpret_emojis=False,
        )
        if service := Apprise.instantiate({"overflow": "truncate"} | parsed, asset):
            return service
    raise InputError("invalid_channel", "Apprise cannot read this URL, or a part is missing.", _HOW)


def without_markup(text: str) -> str:
    """Swap the characters that start mentions and markup for lookalikes.

    Chat services find those even in plain text, and share no way to escape them. An underscore
    within a word starts nothing, so it stays.
    """
    return re.sub(r"(?<![^\W_])_|_(?![^\W_])", "\u02cd", text.translate(_LOOKALIKES))


def send(service: NotifyBase, event: str, title: str, passages: list[list[str]]) -> str | None:
    """Send one message. Return why that failed, or None if it was sent."""
    if service.schema not in _MAIL.split():
        title, passages = (
            without_markup(title),
            [[without_markup(text), link] for text, link in passages],
        )
    form, body = NotifyFormat.TEXT, "\n".join(" ".join(each).strip() for each in passages)
    if service.schema.startswith("workflow"):
        # A card in Teams breaks lines only at paragraphs, and links only what is marked as a link.
        lines = (f"{text} [{link}]({link})" if link else text for text, link in passages)
        form, body = NotifyFormat.MARKDOWN, "\n\n".join(lines)
    logger, handler = logging.getLogger("apprise"), logging.StreamHandler(trace := io.StringIO())
    handler.addFilter(lambda r: r.levelno >= logging.WARNING or "Exception" in str(r.msg)[:40])
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    sent = Apprise(service).notify(body, title, _TYPES.get(event, NotifyType.INFO), form)
    return None if sent else failures.of_trace(trace.getvalue())


_to_proxy = ContextVar("to_proxy", default=False)


def _aim_through_proxy(guard: addresses.Guard, request: PreparedRequest, verify: object) -> None:
    parts = urlsplit(request.url or "")
    try:
        host = guard.host_for_proxy(parts.hostname or "", parts.scheme == "https" and bool(verify))
    except OSError as error:
        raise RequestFailedError(error) from error
    request.headers.setdefault("Host", parts.netloc.rpartition("@")[2])
    netloc = (f"[{host}]" if ":" in host else host) + (f":{parts.port}" if parts.port else "")
    request.url = parts._replace(netloc=netloc).geturl()


def _guard_connections(guard: addresses.Guard) -> None:
    """Check every connection for the rest of this process's life.

    This patches requests, since Apprise takes no session or adapter of ours.
    """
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


def _answer(url: str, networks: list[str], **message: Any) -> dict[str, object]:
    guard = addresses.Guard([ip_network(each) for each in networks])
    _guard_connections(guard)
    try:
        service = load(url)
        if not message:
            host = getattr(service, "smtp_host", None) or service.host or ""
            addresses.check_literal(host, guard.networks)
            return {"result": f"{service.schema}://"}
    except InputError as error:
        return {"refusal": [error.code, error.message, error.hint]}
    failure = send(service, **message)
    return {"result": failures.PRIVATE if failure and guard.refused else failure}


if __name__ == "__main__":
    die_with_parent(int(sys.argv[1]))
    SYSTEM.limit_memory(_MEMORY_LIMIT_BYTES)
    json.dump(_answer(**json.load(sys.stdin)), sys.stdout)
