"""The models that a worker has fetched, up to a size."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from onnxlab.errors import MeasureError
from onnxlab.model.bundle import Bundle
from onnxlab.schema.manifest import FileRef, Manifest, file_ref
from onnxlab_workers.room import SCRATCH_BYTES, require_disk

Download = Callable[[FileRef], Iterable[bytes]]

_MOST_DOWNLOADS = 3


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def _is_whole(path: Path, ref: FileRef) -> bool:
    try:
        return file_ref(path) == ref
    except OSError:
        return False


class ModelCache:
    """One folder a model, with real files: onnx refuses external data behind links."""

    def __init__(self, folder: Path, max_bytes: int) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._max_bytes = max_bytes
        self._in_use: list[Path] = []

    def get(self, manifest: Manifest, download: Download) -> Bundle:
        """Reads the cached files through, and fetches each that is absent or has changed."""
        # Not the model's id, which leaves out the name of the graph's file.
        folder = self._folder / hashlib.sha256(manifest.model_dump_json().encode()).hexdigest()
        bundle = Bundle(folder, manifest)
        lacking = {
            folder / name: ref
            for name, ref in manifest.files.items()
            if not _is_whole(folder / name, ref)
        }
        folder.mkdir(parents=True, exist_ok=True)
        os.utime(folder)
        if lacking:
            for path in lacking:
                path.unlink(missing_ok=True)
            needed = sum(ref.size for ref in lacking.values())
            with self.in_use(bundle):
                self._make_room(needed)
            require_disk(self._folder, needed)
            for path, ref in lacking.items():
                fetch(path, ref, download)
        return bundle

    @contextmanager
    def in_use(self, bundle: Bundle) -> Iterator[None]:
        """A sweep still needs its model after yielding to another job."""
        self._in_use.append(bundle.folder)
        try:
            yield
        finally:
            self._in_use.pop()

    def _make_room(self, needed: int) -> None:
        """Drops the least recently used, to stay within the size and within the disk. Models in
        use are kept even if they are over the size."""
        held = _size(self._folder)
        limit = min(self._max_bytes, held + shutil.disk_usage(self._folder).free - SCRATCH_BYTES)
        for folder in sorted(self._folder.glob("*/"), key=lambda path: -path.stat().st_mtime_ns):
            needed += _size(folder)
            if needed > limit and folder not in self._in_use:
                shutil.rmtree(folder)


def _write(path: Path, chunks: Iterable[bytes]) -> str:
    """Returns the hash of what it wrote."""
    digest = hashlib.sha256()
    with path.open("wb") as file:
        for chunk in chunks:
            digest.update(chunk)
            file.write(chunk)
        file.flush()
        os.fsync(file.fileno())  # Else the system would be writing it out during the measurement.
    return digest.hexdigest()


def fetch(path: Path, ref: FileRef, download: Download) -> None:
    """Download a file. Unless it arrives whole, nothing of it stays."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as unless_whole:
        unless_whole.callback(path.unlink, missing_ok=True)
        if not any(_write(path, download(ref)) == ref.sha256 for _ in range(_MOST_DOWNLOADS)):
            message = f"{path.name} arrived damaged from the lab {_MOST_DOWNLOADS} times."
            hint = "Upload it again. If that does not help, check what lies between host and lab."
            raise MeasureError("damaged_download", message, hint)
        unless_whole.pop_all()
