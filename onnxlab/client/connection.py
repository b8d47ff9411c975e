"""HTTP to a lab, for commands and workers alike. Its errors come back as onnxlab's own."""

import io
import logging
import os
import random
import re
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import httpx

from onnxlab import errors
from onnxlab.client import ci_identity, trust
from onnxlab.client.replies import read_reply
from onnxlab.schema.document import Document

log = logging.getLogger(__name__)

D = TypeVar("D", bound=Document)
T = TypeVar("T")

_ERRORS: dict[int, type[errors.OnnxlabError]] = {
    404: errors.NotFoundError,
    409: errors.ConflictError,
    413: errors.TooLargeError,
    429: errors.BusyError,
}
OUTAGES = ("lab_unreachable", "database_unavailable", "store_unavailable")
"""The codes of errors that pass with a restart."""
_PAUSE_S = 0.5
_RATE_PATIENCE_S = 600
_MAX_CA_BYTES = 2**16
_YES = ("1", "true", "t", "yes", "y", "on")
_NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE", "record layer failure")
_UNKNOWN_ISSUER = re.compile(r"unable to get local issuer|self.signed certificate")
_CHECK_URL = "Check ONNXLAB_URL, and that `onnxlab up` or `onnxlab serve` is running there."


def patiently(
    call: Callable[[], T],
    patience_s: float,
    checkpoint: Callable[[], None] = lambda: None,
    *,
    any_failure: bool = False,
) -> T:
    """Make a request that is safe to repeat, and repeat it for as long as the lab is down.

    `checkpoint` may raise to give up. With `any_failure`, the lab's own errors are waited out too.
    """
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


def _unverified(error: Exception) -> bool:
    """Whether the lab's certificate was refused, so that nothing of the request has been sent."""
    return isinstance(error, httpx.ConnectError) and "CERTIFICATE_VERIFY_FAILED" in str(error)


def _require_plain_allowed(url: str) -> None:
    if os.environ.get("ONNXLAB_PLAIN_HTTP", "").lower() not in _YES:
        message = f"The token was not sent, since {url} would carry it in the clear."
        hint = "Write ONNXLAB_URL with https://. If the lab has no TLS, set ONNXLAB_PLAIN_HTTP=1."
        raise errors.InputError("plain_http", message, hint)


class _Problem(Document):
    code: str
    detail: str
    hint: str = ""


class _Exchanged(Document):
    token: str
    note: str = ""


class Connection:
    """An HTTP connection to one lab.

    The lab is trusted if `ca_file`, or else a public CA, vouches for its name, or if its
    certificate is from the CA whose fingerprint the token ends with.

    With no token, a CI job that offers an identity token exchanges it for one.
    """

    def __init__(
        self,
        url: str,
        token: str | None = None,
        ca_file: Path | None = None,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        """`transport` takes the place of the network, for a lab in this process."""
        self.url, self._transport = url.rstrip("/"), transport
        self._token, self._pin = token, trust.pin_of(token)
        self._local = trust.is_loopback(httpx.URL(url).host)
        # Loading certificates is slow, and plain HTTP has no use for them.
        verify: ssl.SSLContext | bool = httpx.URL(url).scheme == "https"
        if verify and ca_file:
            verify = trust.trusting_only(trust.read_ca_file(ca_file))
        if self._pin and not (verify or self._local):
            _require_plain_allowed(self.url)
        self._client = self._by_name = self._new_client(verify, token)
        self._by_pin: httpx.Client | None = None
        self._was_limited = False
        self._exchanges = token is None and not transport and ci_identity.is_offered()
        self._exchange_lock = threading.Lock()
        self._exchange_refusal: errors.InputError | None = None

    def _new_client(self, verify: ssl.SSLContext | bool, token: str | None) -> httpx.Client:
        return httpx.Client(
            base_url=f"{self.url}/api/v1",
            timeout=httpx.Timeout(180, connect=5),
            # A proxy from the environment cannot reach this machine's loopback.
            trust_env=not self._local,
            verify=verify,
            transport=self._transport,
            headers={"Authorization": f"Bearer {token}"} if token else None,
        )

    def close(self) -> None:
        for client in filter(None, (self._by_name, self._by_pin)):
            client.close()

    def authority(self, pin: str) -> str:
        """Fetch the lab's CA as PEM, provided that it has the fingerprint `pin`.

        The lab is not yet trusted, so it is sent no token, and little of its answer is read.
        """
        plainly = {"Accept-Encoding": "identity"}
        try:
            with (
                self._new_client(verify=False, token=None) as client,
                client.stream("GET", f"{self.url}/ca.pem", headers=plainly, timeout=10) as response,
            ):
                content = next(response.iter_raw(_MAX_CA_BYTES), b"")
        except httpx.TransportError as error:
            raise self._unreachable(error) from error
        if found := trust.pinned_in(content, pin):
            return found
        if not trust.certificates_in(content):
            message = f"{self.url} is not trusted, and answered {response.status_code} for a CA."
            raise errors.UnreachableError("lab_untrusted", message, f"{_CHECK_URL} {trust.SET_CA}")
        message = f"The CA at {self.url} does not have the fingerprint {pin}. No token was sent."
        hint = (
            "Check that ONNXLAB_URL and ONNXLAB_TOKEN are one lab's. If so, the lab has lost its "
            "keys, a replica has other ONNXLAB_KEYS, or someone is posing as the lab."
        )
        raise errors.UnreachableError("lab_untrusted", message, hint)

    def _other_client(self, failed: httpx.Client, pin: str) -> httpx.Client:
        if failed is not self._by_name:
            return self._by_name
        if not self._by_pin:
            context = trust.trusting_only(self.authority(pin), any_name=True)
            self._by_pin = self._new_client(context, self._token)
        return self._by_pin

    def _open(self, stack: ExitStack, method: str, path: str, **options: Any) -> httpx.Response:
        client = self._client
        try:
            return stack.enter_context(client.stream(method, path, **options))
        except httpx.TransportError as error:
            if not (self._pin and _unverified(error)):
                raise
            first = error
        client = self._other_client(client, self._pin)
        try:
            response = stack.enter_context(client.stream(method, path, **options))
        except httpx.TransportError as error:
            # The way that knew the certificate's issuer tells more.
            raise first if _UNKNOWN_ISSUER.search(str(error)) else error from None
        self._client = client
        return response

    def _how_to_verify(self, failure: str) -> str:
        if "mismatch" in failure:
            return "Use a name that its certificate has, or add this to the server's --tls-names."
        if "expired" in failure or "not yet valid" in failure:
            return "Check this machine's clock, and the dates of the lab's certificate."
        if self._pin:
            return f"{trust.SET_CA} If it has replicas, they must share ONNXLAB_KEYS."
        if (self._token or "").count("_") == 2:
            return "The fingerprint at the token's end is not whole. Copy all of the token again."
        hint = "Use a new token, which names the lab's own CA, or have `onnxlab ca` print that."
        return f"{hint} {trust.SET_CA}"

    def _open_in_turn(
        self, stack: ExitStack, method: str, path: str, **options: Any
    ) -> httpx.Response:
        """Send a request, and send it again for as long as the lab says that it is too busy.

        A request that was turned away has had no effect, so any may be repeated. The wait ends with
        the request's own timeout, if it has one.
        """
        deadline = time.monotonic() + options.get("timeout", _RATE_PATIENCE_S)
        while not (response := self._open(stack, method, path, **options)).is_success:
            error, asked = self._error_in(response), response.headers.get("Retry-After", "")
            if not (isinstance(error, errors.BusyError) and asked.isdecimal()):
                raise error
            # Those who share a token must not all come back at once.
            pause_s = int(asked) * random.uniform(1, 1.5)
            if time.monotonic() + pause_s > deadline:
                raise error
            if not self._was_limited:
                log.warning("%s Waiting for a turn.", error.message)
            self._was_limited = True
            stack.close()
            time.sleep(pause_s)
            if isinstance(file := options.get("content"), io.IOBase):
                file.seek(0)
        return response

    def _unreachable(self, error: httpx.TransportError) -> errors.UnreachableError:
        message = f"Cannot reach the lab at {self.url}: {error}"
        if _unverified(error):
            return errors.UnreachableError(
                "lab_untrusted", message, self._how_to_verify(str(error))
            )
        if isinstance(error, httpx.ConnectError) and any(each in message for each in _NOT_TLS):
            hint = "A lab on loopback, or with ONNXLAB_PLAIN_HTTP, has an http:// address."
            return errors.UnreachableError("lab_not_tls", f"{self.url} does not speak TLS.", hint)
        return errors.UnreachableError("lab_unreachable", message, _CHECK_URL)

    def _exchange(self, spent: str | None) -> None:
        """Exchange the job's identity token, unless another thread has replaced `spent` already.

        A refusal is kept until the lab asks for a token, since an open lab never does.
        """
        with self._exchange_lock, ExitStack() as stack:
            if self._token != spent or self._exchange_refusal:
                return
            try:
                if not (self._local or httpx.URL(self.url).scheme == "https"):
                    _require_plain_allowed(self.url)
                asked = {
                    "id_token": ci_identity.identity_token(self.url),
                    "project": ci_identity.wanted_project(),
                }
                reply = self._open_in_turn(stack, "POST", "/token-exchange", json=asked)
            except errors.InputError as error:
                self._exchange_refusal = error
                return
            given = read_reply(_Exchanged, reply.read())
            self._client.headers["Authorization"] = f"Bearer {given.token}"
            if given.note and not spent:
                log.warning("%s", given.note)
            self._token = given.token

    def _open_as_job(
        self, stack: ExitStack, method: str, path: str, **options: Any
    ) -> httpx.Response:
        """Send a request with the token that the job gets by exchange, and renew one that ends."""
        self._exchange(spent=None)
        used = self._token
        try:
            return self._open_in_turn(stack, method, path, **options)
        except errors.InputError as error:
            if error.code not in ("token_required", "token_expired"):
                raise
            self._exchange(spent=used)
            if self._exchange_refusal:
                raise self._exchange_refusal from error
        if isinstance(file := options.get("content"), io.IOBase):
            file.seek(0)
        return self._open_in_turn(stack, method, path, **options)

    @contextmanager
    def stream(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        open_ = self._open_as_job if self._exchanges else self._open_in_turn
        try:
            with ExitStack() as stack:
                yield open_(stack, method, path, **options)
        except httpx.TransportError as error:
            raise self._unreachable(error) from error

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
        if problem.code == "too_many_bad_tokens":  # Waiting would not make the token right.
            kind = errors.InputError
        return kind(problem.code, problem.detail, problem.hint)
