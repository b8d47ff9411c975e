"""Turns what a user names as a model into a bundle."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from onnxlab.errors import InputError
from onnxlab.model.bundle import Bundle, disk_errors_as_refusals, hash_bundle
from onnxlab.model.choose import choose_model, files_in
from onnxlab.model.gather import GatheredFiles, gather, locate_beside


def _gather(source: str, scratch: Path) -> GatheredFiles:
    if source.startswith("hf://"):
        from onnxlab.model.hub import fetch

        path, locate = fetch(source)
        return gather(path, path.name, locate, scratch)
    if not source or re.match(r"\w+://", source):
        hint = "Download the model and give its path, or give hf://OWNER/REPO/FILE."
        raise InputError("unreadable_file", f"{source!r} is not a path on this machine.", hint)
    name, path = source, Path(source).absolute()
    if path.is_dir():
        name, path = choose_model(files_in(path, source), source, "Give the path of one of them.")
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
def open_model(source: str) -> Iterator[Bundle]:
    """Open a file, a folder, an archive or an hf:// address.

    The bundle's files, and those in its `origin`, last as long as the context.
    """
    with tempfile.TemporaryDirectory(prefix="onnxlab-") as temporary:
        with disk_errors_as_refusals():
            scratch = Path(temporary).resolve()
            found = _gather(source, scratch)
            bundle = hash_bundle(_lay_out(found, scratch), found.graph, found.files, found.origin)
        del found  # Its graph may be large.
        yield bundle
