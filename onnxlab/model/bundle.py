"""A model's files as they lie on a disk."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from onnxlab.errors import InputError
from onnxlab.model.external_data import needed_files, require_files
from onnxlab.model.load import load_graph
from onnxlab.model.manifest import FileRef, Manifest


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest
    origin: Path | None = None
    """The folder in which the user's model lay, with whatever was beside it. None on a worker."""

    @property
    def graph_path(self) -> Path:
        return self.folder / self.manifest.graph


def _file_ref(path: Path) -> FileRef:
    with path.open("rb") as file:
        return FileRef(sha256=hashlib.file_digest(file, "sha256").hexdigest(), size=file.tell())


def open_bundle(graph_path: Path) -> Bundle:
    """Find a graph's external data, and hash it all."""
    folder = graph_path.absolute().parent
    try:
        needed = needed_files(load_graph(graph_path))
        present = [path for path in needed if (folder / path).is_file()]
        files = {path: _file_ref(folder / path) for path in (graph_path.name, *present)}
    except OSError as error:
        message = f"Cannot read {error.filename}: {error.strerror}."
        raise InputError("unreadable_file", message, "Give the path of an .onnx file.") from error
    require_files(needed, {path: ref.size for path, ref in files.items()})
    return Bundle(folder, Manifest(graph=graph_path.name, files=files), origin=folder)
