"""Turns a file as someone has it, perhaps packed or as text, into a binary graph and its weights.

The client and the lab both use this, so a model has the same id by every route. Without onnx,
the files are only found, and checking them is left to the lab.
"""

import posixpath
import re
import tempfile
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from onnxlab.errors import InputError
from onnxlab.installation import has_onnx
from onnxlab.model.archives import MAX_UNPACKED_BYTES, is_archive, unpack
from onnxlab.model.choose import NamedFile, choose_model, files_in
from onnxlab.model.layouts import Layout, find_layout
from onnxlab.model.other_formats import read_head
from onnxlab.model.outline import Locate, Outline, rough_outline
from onnxlab.model.settings import SETTINGS_FILES, read_settings, takes_cache
from onnxlab.probe.ort_format import is_ort_format
from onnxlab.schema.model_paths import PIPELINE_FILE, is_litter

LocateFor = Callable[[NamedFile], Locate]
"""Returns the `Locate` for one graph among several files."""

_TEXT_SUFFIX = (
    r"(?i)(\.onnx)?\.(txt|onnxtxt|onnxtext|onnxjson|json|txtpb|textproto|prototxt|pbtxt)$"
)


@dataclass(frozen=True)
class GatheredFiles:
    """A model that was found and checked, and whose files may still lie in several places."""

    outline: Outline
    graph: str
    """The name in the bundle of the graph's file."""
    files: dict[str, Path]
    """Where each file lies, the graph's included, by its name in the bundle."""
    origin: Path
    parts: dict[str, str] = field(default_factory=dict)
    """For a model of several graphs: the name of each in the bundle, by its role or its stage."""
    name: str = ""
    """What reports call a model of several graphs."""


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
        found = _gather_graph(path, name, locate, scratch)
        return _with_settings(found, locate) if takes_cache(found.outline.inputs) else found
    folder = scratch.resolve() / "unpacked"
    unpack(path, Path(name).name, folder, max_bytes)

    def inside_or_beside(graph: NamedFile) -> Locate:
        def locate_either(locations: Collection[str]) -> dict[str, Path]:
            packed = locate_beside(graph[1])(locations)
            return packed | locate([each for each in locations if each not in packed])

        return locate_either

    files = files_in(folder, name)
    if found_parts := gather_parts(files, name, inside_or_beside, scratch):
        return found_parts
    hint = "Pack only one of them, or unpack the archive and give one."
    inner, path = only_model(files, name, hint)
    require_regular_file(path, inner)
    if is_archive(read_head(path)):
        message = f"{inner} in {name} is itself an archive, not an ONNX model."
        raise InputError("not_a_model", message, "Unpack the outer archive first.")
    return gather(path, inner, inside_or_beside((inner, path)), scratch)


def only_model(files: Sequence[NamedFile], place: str, hint: str) -> NamedFile:
    """Return the one graph that a folder's layout needs, or else the one model that it holds."""
    layout = find_layout(files)
    return next(iter(layout.values())) if layout else choose_model(files, place, hint)


def gather_parts(
    files: Sequence[NamedFile], place: str, locate_for: LocateFor, scratch: Path
) -> GatheredFiles | None:
    """Gather a pipeline or a generative model of several graphs, if these files hold one."""
    files = [file for file in files if not is_litter(file[0])]
    pipelines = [file for file in files if posixpath.basename(file[0]) == PIPELINE_FILE]
    if len(pipelines) == 1:
        folder, paths = posixpath.dirname(pipelines[0][0]), dict(files)

        def model_at(location: str) -> NamedFile | None:
            name = posixpath.normpath(posixpath.join(folder, location))
            return (name, paths[name]) if name in paths else None

        found = gather_pipeline(pipelines[0], model_at, locate_for, scratch)
    elif len(layout := find_layout(files) or {}) > 1:
        found = _gather_layout(layout, locate_for, scratch)
    else:
        return None
    return replace(found, name=Path(place).name)


def _gather_part(file: NamedFile, locate_for: LocateFor, scratch: Path) -> GatheredFiles:
    name, path = file
    require_regular_file(path, name)
    return _gather_graph(path, name, locate_for(file), Path(tempfile.mkdtemp(dir=scratch)))


def _gather_layout(layout: Layout, locate_for: LocateFor, scratch: Path) -> GatheredFiles:
    graphs = {role: _gather_part(file, locate_for, scratch) for role, file in layout.items()}
    files = {name: path for each in graphs.values() for name, path in each.files.items()}
    parts, first = {role: each.graph for role, each in graphs.items()}, next(iter(layout))
    found = replace(graphs[first], files=files, parts=parts)
    return _with_settings(found, locate_for(layout[first]))


def gather_pipeline(
    file: NamedFile,
    model_at: Callable[[str], NamedFile | None],
    locate_for: LocateFor,
    scratch: Path,
) -> GatheredFiles:
    """Gather a pipeline's models, and write its file anew with their names in the bundle.

    So neither the places of the user's files nor the spelling of theirs changes the model's id.
    """
    import tomlkit  # These take long to import, and few models are pipelines.

    from onnxlab.schema.pipeline import parse_pipeline
    from onnxlab.schema.spec_file import MAX_SPEC_BYTES

    with file[1].open("rb") as opened:
        pipeline = parse_pipeline(opened.read(MAX_SPEC_BYTES + 1), file[0])
    graphs, files = list[GatheredFiles](), {PIPELINE_FILE: scratch / PIPELINE_FILE}
    for stage in pipeline.stages:
        if not (model := model_at(stage.model.replace("\\", "/"))):
            message = f"The model {stage.model} of the stage {stage.name} is missing."
            hint = "Its path starts from the folder of the pipeline's file. With curl, send it "
            hint += f"as -F 'model=@FILE;filename={stage.model}'."
            raise InputError("invalid_pipeline", message, hint)
        folder = f"stages/{stage.name}/" if graphs else ""
        graphs.append(found := _gather_part(model, locate_for, scratch))
        files |= {folder + name: path for name, path in found.files.items()}
        stage.model = folder + found.graph
    if has_onnx():
        from onnxlab.model.pipelines import check_pipeline

        check_pipeline(pipeline, [each.outline for each in graphs])
    text = tomlkit.dumps(pipeline.model_dump(mode="json", exclude_defaults=True), sort_keys=True)
    files[PIPELINE_FILE].write_bytes(text.encode())
    parts = {stage.name: stage.model for stage in pipeline.stages}
    return replace(graphs[0], files=files, parts=parts)


def _with_settings(found: GatheredFiles, locate: Locate) -> GatheredFiles:
    """Add the configuration and the tokenizer, which may lie above a folder called `onnx`."""
    beside = locate(SETTINGS_FILES)
    if found.origin.name == "onnx":
        above = locate([f"../{name}" for name in SETTINGS_FILES if name not in beside])
        beside |= {posixpath.basename(name): path for name, path in above.items()}
    read_settings(beside)
    return replace(found, files=beside | found.files)


def _gather_graph(path: Path, name: str, locate: Locate, scratch: Path) -> GatheredFiles:
    if has_onnx():
        from onnxlab.model.reading import checked_outline

        outline = checked_outline(path, name, locate, scratch)
    else:
        outline = rough_outline(path, name, locate)
    graph = _graph_name(name, outline.path, outline.weights)
    return GatheredFiles(outline, graph, {graph: outline.path} | outline.weights, path.parent)
