"""The files in which a model keeps weights outside its graph."""

from collections.abc import Mapping

import onnx

from onnxlab.errors import InputError, listing
from onnxlab.model.graph import all_tensors
from onnxlab.model.paths import inside_path


def needed_files(model: onnx.ModelProto) -> dict[str, int]:
    """Each file's path relative to the graph, with the least size that holds its tensors."""
    needed: dict[str, int] = {}
    for tensor in all_tensors(model):
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            continue
        entries = {entry.key: entry.value for entry in tensor.external_data}
        try:
            path = inside_path(entries.get("location", ""))
            end = int(entries.get("offset") or 0) + int(entries.get("length") or 0)
        except ValueError as error:
            message = f"The weights of {tensor.name!r} cannot be read: {error}."
            hint = "Save the model again with its external data in its own folder."
            raise InputError("bad_external_data", message, hint) from error
        needed[path] = max(end, needed.get(path, 0))
    return needed


def require_files(needed: Mapping[str, int], sizes: Mapping[str, int]) -> None:
    if missing := [path for path in needed if path not in sizes]:
        message = f"The model keeps weights in files that are missing: {listing(missing)}."
        hint = "They belong beside the model, under exactly these names, and are sent with it."
        raise InputError("missing_weights", message, hint)
    for path, least in needed.items():
        if sizes[path] < least:
            message = f"{path} is cut short: it has {sizes[path]} bytes and needs {least}."
            raise InputError("short_weights", message, "Copy or download it again.")
