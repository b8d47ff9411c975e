"""The models that a worker has fetched, up to a size."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from onnxlab.errors import UnreachableError
from onnxlab.model.bundle import Bundle
from onnxlab.model.manifest import FileRef, Manifest
from onnxlab_workers.room import SCRATCH_BYTES, require_disk

Download = Callable[[FileRef], Iterable[bytes]]


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


class ModelCache:
    """One folder a model, with real files: onnx refuses external data behind links."""

    def __init__(self, folder: Path, max_bytes: int) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._max_bytes = max_bytes
        self._in_use: list[Path] = []

    def get(self, manifest: Manifest, download: Download) -> Bundle:
        """Models in use are kept even if they are over the size."""
        # Not the model's id, which leaves out the name of the graph's file.
        folder = self._folder / hashlib.sha256(manifest.model_dump_json().encode()).hexdigest()
        if not folder.exists():
            partial = self._folder / "partial"
            shutil.rmtree(partial, ignore_errors=True)
            self._make_room(manifest.size_bytes)
            require_disk(self._folder, manifest.size_bytes)
            try:
                for path, ref in manifest.files.items():
                    fetch(partial / path, ref, download)
                partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
        folder.touch()
        return Bundle(folder, manifest)

    @contextmanager
    def in_use(self, bundle: Bundle) -> Iterator[None]:
        """A sweep still needs its model after yielding to another job."""
        self._in_use.append(bundle.folder)
        try:
            yield
        finally:
            self._in_use.pop()

    def _make_room(self, needed: int) -> None:
        """Drops the least recently used, to stay within the size and within the disk."""
        held = _size(self._folder)
        limit = min(self._max_bytes, held + shutil.disk_usage(self._folder).free - SCRATCH_BYTES)
        for folder in sorted(self._folder.iterdir(), key=lambda path: -path.stat().st_mtime_ns):
            needed += _size(folder)
            if needed > limit and folder not in self._in_use:
                shutil.rmtree(folder)


def fetch(path: Path, ref: FileRef, download: Download) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    digest = hashlib.sha256()
    with path.open("wb") as file:
        for chunk in download(ref):
            digest.update(chunk)
            file.write(chunk)
        file.flush()
        os.fsync(file.fileno())  # Else a power cut could leave a cached model half written.
    if digest.hexdigest() != ref.sha256:
        raise UnreachableError("damaged_download", f"{path.name} arrived damaged from the lab.")
