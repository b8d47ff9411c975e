"""One server's copies of the bucket's files that it has used last, up to a size."""

import contextlib
import itertools
import threading
from collections import Counter, OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from onnxlab.host.locks import FolderLock


class FileCache:
    """Files named by their hashes. One that is held stays, even if the cache is over its size."""

    def __init__(self, root: Path, max_bytes: int) -> None:
        self._root, self._max_bytes = root, max_bytes
        self._lock = threading.RLock()
        self._ownership = ExitStack()
        self._folder: Path | None = None
        self._sizes: OrderedDict[str, int] = OrderedDict()  # The least recently used first.
        self._bytes = 0
        self._holders: Counter[str] = Counter()

    def _own_folder(self) -> Path:
        """Take a folder that no other process has, as replicas may share a home."""
        with self._lock:
            if self._folder:
                return self._folder
            for number in itertools.count():
                (folder := self._root / f"copies-{number}").mkdir(exist_ok=True)
                if self._ownership.enter_context(FolderLock(folder)).try_acquire():
                    break
            self._folder = folder
            found = {path.name: path.stat() for path in folder.glob("[0-9a-f]" * 64)}
            for name in sorted(found, key=lambda each: found[each].st_mtime):
                self._count(name, found[name].st_size)
            return folder

    def _count(self, sha256: str, size: int) -> None:
        self._bytes += size - self._sizes.pop(sha256, 0)
        self._sizes[sha256] = size

    def path(self, sha256: str) -> Path:
        return self._own_folder() / sha256

    def add(self, sha256: str, path: Path) -> None:
        """Move a file into the cache."""
        with self._lock:
            self._count(sha256, path.replace(self.path(sha256)).stat().st_size)
            self.make_room(0)

    def drop(self, sha256: str) -> None:
        """Delete a copy, unless it is held."""
        with self._lock, contextlib.suppress(PermissionError):  # Windows deletes no open file.
            if not self._holders[sha256]:
                self.path(sha256).unlink(missing_ok=True)
                self._bytes -= self._sizes.pop(sha256, 0)

    def make_room(self, size: int) -> None:
        with self._lock:
            self._own_folder()
            if self._bytes + size > self._max_bytes:
                for sha256 in list(self._sizes):
                    self.drop(sha256)
                    if self._bytes + size <= self._max_bytes:
                        return

    @contextmanager
    def holding(self, hashes: Iterable[str]) -> Iterator[None]:
        """Keep these files, and any copy of them that arrives, until the end of the block."""
        held = Counter(set(hashes))
        with self._lock:
            self._holders += held
            for sha256 in held.keys() & self._sizes.keys():
                self._sizes.move_to_end(sha256)
        try:
            yield
        finally:
            with self._lock:
                self._holders -= held
                self.make_room(0)

    def close(self) -> None:
        with self._lock:
            self._ownership.close()
            self._folder, self._bytes = None, 0
            self._sizes.clear()
