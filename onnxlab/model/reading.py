"""Parses a model's file in any of its formats, or says what the file is instead."""

import re
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from onnxlab.errors import InputError, TooLargeError
from onnxlab.model import other_formats
from onnxlab.model.flatbuffer import DamagedError
from onnxlab.model.ort_format import read_ort_format
from onnxlab.model.skeleton import PROTOBUF_LIMIT_BYTES, read_skeleton
from onnxlab.model.text_formats import read_text_model, text_format_of
from onnxlab.probe.ort_format import ORT_START, is_ort_format

# The IR version, then the key of one of the fields that may follow it.
_BINARY_START = re.compile(rb"\x08[\x02-\x7f][\x12\x1a\x22\x28\x32\x3a\x42]")
_WHAT_IS_TAKEN = "Give an .onnx or .ort file, a model in a text format, a folder, or a zip or tar."


def starts_like_a_model(head: bytes) -> bool:
    is_text = text_format_of(head) and re.search(rb"ir_version|irVersion", head)
    return bool(is_text or ORT_START.match(head) or _BINARY_START.match(head))


def _cut_short(name: str, path: Path) -> InputError:
    message = f"{name} is truncated or damaged: its {path.stat().st_size:,} bytes"
    hint = f"{other_formats.DOWNLOAD_AGAIN} Compare its size with the original's."
    return InputError("damaged_model", f"{message} are not a whole model.", hint)


def _diagnose(path: Path, name: str, head: bytes) -> InputError:
    """Return the error for a file that did not parse as a model."""
    if other := other_formats.other_protobuf(head):
        return other.refusal(name)
    if not starts_like_a_model(head):
        start = repr(head[:24])[1:]
        message = f"{name} is not an ONNX model, or is damaged: it starts with {start}."
        return InputError("not_a_model", message, _WHAT_IS_TAKEN)
    if path.stat().st_size > PROTOBUF_LIMIT_BYTES:
        message = f"{name} is over 2 GB, which is more than one ONNX file can hold."
        hint = "Save it with onnx.save(model, path, save_as_external_data=True)."
        return TooLargeError("graph_too_large", message, hint)
    return _cut_short(name, path)


def _read_binary(path: Path, name: str, head: bytes) -> onnx.ModelProto:
    try:
        model = read_ort_format(path) if is_ort_format(path) else read_skeleton(path)
    except (DecodeError, DamagedError) as error:
        raise _diagnose(path, name, head) from error
    if not (model.graph.node or model.graph.output):
        raise _diagnose(path, name, head)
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
