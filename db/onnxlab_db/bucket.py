"""Requests to an S3-compatible bucket. Whatever goes wrong with one is an outage, never a loss."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from obstore.exceptions import BaseError
from obstore.store import S3Store

from onnxlab_db.store import StoreUnavailableError

if TYPE_CHECKING:
    from obstore.store import S3Credential

_ANSWER_S = 10
"""How long a request with no file in it may take. Some are made while other writers wait."""
_SILENCE_S = 120
"""How long a download may stall, and how long one part of an upload may take."""
_PART_BYTES = 8 * 2**20
_MAX_PARTS = 9000


@dataclass(frozen=True)
class Access:
    """How to reach a bucket's server."""

    endpoint: str
    region: str
    login: tuple[str, str] | None = field(repr=False)
    """The access key's id and its secret. With None, the cloud is asked for the machine's role."""
    ca_file: Path | None = None


class Entry(NamedTuple):
    """What a bucket says of an object."""

    size: int
    version: str
    """It changes whenever the object's contents do."""


def _cause(error: Exception) -> str:
    """Say why a request failed. The reply is not quoted, as servers repeat keys and tokens."""
    text = str(error)
    if status := re.search(r"status code: (\d{3})", text):
        code = re.search(r"<Code>([A-Za-z]{1,40})</Code>", text)
        refused = ", so it refuses the lab's access key" if status[1] in ("401", "403") else ""
        return f"it answered {status[1]}{f' {code[1]}' if code else ''}{refused}"
    if "InvalidCertificate" in text:
        return "its certificate is not trusted, or is for another name"
    if "TimedOut" in text or "Timeout," in text:
        return "it did not answer in time"
    return "the connection to it failed"


@contextmanager
def _worded_errors() -> Iterator[None]:
    try:
        yield
    except (BaseError, FileNotFoundError) as error:
        raise StoreUnavailableError(_cause(error)) from None  # No traceback shows its text.


class Bucket:
    """The objects under one prefix of a bucket."""

    def __init__(self, url: str, access: Access) -> None:
        self.url = url
        name, _, prefix = url.removeprefix("s3://").partition("/")

        def login() -> "S3Credential":
            key_id, secret = access.login or ("", "")
            return {"access_key_id": key_id, "secret_access_key": secret, "expires_at": None}

        def client(**timeouts: timedelta) -> S3Store:
            options: Any = timeouts | {"allow_http": access.endpoint.startswith("http://")}
            if access.ca_file:
                options["root_certificate"] = access.ca_file.read_bytes()
            # obstore reads AWS_ variables too. These are the arguments that outrank them.
            return S3Store(
                name,
                prefix=prefix or None,
                aws_endpoint_url_s3=access.endpoint,
                region=access.region,
                skip_signature=False,
                credential_provider=login if access.login else None,
                disable_bulk_delete=True,  # Not every server has it.
                client_options=options,
                retry_config={"max_retries": 3, "retry_timeout": min(timeouts.values())},
            )

        self._quick = client(timeout=timedelta(seconds=_ANSWER_S))
        self._bulk = client(timeout=timedelta(days=1), read_timeout=timedelta(seconds=_SILENCE_S))

    def find(self, key: str) -> Entry | None:
        """Return None for a 404, which is also the answer of a server that lacks the bucket."""
        with _worded_errors():
            try:
                found = self._quick.head(key)
            except FileNotFoundError:
                return None
        return Entry(found["size"], found["e_tag"] or found["last_modified"].isoformat())

    def read(self, key: str) -> Iterator[bytes]:
        with _worded_errors():
            yield from self._bulk.get(key).stream(min_chunk_size=2**20)

    def write(self, key: str, content: bytes) -> None:
        with _worded_errors():
            self._quick.put(key, content)

    def upload(self, key: str, path: Path) -> None:
        """Store a file, which appears whole or not at all."""
        part_bytes = max(_PART_BYTES, path.stat().st_size // _MAX_PARTS)
        with _worded_errors():
            self._bulk.put(key, path, chunk_size=part_bytes, max_concurrency=4)

    def delete(self, key: str) -> None:
        with _worded_errors():
            try:
                self._quick.delete(key)
            except FileNotFoundError:
                return

    def listing(self) -> Iterator[tuple[str, datetime]]:
        """Yield each object's key, and when it was written."""
        with _worded_errors():
            for page in self._bulk.list(chunk_size=1000):
                yield from ((each["path"], each["last_modified"]) for each in page)
