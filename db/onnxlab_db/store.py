"""Uploaded files, each stored once under the hash of its contents."""

import contextlib
import hashlib
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import BinaryIO, Self, TypeVar

from pydantic import Field

from onnxlab.errors import InputError, TooLargeError, UnreachableError
from onnxlab.schema.manifest import FileRef

T = TypeVar("T")


class HeldFile(FileRef):
    """A file that has arrived, and waits outside the store until it is accepted."""

    path: Path = Field(exclude=True)


class FileFaultError(Exception):
    """The store cannot give a file's true contents. Its text says why, such as "missing"."""


class ChangedFileError(FileFaultError):
    """A file's contents no longer have the hash that it is stored under."""

    def __init__(self, version: str) -> None:
        super().__init__("damaged")
        self.version = version


class StoreUnavailableError(UnreachableError):
    """The store cannot be asked now, so nothing is known about its files."""

    _HINT = "Try again shortly. If it lasts, an admin should check the bucket and ONNXLAB_S3_*."

    def __init__(self, cause: str) -> None:
        super().__init__(
            "store_unavailable", f"The lab's store is unavailable: {cause}.", self._HINT
        )


class UnmarkedStoreError(StoreUnavailableError):
    """The bucket answers, but no lab has begun to keep its files there."""

    _HINT = (
        "An admin should check ONNXLAB_STORE. If it is new, `onnxlab move-store OLD` copies the "
        "lab's files there."
    )

    def __init__(self) -> None:
        super().__init__("the bucket does not exist, or has none of the lab's files at that prefix")


def _version(status: os.stat_result) -> str:
    return f"{status.st_ino}-{status.st_mtime_ns}"


class Store:
    """The folder of uploaded files. The database says which projects have each.

    `BucketStore` keeps them in a bucket instead, and overrides what differs.
    """

    remote = False
    """Whether asking about a file takes a request, which transactions should not wait for."""

    def __init__(self, folder: Path, max_file_bytes: int) -> None:
        self.folder, self.location = folder, str(folder)
        self.max_file_bytes = max_file_bytes
        # On the store's own filesystem, so that a finished upload appears by one rename.
        self.incoming = folder / "incoming"
        self.incoming.mkdir(parents=True, exist_ok=True)

    def check(self) -> None:
        """Raise `StoreUnavailableError` unless the store can be used now."""

    def mark(self) -> None:
        """Declare that a lab's files are here, so that from now on an absent one is missing."""

    def close(self) -> None:
        """Let another process have this one's local copies."""

    def first_note(self, name: str, text: str) -> str:
        """Return what a bucket has under this name, which is `text` if it had nothing.

        A folder keeps no notes.
        """
        return text

    def each(self, work: Callable[[str], T], hashes: Iterable[str]) -> list[T]:
        """Do something with each of these files, side by side if that is faster."""
        return list(map(work, hashes))

    def path(self, sha256: str) -> Path:
        """Return where to read a file. It is there once fetched, and for as long as it is held."""
        return self.folder / sha256[:2] / sha256

    def holding(self, hashes: Iterable[str]) -> AbstractContextManager[None]:
        """Keep the local copies of these files for a block. Enter it before fetching them."""
        return contextlib.nullcontext()

    def may_have(self, sha256: str) -> bool:
        """Return False if a file is absent, and that can be told without a request."""
        return self.path(sha256).exists()

    def version(self, sha256: str) -> str | None:
        """Return a text that changes whenever a file is replaced, or None if it is absent."""
        try:
            return _version(self.path(sha256).stat())
        except FileNotFoundError:
            return None

    def verify(self, sha256: str) -> None:
        """Raise `FileFaultError` unless the store's own copy of a file is whole."""
        self.open_verified(sha256).close()

    def fetch(self, sha256: str) -> None:
        """Have a whole copy of a file at its `path`, or raise `FileFaultError`."""
        self.verify(sha256)

    def _aside(self, sha256: str) -> Path:
        return self.path(sha256).with_suffix(".damaged")

    def find(self, ref: FileRef) -> Path:
        """Return where a file is now: in its scratch folder, or in the store once it is kept."""
        if isinstance(ref, HeldFile) and ref.path.exists():
            return ref.path
        return self.path(ref.sha256)

    def open_verified(self, sha256: str) -> BinaryIO:
        """Open a stored file, once all of it has been read and found to have its hash."""
        try:
            with contextlib.ExitStack() as stack:
                file = stack.enter_context(self.path(sha256).open("rb"))
                status = os.fstat(file.fileno())
                if hashlib.file_digest(file, "sha256").hexdigest() != sha256:
                    raise ChangedFileError(_version(status))
                file.seek(0)
                stack.pop_all()
                return file
        except FileNotFoundError as error:
            raise FileFaultError(self.why_absent(sha256)) from error
        except OSError as error:
            raise FileFaultError(f"unreadable ({error.strerror})") from error

    def why_absent(self, sha256: str) -> str:
        return "damaged" if self._aside(sha256).exists() else "missing"

    def set_aside(self, sha256: str, version: str) -> None:
        """Take a damaged file out of use, unless it has been replaced since it had that version.

        Its bytes stay, as they may be all that is left of it.
        """
        with contextlib.suppress(FileNotFoundError):
            if self.version(sha256) == version:
                self.path(sha256).replace(self._aside(sha256))

    def remove(self, sha256: str) -> None:
        self.path(sha256).unlink(missing_ok=True)
        self._aside(sha256).unlink(missing_ok=True)

    def drop_unfinished(self, older_than_s: float = 0) -> None:
        """Delete the uploads that a killed server left half written."""
        for path in self.incoming.iterdir():
            with contextlib.suppress(FileNotFoundError):  # Another replica was quicker.
                if time.time() - path.stat().st_mtime >= older_than_s:
                    shutil.rmtree(path) if path.is_dir() else path.unlink()

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Make a folder for files that may yet be refused. Those not kept are deleted with it."""
        with tempfile.TemporaryDirectory(dir=self.incoming) as folder:
            yield Path(folder)

    def older_than(self, age_s: float) -> Iterator[str]:
        """Yield the hashes of the files that arrived that long ago. Other files are passed over."""
        for path in self.folder.glob("??/" + "[0-9a-f]" * 64):
            with contextlib.suppress(FileNotFoundError):
                if time.time() - path.stat().st_mtime > age_s:
                    yield path.name

    @staticmethod
    def flush(path: Path) -> None:
        """Wait until a file's contents are on the disk."""
        # Windows flushes only what is open for writing.
        with path.open("r+b" if sys.platform == "win32" else "rb") as file:
            os.fsync(file.fileno())

    def stage(self, sha256: str, path: Path) -> None:
        """Do the slow part of keeping a file, which must not be done while other writers wait."""
        self.flush(path)

    def keep(self, paths: Mapping[str, Path], staged: Collection[str]) -> None:
        """Move files from under `incoming` into the store: those staged, and any that it lacks."""
        for sha256, path in paths.items():
            if sha256 in staged or not self.may_have(sha256):
                self._move_in(sha256, path)

    def _move_in(self, sha256: str, path: Path) -> None:
        self.flush(path)
        target = self.path(sha256)
        target.parent.mkdir(exist_ok=True)
        try:
            path.replace(target)
        except PermissionError:  # Windows replaces no file that is being read.
            if not target.exists():
                raise
            self.verify(sha256)
        self._aside(sha256).unlink(missing_ok=True)

    def check_size(self, size: int) -> None:
        if size > self.max_file_bytes:
            message = f"The upload is over this lab's limit of {self.max_file_bytes >> 20} MiB."
            hint = "An admin can raise ONNXLAB_MAX_UPLOAD_MB."
            raise TooLargeError("upload_too_large", message, hint)


class Upload:
    """A file that is being received and hashed. Unless `hold` is called, nothing of it stays."""

    def __init__(self, store: Store) -> None:
        self._store = store
        descriptor, name = tempfile.mkstemp(dir=store.incoming)
        self._path = Path(name)
        self._file = os.fdopen(descriptor, "wb")
        self._hash = hashlib.sha256()
        self._size = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._file.close()  # Windows deletes no file that is open.
        finally:
            self._path.unlink(missing_ok=True)

    def write(self, chunk: bytes | memoryview) -> None:
        self._size += len(chunk)
        self._store.check_size(self._size)
        self._hash.update(chunk)
        self._file.write(chunk)

    def hold(self, folder: Path, expected_sha256: str | None = None) -> FileRef:
        """Finish the file and put it in a scratch folder, not yet in the store."""
        self._file.close()
        sha256 = self._hash.hexdigest()
        if expected_sha256 not in (None, sha256):
            message = f"The upload's SHA-256 is {sha256}, not {expected_sha256}."
            hint = "The file changed or was damaged; resend it."
            raise InputError("hash_mismatch", message, hint)
        return HeldFile(path=self._path.replace(folder / sha256), sha256=sha256, size=self._size)
