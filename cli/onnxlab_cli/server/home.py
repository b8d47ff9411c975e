"""The folder that holds an embedded lab. One process owns it at a time."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from onnxlab.client.settings import address_file
from onnxlab.errors import BusyError, InputError
from onnxlab.host.locks import FolderLock
from onnxlab.schema.spec import DEFAULT_WAIT_S
from onnxlab_cli.settings import Settings
from onnxlab_db.store import Store


def open_store(settings: Settings, location: Path | str | None = None) -> Store:
    """Open the lab's store, or the one at `location`. This sends no request."""
    location = location or settings.store or settings.home / "files"
    folder = location if isinstance(location, Path) else settings.home / "bucket-cache"
    max_file_bytes = settings.max_upload_mb * 2**20
    try:
        if isinstance(location, Path):
            return Store(folder, max_file_bytes)
        from onnxlab_cli.server.bucket_access import bucket_access
        from onnxlab_db.bucket import Bucket
        from onnxlab_db.bucket_store import BucketStore

        bucket = Bucket(location, bucket_access(settings))
        return BucketStore(bucket, folder, max_file_bytes, settings.store_cache_mb * 2**20)
    except OSError as error:
        message = f"Cannot use {folder} as the lab's store: {error.strerror}."
        setting = "ONNXLAB_STORE" if isinstance(location, Path) else "ONNXLAB_HOME"
        raise InputError("invalid_setting", message, f"Set {setting} to a folder.") from error


@contextmanager
def owner_or_server(home: Path, wait_s: float = DEFAULT_WAIT_S) -> Iterator[str | None]:
    """Yield the running server's URL. If there is none, lock the home and yield None.

    While another command owns it, wait for up to `wait_s`.
    """
    with FolderLock(home) as lock:
        waits, deadline = 0, time.monotonic() + wait_s
        while not lock.try_acquire():
            # The pause also lets a new owner remove the address that a killed server left.
            time.sleep(0.05)
            try:
                url = address_file(home).read_text()
            except FileNotFoundError:
                url = ""
            if url:
                yield url
                return
            if time.monotonic() > deadline:
                message = f"Another onnxlab command has used {home} for over {wait_s:g} s."
                hint = "Commands can share a home through `onnxlab up`. --wait sets the time."
                raise BusyError("home_locked", message, hint)
            if (waits := waits + 1) == 20:
                whom = f"another onnxlab command that uses {home}"
                print(f"Waiting for {whom}, for up to {wait_s:g} s.", file=sys.stderr)
        address_file(home).unlink(missing_ok=True)
        yield None


@contextmanager
def advertised(home: Path, url: str) -> Iterator[None]:
    """Let other commands on this home use the server at `url`."""
    address_file(home).write_text(url)
    try:
        yield
    finally:
        address_file(home).unlink(missing_ok=True)
