"""Reads a model's graph from its file."""

from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from onnxlab.errors import InputError
from onnxlab.model.skeleton import read_skeleton


def is_ort_format(path: Path) -> bool:
    """Whether the file is in onnxruntime's own format, whatever its name."""
    with path.open("rb") as file:
        return file.read(8)[4:] == b"ORTM"


def load_graph(path: Path) -> onnx.ModelProto:
    """Large tensors may come without their data; small ones that are in the file have theirs."""
    hint = "Export or download the model again."
    try:
        model = read_skeleton(path)
    except DecodeError as error:
        message = "The file is not an ONNX model, or is damaged or cut short."
        raise InputError("not_a_model", message, hint) from error
    if not model.graph.output:
        raise InputError("not_a_model", "The file is empty or holds no ONNX graph.", hint)
    return model
