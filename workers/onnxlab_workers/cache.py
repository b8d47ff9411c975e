"""The models that a worker has fetched, up to a size."""

import hashlib
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

from onnxlab.errors import UnreachableError
from onnxlab.model.bundle import Bundle
from onnxlab.model.manifest import FileRef, Manifest

Download = Callable[[FileRef], Iterable[bytes]]


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


class ModelCache:
    """One folder a model, with real files: onnx refuses external data behind links."""

    def __init__(self, folder: Path, max_bytes: int) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._max_bytes = max_bytes

    def get(self, manifest: Manifest, download: Download) -> Bundle:
        """The model in use is kept even if it alone is over the size."""
        # Not the model's id, which leaves out the name of the graph's file.
        folder = self._folder / hashlib.sha256(manifest.model_dump_json().encode()).hexdigest()
        if not folder.exists():
            partial = self._folder / "partial"
            shutil.rmtree(partial, ignore_errors=True)
            self._make_room(manifest.size_bytes)
            for path, ref in manifest.files.items():
                fetch(partial / path, ref, download)
            partial.rename(folder)
        folder.touch()
        return Bundle(folder, manifest)

    def _make_room(self, needed: int) -> None:
        for folder in sorted(self._folder.iterdir(), key=lambda path: -path.stat().st_mtime_ns):
            needed += _size(folder)
            if needed > self._max_bytes:
                shutil.rmtree(folder)


def fetch(path: Path, ref: FileRef, download: Download) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    digest = hashlib.sha256()
    with path.open("wb") as file:
        for chunk in download(ref):
            digest.update(chunk)
            file.write(chunk)
    if digest.hexdigest() != ref.sha256:
        raise UnreachableError("damaged_download", f"{path.name} arrived damaged from the lab.")
