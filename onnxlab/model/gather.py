"""Turns a file as someone has it, perhaps packed or as text, into a binary graph and its weights.

The client and the lab both use this, so a model has the same id by every route.
"""

import posixpath
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

import onnx

from onnxlab.errors import InputError
from onnxlab.model.archives import MAX_UNPACKED_BYTES, is_archive, unpack
from onnxlab.model.choose import choose_model, files_in
from onnxlab.model.external_data import needed_files, normalize_locations, require_files
from onnxlab.model.other_formats import read_head
from onnxlab.model.reading import read_proto
from onnxlab.model.text_formats import text_format_of
from onnxlab.probe.ort_format import is_ort_format

Locate = Callable[[Collection[str]], dict[str, Path]]
"""Takes the paths of the external data that a graph names, and returns the files of those that
exist."""

_TEXT_SUFFIX = (
    r"(?i)(\.onnx)?\.(txt|onnxtxt|onnxtext|onnxjson|json|txtpb|textproto|prototxt|pbtxt)$"
)


@dataclass(frozen=True)
class GatheredFiles:
    """A model that was found and checked, and whose files may still lie in several places."""

    model: onnx.ModelProto
    graph: str
    """The name in the bundle of the graph's file."""
    files: dict[str, Path]
    """Where each file lies, the graph's included, by its name in the bundle."""
    origin: Path


def locate_beside(graph_path: Path) -> Locate:
    """Return a `Locate` that looks in the folder of the graph's file."""

    def locate(locations: Collection[str]) -> dict[str, Path]:
        paths = {location: graph_path.parent / location for location in locations}
        return {location: path for location, path in paths.items() if path.is_file()}

    return locate


def require_regular_file(path: Path, name: str) -> None:
    """Raise an InputError, which calls the path `name`, unless it leads to a regular file."""
    if path.is_file():
        return
    if path.exists():
        message = f"{name} is not a regular file."
        raise InputError("unreadable_file", message, "Save the model to a file, and give that.")
    if path.is_symlink():
        message = f"{name} is a link to {path.readlink()}, which does not exist."
        hint = (
            "Fetch the file that it stands for. To copy or pack links' files, use cp -L or tar -h."
        )
        raise InputError("unreadable_file", message, hint)
    hint = "Give the path of a model, a folder or an archive, or hf://OWNER/REPO/FILE."
    raise InputError("unreadable_file", f"There is no file or folder {name}.", hint)


def _graph_name(name: str, path: Path, needed: Collection[str]) -> str:
    """Return a safe name for the graph's file, with the suffix of its format.

    onnxruntime tells its two formats apart by the suffix alone.
    """
    name = re.split(r"[/\\]", name)[-1].encode(errors="replace").decode()
    name = re.sub(_TEXT_SUFFIX, ".onnx", name)
    if not name.strip(".") or re.search(r"\0|:$", name) or len(name.encode()) > 240:
        name = "model.onnx"
    if is_ort_format(path) != name.lower().endswith(".ort"):
        name += ".ort" if is_ort_format(path) else ".onnx"
    taken = {location.partition("/")[0] for location in needed}
    return f"graph-{name}" if name in taken else name


def gather(
    path: Path, name: str, locate: Locate, scratch: Path, max_bytes: int = MAX_UNPACKED_BYTES
) -> GatheredFiles:
    """Find and check a model's files. What is unpacked or converted goes in the empty `scratch`."""
    require_regular_file(path, name)
    if not is_archive(read_head(path)):
        return _gather_graph(path, name, locate, scratch)
    folder = scratch.resolve() / "unpacked"
    unpack(path, posixpath.basename(name), folder, max_bytes)
    hint = "Pack only one of them, or unpack the archive and give one."
    inner, path = choose_model(files_in(folder, name), name, hint)
    require_regular_file(path, inner)
    if is_archive(read_head(path)):
        message = f"{inner} in {name} is itself an archive, not an ONNX model."
        raise InputError("not_a_model", message, "Unpack the outer archive first.")

    def inside_or_beside(locations: Collection[str]) -> dict[str, Path]:
        packed = locate_beside(path)(locations)
        return packed | locate([each for each in locations if each not in packed])

    return _gather_graph(path, inner, inside_or_beside, scratch)


def _gather_graph(path: Path, name: str, locate: Locate, scratch: Path) -> GatheredFiles:
    model, origin = read_proto(path, name), path.parent
    needed = needed_files(model)
    weights = locate(needed)
    require_files(needed, weights)
    is_text, respelled = text_format_of(read_head(path)), normalize_locations(model)
    if respelled and not is_text:
        # The model was read without its large tensors, so it cannot be saved.
        model = onnx.load_model_from_string(path.read_bytes())
        normalize_locations(model)
    if respelled or is_text:
        path = scratch / "converted"
        path.write_bytes(model.SerializeToString())
    graph = _graph_name(name, path, needed)
    return GatheredFiles(model, graph, {graph: path} | weights, origin)
