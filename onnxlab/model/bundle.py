"""A model's files as they lie on a disk."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from onnxlab.errors import InputError
from onnxlab.model.external_data import needed_files, require_files
from onnxlab.model.gather import beside, require_regular
from onnxlab.model.load import load_graph
from onnxlab.schema.manifest import Manifest, file_ref


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest
    origin: Path | None = None
    """The folder in which the user's model lay, with whatever was beside it. None on a worker."""

    @property
    def graph_path(self) -> Path:
        return self.folder / self.manifest.graph


@contextmanager
def disk_errors_as_refusals() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"Cannot use {error.filename or 'a file'}: {error.strerror}."
        hint = "Check its permissions, and that the temporary folder (TMPDIR) has room."
        raise InputError("unreadable_file", message, hint) from error


def hash_bundle(folder: Path, graph: str, names: Iterable[str], origin: Path) -> Bundle:
    files = {name: file_ref(folder / name) for name in names}
    return Bundle(folder, Manifest(graph=graph, files=files), origin)


def open_bundle(graph_path: Path) -> Bundle:
    """A binary model and its external data, just as they lie. `open_model` takes anything else."""
    folder = graph_path.absolute().parent
    with disk_errors_as_refusals():
        require_regular(graph_path, str(graph_path))
        needed = needed_files(load_graph(graph_path))
        require_files(needed, beside(graph_path)(needed))
        return hash_bundle(folder, graph_path.name, (graph_path.name, *needed), folder)
