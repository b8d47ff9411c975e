"""HTTP to a lab, for commands and workers alike. Its errors come back as onnxlab's own."""

import logging
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import httpx

from onnxlab import errors
from onnxlab.document import Document
from onnxlab.replies import read_reply

log = logging.getLogger(__name__)

D = TypeVar("D", bound=Document)
T = TypeVar("T")

_ERRORS: dict[int, type[errors.OnnxlabError]] = {
    404: errors.NotFoundError,
    409: errors.ConflictError,
    413: errors.TooLargeError,
    429: errors.BusyError,
}
OUTAGES = ("lab_unreachable", "database_unavailable")
"""The codes of errors that pass with a restart."""
_PAUSE_S = 0.5
_SET_CA = "Set ONNXLAB_CA_FILE to the PEM certificate of the CA that signed the lab's."
_CHECK_URL = "Check ONNXLAB_URL, and that `onnxlab up` or `onnxlab serve` is running there."


def patiently(
    call: Callable[[], T],
    patience_s: float,
    checkpoint: Callable[[], None] = lambda: None,
    *,
    any_failure: bool = False,
) -> T:
    """Repeats, through an outage, a request that is safe to repeat. `checkpoint` may raise to give
    up. `any_failure` also covers the lab's own errors."""
    deadline = None
    while True:
        try:
            return call()
        except errors.UnreachableError as error:
            passing = any_failure or error.code in OUTAGES
            if not passing or (deadline and time.monotonic() > deadline):
                raise
            if deadline is None:
                log.warning("%s. Trying again for %d s.", error.message.rstrip("."), patience_s)
                deadline = time.monotonic() + patience_s
        time.sleep(_PAUSE_S)
        checkpoint()


def _trust(ca_file: Path | None) -> ssl.SSLContext | bool:
    try:
        return ssl.create_default_context(cafile=ca_file) if ca_file else True
    except OSError as error:
        message = f"{ca_file} holds no certificate that can be read: {error}"
        raise errors.InputError("invalid_setting", message, _SET_CA) from error


class _Problem(Document):
    code: str
    detail: str
    hint: str = ""


class Connection:
    def __init__(self, url: str, token: str | None = None, ca_file: Path | None = None) -> None:
        self.url = url.rstrip("/")
        local = httpx.URL(url).host in ("127.0.0.1", "localhost", "::1")
        self._client = httpx.Client(
            base_url=f"{self.url}/api/v1",
            timeout=httpx.Timeout(180, connect=5),
            # A proxy from the environment cannot reach this machine's loopback.
            trust_env=not local,
            # Loading certificates is slow, and plain HTTP has no use for them.
            verify=httpx.URL(url).scheme == "https" and _trust(ca_file),
            headers={"Authorization": f"Bearer {token}"} if token else None,
        )

    @contextmanager
    def stream(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        try:
            with self._client.stream(method, path, **options) as response:
                if not response.is_success:
                    raise self._error_in(response)
                yield response
        except httpx.TransportError as error:
            message = f"Cannot reach the lab at {self.url}: {error}"
            if "CERTIFICATE_VERIFY_FAILED" in message:
                raise errors.UnreachableError("lab_untrusted", message, _SET_CA) from error
            raise errors.UnreachableError("lab_unreachable", message, _CHECK_URL) from error

    def send(self, method: str, path: str, body: Document | None = None, **options: Any) -> bytes:
        if body is not None:
            headers = {"Content-Type": "application/json", **options.get("headers", {})}
            options |= {"content": body.model_dump_json(), "headers": headers}
        with self.stream(method, path, **options) as response:
            return response.read()

    def ask(
        self, reply: type[D], method: str, path: str, body: Document | None = None, **options: Any
    ) -> D:
        return read_reply(reply, self.send(method, path, body, **options))

    def _error_in(self, response: httpx.Response) -> errors.OnnxlabError:
        response.read()
        status = response.status_code
        if response.headers.get("Content-Type") != "application/problem+json":
            message = f"{self.url} answered {status} {response.reason_phrase}, and not as a lab."
            return errors.UnreachableError("lab_unreachable", message, _CHECK_URL)
        problem = read_reply(_Problem, response.content)
        if problem.code == "not_found":
            hint = "ONNXLAB_URL is the lab's address alone, without /api/v1."
            return errors.InputError("not_found", f"The lab has no route {response.url}.", hint)
        kind = _ERRORS.get(status, errors.InputError if status < 500 else errors.UnreachableError)
        if problem.code == errors.FILES_DAMAGED:  # The lab is at fault, and not the input.
            kind = errors.OnnxlabError
        return kind(problem.code, problem.detail, problem.hint)
