"""Makes OrtValues of strings and sequences, for which onnxruntime's Python API has no call.

They are needed where an output has a type that numpy lacks, since only `run_with_ort_values` can
return one. A tiny model whose output is the value does it. The probe has no onnx package, so that
model is written field by field, with the numbers that onnx.proto gives them.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import onnxruntime as ort

_STRING = 8


def _varint(number: int) -> bytes:
    low, rest = number & 127, number >> 7
    return bytes([low | 128]) + _varint(rest) if rest else bytes([low])


def _field(number: int, *values: int | bytes) -> bytes:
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


def carry(value: Any) -> Any:
    """`value` is a tensor, or a list of at least one."""
    tensors = value if isinstance(value, list) else [value]
    names = [b"%d" % number for number in range(len(tensors))]
    operator = b"SequenceConstruct" if isinstance(value, list) else b"Identity"
    node = _field(1, *names) + _field(2, b"out") + _field(4, operator)
    graph = _field(1, node) + _field(2, b"carrier") + _field(5, *map(_tensor, names, tensors))
    graph += _field(12, _field(1, b"out"))
    model = _field(1, 8) + _field(7, graph) + _field(8, _field(2, 16))
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    (carried,) = session.run_with_ort_values(["out"], {})
    carried.owner = session  # The value may lie in the session's memory.
    return carried
