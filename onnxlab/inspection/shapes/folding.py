"""Computes the values of the small tensors from which exported models work out their shapes."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx

from onnxlab.inspection.shapes.tensor_info import (
    ABSENT,
    MALFORMED,
    MAX_VALUE_ELEMENTS,
    TensorInfo,
    info_of_array,
)
from onnxlab.model.graph import Node

ValueRule = Callable[[list[Any], dict[str, Any], tuple[int, ...]], Any]
"""Gives a node's value from those of its inputs (None if left out), its attributes and the shape of
its output."""


def _operand(arrays: list[Any], index: int, default: Any = None) -> Any:
    """Return an optional input. If older opsets had it as an attribute, that is the default."""
    return arrays[index] if index < len(arrays) and arrays[index] is not None else default


def _slice(arrays: list[Any], attrs: dict[str, Any], _: object) -> Any:
    starts, ends = _operand(arrays, 1, attrs.get("starts")), _operand(arrays, 2, attrs.get("ends"))
    axes = _operand(arrays, 3, attrs.get("axes", range(len(starts))))
    steps = _operand(arrays, 4, [1] * len(starts))
    cuts = [slice(None)] * arrays[0].ndim
    for axis, *bounds in zip(axes, starts, ends, steps, strict=True):
        cuts[axis] = slice(*map(int, bounds))
    return arrays[0][tuple(cuts)]


def _divide(left: Any, right: Any) -> Any:
    """Divide as ONNX does: integers round towards zero."""
    return (left - np.fmod(left, right)) // right if left.dtype.kind in "iu" else left / right


def _scatter(arrays: list[Any], attrs: dict[str, Any], _: object) -> Any:
    if attrs.get("reduction", b"none") != b"none":
        raise ValueError("only plain assignment is followed")
    result = arrays[0].copy()
    result[tuple(np.moveaxis(arrays[1], -1, 0))] = arrays[2]
    return result


def _reducing(reduce: Callable[..., Any]) -> ValueRule:
    def rule(arrays: list[Any], attrs: dict[str, Any], _: object) -> Any:
        axes = tuple(_operand(arrays, 1, attrs.get("axes", ())))
        return reduce(arrays[0], axes or (() if attrs.get("noop_with_empty_axes") else None))

    return rule


def _elementwise(apply: Callable[..., Any]) -> ValueRule:
    return lambda arrays, _, __: apply(*arrays)


_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": _divide,
    "Pow": np.power,
    "Neg": np.negative,
    "Abs": np.abs,
    "Sign": np.sign,
    "Sqrt": np.sqrt,
    "Where": np.where,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Round": np.round,
    "Reciprocal": np.reciprocal,
    "Equal": np.equal,
    "Less": np.less,
    "Greater": np.greater,
    "Not": np.logical_not,
    "LessOrEqual": np.less_equal,
    "GreaterOrEqual": np.greater_equal,
    "And": np.logical_and,
    "Or": np.logical_or,
    "Xor": np.logical_xor,
    "Relu": lambda array: np.maximum(array, 0),
    "Max": lambda *arrays: functools.reduce(np.maximum, arrays),
    "Min": lambda *arrays: functools.reduce(np.minimum, arrays),
}
_REDUCING: dict[str, Callable[..., Any]] = {
    "ReduceProd": np.prod,
    "ReduceSum": np.sum,
    "ReduceMax": np.max,
    "ReduceMin": np.min,
}
# Every result is given the inferred type and shape, which is all that these do.
_VALUE_KEEPING = ("Identity", "Cast", "CastLike", "Reshape", "Flatten", "Squeeze", "Unsqueeze")
_RULES: dict[str, ValueRule] = {
    **{name: _elementwise(apply) for name, apply in _ELEMENTWISE.items()},
    **{name: _reducing(reduce) for name, reduce in _REDUCING.items()},
    **dict.fromkeys(_VALUE_KEEPING, lambda arrays, _, __: arrays[0]),
    "Slice": _slice,
    "ScatterND": _scatter,
    "Mod": lambda arrays, attrs, _: (np.fmod if attrs.get("fmod") else np.mod)(*arrays),
    "Clip": lambda arrays, attrs, _: np.clip(
        arrays[0], _operand(arrays, 1, attrs.get("min")), _operand(arrays, 2, attrs.get("max"))
    ),
    "Concat": lambda arrays, attrs, _: np.concatenate(arrays, attrs.get("axis", 1)),
    "Gather": lambda arrays, attrs, _: np.take(arrays[0], arrays[1], attrs.get("axis", 0)),
    "Transpose": lambda arrays, attrs, _: np.transpose(arrays[0], attrs.get("perm")),
    "Tile": lambda arrays, _, __: np.tile(arrays[0], arrays[1]),
    "Expand": lambda arrays, _, shape: np.broadcast_to(arrays[0], shape),
    "Range": lambda arrays, _, shape: arrays[0] + arrays[2] * np.arange(shape[0]),
    "ConstantOfShape": lambda _, attrs, shape: np.full(
        shape, onnx.numpy_helper.to_array(attrs["value"]).item() if "value" in attrs else 0
    ),
}


def _from_values(node: Node, arrays: list[Any], outputs: list[TensorInfo]) -> list[TensorInfo]:
    if node.op_type == "NonZero":
        return [info_of_array(np.array(np.nonzero(arrays[0]), np.int64))]
    if not all(each.is_shape_known and each.size <= MAX_VALUE_ELEMENTS for each in outputs):
        return outputs
    if node.op_type == "Split":
        axis = node.attribute_values().get("axis", 0)
        ends = np.cumsum([each.sizes[axis] for each in outputs])
        return [info_of_array(part) for part in np.split(arrays[0], ends[:-1], axis)]
    (output,) = outputs
    with np.errstate(all="ignore"):
        result = np.asarray(_RULES[node.op_type](arrays, node.attribute_values(), output.sizes))
        result = result.astype(onnx.helper.tensor_dtype_to_np_dtype(output.dtype))
    return [TensorInfo(output.dtype, output.shape, result.reshape(output.sizes))]


def fold_values(
    node: Node, inputs: Sequence[TensorInfo], outputs: list[TensorInfo]
) -> list[TensorInfo]:
    """Return `outputs`, with their values if those follow from what is known of the inputs."""
    op_type = node.op_type
    if op_type == "Size" and inputs[0].is_shape_known:
        return [info_of_array(np.int64(inputs[0].size))]
    if op_type == "Shape" and inputs[0].shape is not None:
        bounds = node.attribute_values()
        sizes = inputs[0].shape[bounds.get("start") : bounds.get("end")]
        return outputs if None in sizes else [info_of_array(np.array(sizes, np.int64))]
    if op_type not in _RULES and op_type not in ("NonZero", "Split"):
        return outputs
    if any(each is not ABSENT and each.value is None for each in inputs):
        return outputs
    try:
        return _from_values(node, [each.value for each in inputs], outputs)
    except MALFORMED:
        return outputs
