"""Parses a model's file in any of its formats, or says what the file is instead."""

from pathlib import Path

import onnx

from onnxlab.errors import InputError
from onnxlab.model import other_formats
from onnxlab.model.external_data import needed_files, normalize_locations, require_files
from onnxlab.model.ort_format import read_ort_format
from onnxlab.model.outline import Locate, Outline
from onnxlab.model.protos import declared_outputs, signature
from onnxlab.model.recognition import DamagedError, diagnose, text_format_of
from onnxlab.model.skeleton import read_skeleton
from onnxlab.model.text_formats import read_text_model
from onnxlab.probe.ort_format import is_ort_format


def _read_binary(path: Path, name: str, head: bytes) -> onnx.ModelProto:
    try:
        model = read_ort_format(path) if is_ort_format(path) else read_skeleton(path)
    except DamagedError as error:
        raise diagnose(path, name, head) from error
    if not (model.graph.node or model.graph.output):
        raise diagnose(path, name, head)
    return model


def read_proto(path: Path, name: str | None = None) -> onnx.ModelProto:
    """Parse a model for reading. Large tensors may come without their data; small ones have theirs.

    `name` is what an error calls the file.
    """
    name, head = name or path.name, other_formats.read_head(path)
    if other := other_formats.by_magic(head):
        raise other.refusal(name)
    form = text_format_of(head)
    model = read_text_model(path, form, name) if form else _read_binary(path, name, head)
    if not model.graph.output:
        message = f"{name} has no graph with outputs, so there is nothing to run."
        raise InputError("not_a_model", message, "Export the model again.")
    # The opsets follow the graph, so a file that was cut between the two still parses.
    if not model.opset_import:
        message = f"{name} names no opset: it is truncated, or was written without opset_import."
        raise InputError("damaged_model", message, "Download or export it again.")
    dims = (dim for value in model.graph.input for dim in value.type.tensor_type.shape.dim)
    names = [*(value.name for value in model.graph.input), *(dim.dim_param for dim in dims)]
    if not all(isinstance(each, str) for each in names):  # protobuf hands such a name on as bytes.
        message = f"{name} is damaged: the name of an input or an axis is not UTF-8."
        raise InputError("damaged_model", message, "Download or export it again.")
    return model


def checked_outline(path: Path, name: str, locate: Locate, scratch: Path) -> Outline:
    """Parse a model, check its external data, and make it binary and portable if it is not."""
    model = read_proto(path, name)
    needed = needed_files(model)
    require_files(needed, weights := locate(needed))
    is_text, respelled = text_format_of(other_formats.read_head(path)), normalize_locations(model)
    if respelled and not is_text:
        # The model was read without its large tensors, so it cannot be saved.
        model = onnx.load_model_from_string(path.read_bytes())
        normalize_locations(model)
    if respelled or is_text:
        path = scratch / "converted"
        path.write_bytes(model.SerializeToString())
    return Outline(path, weights, signature(model), declared_outputs(model))
