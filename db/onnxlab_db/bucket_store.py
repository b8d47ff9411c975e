"""A store in an S3-compatible bucket, with which a lab's replicas need share no disk.

The objects are laid out as a folder's files are. Parsers and downloads read a local copy.
"""

import contextlib
import hashlib
import re
import tempfile
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path
from typing import BinaryIO, TypeVar
from weakref import WeakValueDictionary

from onnxlab_db.bucket import Bucket, Entry
from onnxlab_db.file_cache import FileCache
from onnxlab_db.store import (
    ChangedFileError,
    FileFaultError,
    Store,
    StoreUnavailableError,
    UnmarkedStoreError,
)

T = TypeVar("T")

MARK = "onnxlab-store"
"""The object that tells a lab's store from a wrong bucket or prefix, where all is 404 too."""
_REQUESTS_AT_ONCE = 8


def _key(sha256: str) -> str:
    return f"{sha256[:2]}/{sha256}"


class BucketStore(Store):
    """The bucket of uploaded files. `folder` is this server's own, and needs no keeping."""

    remote = True

    def __init__(self, bucket: Bucket, folder: Path, max_file_bytes: int, cache_bytes: int) -> None:
        super().__init__(folder, max_file_bytes)
        self.location = bucket.url
        self._bucket, self._cache = bucket, FileCache(folder, cache_bytes)
        self._verified: dict[str, str] = {}
        """By hash, the version of each object that this process has written or read through."""
        self._turns: WeakValueDictionary[str, threading.Semaphore] = WeakValueDictionary()
        self._turns_lock = threading.Lock()

    def check(self) -> None:
        if not self._bucket.find(MARK):
            raise UnmarkedStoreError

    def mark(self) -> None:
        self._bucket.write(MARK, b"An onnxlab keeps its files here. Do not delete this one.\n")

    def first_note(self, name: str, text: str) -> str:
        if not self._bucket.find(name):
            self._bucket.write(name, text.encode())
        return b"".join(self._bucket.read(name)).decode(errors="replace")

    def each(self, work: Callable[[str], T], hashes: Iterable[str]) -> list[T]:
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            return list(pool.map(work, hashes))

    def path(self, sha256: str) -> Path:
        return self._cache.path(sha256)

    def holding(self, hashes: Iterable[str]) -> AbstractContextManager[None]:
        return self._cache.holding(hashes)

    def may_have(self, sha256: str) -> bool:
        return True

    def version(self, sha256: str) -> str | None:
        entry = self._bucket.find(_key(sha256))
        return entry.version if entry else None

    def _entry(self, sha256: str) -> Entry:
        if entry := self._bucket.find(_key(sha256)):
            return entry
        self.check()
        raise FileFaultError("missing")

    def _download(self, sha256: str, entry: Entry, file: BinaryIO) -> None:
        """Write an object to a file. Only one that arrives wrong twice counts as damaged."""
        for _ in range(2):
            file.seek(0)
            file.truncate()
            digest = hashlib.sha256()
            try:
                for chunk in self._bucket.read(_key(sha256)):
                    digest.update(chunk)
                    file.write(chunk)
            except StoreUnavailableError:
                self._entry(sha256)  # Retention may have removed it meanwhile.
                raise
            if digest.hexdigest() == sha256:
                self._verified[sha256] = entry.version
                return
        self._verified.pop(sha256, None)
        raise ChangedFileError(entry.version)

    def _copy(self, sha256: str, entry: Entry) -> None:
        self._cache.make_room(entry.size)
        with self.scratch() as scratch:
            with (path := scratch / sha256).open("wb") as file:
                self._download(sha256, entry, file)
            self._cache.add(sha256, path)

    def _turn(self, sha256: str) -> threading.Semaphore:
        """Return what lets the many hosts that want one file wait for a single download."""
        with self._turns_lock:
            return self._turns.setdefault(sha256, threading.Semaphore())

    def _has_whole_copy(self, sha256: str) -> bool:
        with contextlib.suppress(OSError), self.path(sha256).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == sha256
        return False

    def verify(self, sha256: str) -> None:
        entry = self._entry(sha256)
        with self._turn(sha256):
            if self._verified.get(sha256) != entry.version:
                self._copy(sha256, entry)

    def fetch(self, sha256: str) -> None:
        if not self._has_whole_copy(sha256):
            entry = self._entry(sha256)
            with self._turn(sha256):
                if not self._has_whole_copy(sha256):
                    self._copy(sha256, entry)

    def open_verified(self, sha256: str) -> BinaryIO:
        with contextlib.ExitStack() as stack:
            file = stack.enter_context(tempfile.TemporaryFile(dir=self.incoming))
            self._download(sha256, self._entry(sha256), file)
            file.seek(0)
            stack.pop_all()
            return file

    def set_aside(self, sha256: str, version: str) -> None:
        """Leave the object as it is. Its rows take it out of use."""

    def remove(self, sha256: str) -> None:
        self._bucket.delete(_key(sha256))
        self._verified.pop(sha256, None)
        self._cache.drop(sha256)

    def older_than(self, age_s: float) -> Iterator[str]:
        for key, written_at in self._bucket.listing():
            ours = re.fullmatch(r"[0-9a-f]{64}", sha256 := key[3:]) and key == _key(sha256)
            if ours and time.time() - written_at.timestamp() > age_s:
                yield sha256

    def stage(self, sha256: str, path: Path) -> None:
        self._bucket.upload(_key(sha256), path)
        if version := self.version(sha256):
            self._verified[sha256] = version

    def keep(self, paths: Mapping[str, Path], staged: Collection[str]) -> None:
        def keep_one(sha256: str) -> None:
            if not self.version(sha256):  # Retention took it while it had no row.
                self.stage(sha256, paths[sha256])
            self._cache.add(sha256, paths[sha256])

        self.each(keep_one, paths)

    def close(self) -> None:
        self._cache.close()
