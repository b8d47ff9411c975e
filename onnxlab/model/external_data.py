"""Finds and checks the files in which a model keeps weights or engines outside its graph."""

from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import onnx

from onnxlab.errors import InputError, TooLargeError, listing
from onnxlab.model import other_formats
from onnxlab.model.compiled import engine_paths
from onnxlab.model.protos import all_tensors, byte_count
from onnxlab.model.recognition import PROTOBUF_LIMIT_BYTES
from onnxlab.schema.model_paths import MAX_FILES, inside_path

_SAVE_AGAIN = "Save the model again with its external data in its own folder."


class Extent(NamedTuple):
    """Where an external tensor's data lies."""

    path: str
    offset: int
    length: int


def external_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    return (t for t in all_tensors(model) if t.data_location == onnx.TensorProto.EXTERNAL)


def is_large(model: onnx.ModelProto) -> bool:
    """Return whether a model is so large that it should be saved with external data."""
    return sum(len(t.raw_data) for t in all_tensors(model)) > PROTOBUF_LIMIT_BYTES / 2


def extent(tensor: onnx.TensorProto) -> Extent:
    """Return where an external tensor's data lies.

    Raises a ValueError whose text can follow "The weights cannot be read:".
    """
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    if not isinstance(location, str):
        raise ValueError("the name of their file is not UTF-8")
    offset, length = (int(entries.get(key) or 0) for key in ("offset", "length"))
    if min(offset, length) < 0:
        raise ValueError("their offset or length is negative")
    return Extent(inside_path(location), offset, max(length, byte_count(tensor)))


def needed_files(model: onnx.ModelProto) -> dict[str, int]:
    """Return each external file's relative path, with the least size that holds its tensors."""
    needed: dict[str, int] = {}
    for tensor in external_tensors(model):
        try:
            path, offset, length = extent(tensor)
        except ValueError as error:
            message = f"The weights of {tensor.name!r} cannot be read: {error}."
            raise InputError("bad_external_data", message, _SAVE_AGAIN) from error
        needed[path] = max(offset + length, needed.get(path, 0))
    for typed in engine_paths(model):
        try:
            needed.setdefault(inside_path(typed), 1)
        except ValueError as error:
            message = f"The engine of an EPContext node cannot be read: {error}."
            hint = "Keep it in the model's folder, or compile with ep.context_embed_mode=1."
            raise InputError("bad_external_data", message, hint) from error
    if len(needed) >= MAX_FILES:
        message = f"The model has {len(needed) + 1:,} files, and the limit is {MAX_FILES:,}."
        raise TooLargeError("too_many_files", message, "Save it with all_tensors_to_one_file=True.")
    if both := needed.keys() & {str(up) for path in needed for up in PurePosixPath(path).parents}:
        message = f"The model takes {listing(sorted(both))} for both a file and a folder."
        raise InputError("bad_external_data", message, _SAVE_AGAIN)
    return needed


def normalize_locations(model: onnx.ModelProto) -> bool:
    """Respell the paths that only Windows can open, and return whether there were any."""
    entries = [entry for tensor in external_tensors(model) for entry in tensor.external_data]
    odd = [entry for entry in entries if entry.key == "location" and "\\" in entry.value]
    for entry in odd:
        entry.value = inside_path(entry.value)
    return bool(odd)


def require_files(needed: Mapping[str, int], files: Mapping[str, Path]) -> None:
    """Raise an InputError if a needed file is missing, too short or a placeholder."""
    if missing := [path for path in needed if path not in files]:
        message = f"The model keeps weights in files that are missing: {listing(missing)}."
        hint = "They belong beside the model, under exactly these names, and are sent with it."
        raise InputError("missing_weights", message, hint)
    for path, least in needed.items():
        if other := other_formats.placeholder(other_formats.read_head(files[path])):
            raise other.refusal(f"The weights file {path}")
        if (size := files[path].stat().st_size) < least:
            message = f"The weights file {path} is cut short: it has {size:,} bytes"
            message += f" and the model needs {least:,}."
            raise InputError("short_weights", message, other_formats.DOWNLOAD_AGAIN)
