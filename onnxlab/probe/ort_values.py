"""Converts values to and from OrtValues, for models that have a type that numpy lacks.

Only `run_with_ort_values` can return such an output, and it wants every input as an OrtValue.
"""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
import onnxruntime as ort

from .libraries import UnavailableError
from .values import UNREADABLE, RawTensor

_STRING, _BFLOAT16 = 8, 16
"""ONNX's numbers for these element types."""


def _varint(number: int) -> bytes:
    low, rest = number & 127, number >> 7
    return bytes([low | 128]) + _varint(rest) if rest else bytes([low])


def _field(number: int, *values: int | bytes) -> bytes:
    """Encode a protobuf field, once for each value."""
    return b"".join(
        _varint(number << 3) + _varint(value)
        if isinstance(value, int)
        else _varint(number << 3 | 2) + _varint(len(value)) + value
        for value in values
    )


def _tensor(name: bytes, value: Any) -> bytes:
    if value.dtype.kind in "OU":
        element_type, data = _STRING, _field(6, *(text.encode() for text in value.flat))
    else:
        element_type = ort.OrtValue.ortvalue_from_numpy(np.zeros(1, value.dtype)).element_type()
        data = _field(9, value.tobytes())
    return _field(1, *value.shape) + _field(2, element_type) + _field(8, name) + data


def _by_constant_model(value: Any) -> Any:
    """Return an OrtValue of a tensor of strings, or of a list of at least one tensor.

    onnxruntime's Python API has no call for these, so a tiny model outputs the value. The probe has
    no onnx package, so that model is written field by field, with the numbers in onnx.proto.
    """
    tensors = value if isinstance(value, list) else [value]
    names = [b"%d" % number for number in range(len(tensors))]
    operator = b"SequenceConstruct" if isinstance(value, list) else b"Identity"
    node = _field(1, *names) + _field(2, b"out") + _field(4, operator)
    graph = _field(1, node) + _field(2, b"constant") + _field(5, *map(_tensor, names, tensors))
    graph += _field(12, _field(1, b"out"))
    model = _field(1, 8) + _field(7, graph) + _field(8, _field(2, 16))
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    (output,) = session.run_with_ort_values(["out"], {})
    output.owner = session  # The value may lie in the session's memory.
    return output


def as_input(value: Any) -> Any:
    """Return a value as `run` takes it: a RawTensor becomes an OrtValue, and the rest stay."""
    if not isinstance(value, RawTensor):
        return value
    if not hasattr(ort.OrtValue, "ortvalue_from_numpy_with_onnx_type"):
        raise UnavailableError(f"onnxruntime {ort.__version__} takes no type that numpy lacks")
    # onnxruntime wants an array of the logical shape, even where elements are packed.
    elements = int(np.prod(value.shape))
    width = len(value.data) // elements if elements else 2 * (value.element_type == _BFLOAT16)
    holder = np.zeros(value.shape, f"u{max(1, width)}")
    ctypes.memmove(holder.ctypes.data, value.data, len(value.data))
    return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(holder, value.element_type)


def can_be_ort_value(value: Any) -> bool:
    """Return False for a map or an empty sequence, which no OrtValue from Python can hold."""
    if isinstance(value, list):
        return bool(value) and all(map(can_be_ort_value, value))
    return not isinstance(value, dict)


def to_ort_value(value: Any) -> Any:
    if isinstance(value, ort.OrtValue):
        return value
    if isinstance(value, list) or value.dtype.kind in "OU":
        return _by_constant_model(value)
    return ort.OrtValue.ortvalue_from_numpy(value)


def to_raw_tensor(value: Any) -> RawTensor | None:
    """Copy an OrtValue's bytes. An optional output that is absent gives None."""
    if not value.has_value():
        return None
    if not value.is_tensor() or not hasattr(value, "tensor_size_in_bytes"):
        return UNREADABLE
    size = value.tensor_size_in_bytes()
    data = ctypes.string_at(value.data_ptr(), size) if size else b""
    return RawTensor(value.element_type(), tuple(value.shape()), data)
