"""Turns what a user names as a model into a bundle."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from onnxlab.errors import InputError
from onnxlab.model.bundle import Bundle, disk_errors_as_refusals, hash_files
from onnxlab.model.choose import NamedFile, choose_model, files_in
from onnxlab.model.gather import (
    GatheredFiles,
    gather,
    gather_parts,
    gather_pipeline,
    locate_beside,
    only_model,
    require_regular_file,
)
from onnxlab.model.outline import Locate

_PIPELINE_SUFFIXES = (".toml", ".yaml", ".yml")


def _beside(graph: NamedFile) -> Locate:
    return locate_beside(graph[1])


def _gather_pipeline(file: Path, folder: Path, scratch: Path) -> GatheredFiles:
    """Gather a pipeline whose models lie in `folder`, and call it after that if it has no name."""

    def model_at(location: str) -> NamedFile | None:
        return (location, path) if (path := (folder / location).absolute()).exists() else None

    require_regular_file(file, str(file))
    found = gather_pipeline((str(file), file), model_at, _beside, scratch)
    unnamed = file.stem == "pipeline" or folder != file.parent
    return replace(found, name=folder.resolve().name if unnamed else file.name)


def _gather(source: str, pipeline: Path | None, scratch: Path, *, whole: bool) -> GatheredFiles:
    if pipeline and source and not Path(source).is_dir():
        hint = "Give --pipeline alone, or with the folder that holds its models."
        raise InputError("invalid_pipeline", f"{source} is not a folder.", hint)
    if file := pipeline or (whole and source.lower().endswith(_PIPELINE_SUFFIXES) and Path(source)):
        return _gather_pipeline(file, Path(source) if pipeline and source else file.parent, scratch)
    if source.startswith("hf://"):
        from onnxlab.model.hub import fetch

        path, locate = fetch(source)
        return gather(path, path.name, locate, scratch)
    if not source or re.match(r"\w+://", source):
        hint = "Download the model and give its path, or give hf://OWNER/REPO/FILE."
        raise InputError("unreadable_file", f"{source!r} is not a path on this machine.", hint)
    name, path = source, Path(source).absolute()
    if path.is_dir():
        files, hint = files_in(path, source), "Give the path of one of them."
        if found := whole and gather_parts(files, path.resolve().name, _beside, scratch):
            return found
        name, path = (only_model if whole else choose_model)(files, source, hint)
    return gather(path, name, locate_beside(path), scratch)


def _place(source: Path, target: Path, scratch: Path) -> None:
    """Put a file into the bundle's folder, by a hard link where that is harmless and else by a
    copy.

    onnx refuses weights that have a second hard link, so a user's own file is copied. It refuses
    those behind a symbolic link in any case, and a cache may hold many gigabytes.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    real = source.resolve()
    if source.is_symlink() or real.is_relative_to(scratch):
        with suppress(OSError):  # Another filesystem, or another user's file.
            target.hardlink_to(real)
            return
    shutil.copyfile(real, target)


def _lay_out(found: GatheredFiles, scratch: Path) -> Path:
    """Return a folder that has the files under their names in the bundle, and make one if need be.

    They must be real files, since onnxruntime follows no link out of the folder.
    """
    folder = found.origin.resolve()
    if all(path.resolve() == folder / name for name, path in found.files.items()):
        return folder
    for name, path in found.files.items():
        _place(path, scratch / "bundle" / name, scratch)
    return scratch / "bundle"


@contextmanager
def open_model(
    source: str, pipeline: Path | None = None, *, whole: bool = True
) -> Iterator[Bundle]:
    """Open a file, a folder, an archive, a pipeline's file or an hf:// address.

    With `pipeline`, the source is the folder of its models, or empty for the file's own folder.
    Without `whole`, a folder of several graphs is refused. The bundle's files, and those in its
    `origin`, last as long as the context.
    """
    with tempfile.TemporaryDirectory(prefix="onnxlab-") as temporary:
        with disk_errors_as_refusals():
            scratch = Path(temporary).resolve()
            found = _gather(source, pipeline, scratch, whole=whole)
            folder = _lay_out(found, scratch)
            manifest = hash_files(folder, found.graph, found.files, found.parts, found.name)
            bundle = Bundle(folder, manifest, found.origin)
        yield bundle
