"""A bundle is a model's graphs and all their files, in one folder and with their hashes."""

import posixpath
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from onnxlab.errors import InputError
from onnxlab.model.gather import locate_beside, require_regular_file
from onnxlab.schema.manifest import Manifest, file_ref


@dataclass(frozen=True)
class Bundle:
    """A model's files in one folder, with the manifest that lists their names and hashes."""

    folder: Path
    manifest: Manifest
    origin: Path | None = None
    """The folder in which the user's model lay, with whatever was beside it. None on a worker."""

    @property
    def graph_path(self) -> Path:
        return self.folder / self.manifest.graph

    @property
    def paths(self) -> dict[str, Path]:
        """Where each file lies, by its name in the manifest."""
        return {name: self.folder / name for name in self.manifest.files}

    def part(self, role: str) -> "Bundle":
        """Return one of several graphs, with its external data, as a model of its own."""
        folder, graph = posixpath.split(self.manifest.parts[role])
        names = graph, *_needed_files(self.folder / folder / graph)
        files = {name: self.manifest.files[posixpath.join(folder, name)] for name in names}
        return Bundle(self.folder / folder, Manifest(graph=graph, files=files))


def _needed_files(graph_path: Path) -> Iterable[str]:
    """Return the paths of a binary model's external data, which must lie beside it and be whole."""
    from onnxlab.model.external_data import needed_files, require_files  # These need onnx.
    from onnxlab.model.reading import read_proto

    needed = needed_files(read_proto(graph_path))
    require_files(needed, locate_beside(graph_path)(needed))
    return needed


@contextmanager
def disk_errors_as_refusals() -> Iterator[None]:
    """Turn an OSError into an InputError that names the file."""
    try:
        yield
    except OSError as error:
        message = f"Cannot use {error.filename or 'a file'}: {error.strerror}."
        hint = "Check its permissions, and that the temporary folder (TMPDIR) has room."
        raise InputError("unreadable_file", message, hint) from error


def hash_files(
    folder: Path, graph: str, names: Iterable[str], parts: Mapping[str, str] = {}, name: str = ""
) -> Manifest:
    """Return the manifest of the files with these names in `folder`."""
    return Manifest.of(graph, {each: file_ref(folder / each) for each in names}, parts, name)


def open_bundle(graph_path: Path) -> Bundle:
    """Open a binary model and its external data where they lie. `open_model` takes other forms."""
    folder = graph_path.absolute().parent
    with disk_errors_as_refusals():
        require_regular_file(graph_path, str(graph_path))
        names = graph_path.name, *_needed_files(graph_path)
        manifest = hash_files(folder, graph_path.name, names)
        return Bundle(folder, manifest, folder)
