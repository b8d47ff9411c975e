"""The values of the small tensors from which exports compute their shapes."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx

from onnxlab.inspection.known import ABSENT, MALFORMED, MAX_VALUE_ELEMENTS, Known, of_array
from onnxlab.model.ir_graph import Node

Rule = Callable[[list[Any], dict[str, Any], tuple[int, ...]], Any]
"""From the inputs (None if left out), the attributes and the shape of the output."""


def _operand(x: list[Any], index: int, default: Any = None) -> Any:
    """Later opsets moved attributes to inputs: pass the attribute as the default."""
    return x[index] if index < len(x) and x[index] is not None else default


def _slice(x: list[Any], a: dict[str, Any], _: object) -> Any:
    starts, ends = _operand(x, 1, a.get("starts")), _operand(x, 2, a.get("ends"))
    axes = _operand(x, 3, a.get("axes", range(len(starts))))
    steps = _operand(x, 4, [1] * len(starts))
    cuts = [slice(None)] * x[0].ndim
    for axis, *bounds in zip(axes, starts, ends, steps, strict=True):
        cuts[axis] = slice(*map(int, bounds))
    return x[0][tuple(cuts)]


def _divide(left: Any, right: Any) -> Any:
    """Integers round towards zero."""
    return (left - np.fmod(left, right)) // right if left.dtype.kind in "iu" else left / right


def _scatter(x: list[Any], a: dict[str, Any], _: object) -> Any:
    if a.get("reduction", b"none") != b"none":
        raise ValueError("only plain assignment is followed")
    result = x[0].copy()
    result[tuple(np.moveaxis(x[1], -1, 0))] = x[2]
    return result


def _reducing(reduce: Callable[..., Any]) -> Rule:
    def rule(x: list[Any], a: dict[str, Any], _: object) -> Any:
        axes = tuple(_operand(x, 1, a.get("axes", ())))
        return reduce(x[0], axes or (() if a.get("noop_with_empty_axes") else None))

    return rule


def _elementwise(apply: Callable[..., Any]) -> Rule:
    return lambda x, _, __: apply(*x)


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
    "Relu": lambda x: np.maximum(x, 0),
    "Max": lambda *x: functools.reduce(np.maximum, x),
    "Min": lambda *x: functools.reduce(np.minimum, x),
}
_REDUCING: dict[str, Callable[..., Any]] = {
    "ReduceProd": np.prod,
    "ReduceSum": np.sum,
    "ReduceMax": np.max,
    "ReduceMin": np.min,
}
# Every result is given the inferred type and shape, which is all that these do.
_CARRYING = ("Identity", "Cast", "CastLike", "Reshape", "Flatten", "Squeeze", "Unsqueeze")
_RULES: dict[str, Rule] = {
    **{name: _elementwise(apply) for name, apply in _ELEMENTWISE.items()},
    **{name: _reducing(reduce) for name, reduce in _REDUCING.items()},
    **dict.fromkeys(_CARRYING, lambda x, _, __: x[0]),
    "Slice": _slice,
    "ScatterND": _scatter,
    "Mod": lambda x, a, _: (np.fmod if a.get("fmod") else np.mod)(*x),
    "Clip": lambda x, a, _: np.clip(
        x[0], _operand(x, 1, a.get("min")), _operand(x, 2, a.get("max"))
    ),
    "Concat": lambda x, a, _: np.concatenate(x, a.get("axis", 1)),
    "Gather": lambda x, a, _: np.take(x[0], x[1], a.get("axis", 0)),
    "Transpose": lambda x, a, _: np.transpose(x[0], a.get("perm")),
    "Tile": lambda x, _, __: np.tile(x[0], x[1]),
    "Expand": lambda x, _, shape: np.broadcast_to(x[0], shape),
    "Range": lambda x, _, shape: x[0] + x[2] * np.arange(shape[0]),
    "ConstantOfShape": lambda _, a, shape: np.full(
        shape, onnx.numpy_helper.to_array(a["value"]).item() if "value" in a else 0
    ),
}


def _from_values(node: Node, x: list[Any], outputs: list[Known]) -> list[Known]:
    if node.op_type == "NonZero":
        return [of_array(np.array(np.nonzero(x[0]), np.int64))]
    if not all(each.settled and each.size <= MAX_VALUE_ELEMENTS for each in outputs):
        return outputs
    if node.op_type == "Split":
        axis = node.attribute_values().get("axis", 0)
        ends = np.cumsum([each.sizes[axis] for each in outputs])
        return [of_array(part) for part in np.split(x[0], ends[:-1], axis)]
    (output,) = outputs
    with np.errstate(all="ignore"):
        result = np.asarray(_RULES[node.op_type](x, node.attribute_values(), output.sizes))
        result = result.astype(onnx.helper.tensor_dtype_to_np_dtype(output.dtype))
    return [Known(output.dtype, output.shape, result.reshape(output.sizes))]


def fold(node: Node, inputs: Sequence[Known], outputs: list[Known]) -> list[Known]:
    """`outputs`, with their values where the inputs settle them."""
    op_type = node.op_type
    if op_type == "Size" and inputs[0].settled:
        return [of_array(np.int64(inputs[0].size))]
    if op_type == "Shape" and inputs[0].shape is not None:
        bounds = node.attribute_values()
        sizes = inputs[0].shape[bounds.get("start") : bounds.get("end")]
        return outputs if None in sizes else [of_array(np.array(sizes, np.int64))]
    if op_type not in _RULES and op_type not in ("NonZero", "Split"):
        return outputs
    if any(each is not ABSENT and each.value is None for each in inputs):
        return outputs
    try:
        return _from_values(node, [each.value for each in inputs], outputs)
    except MALFORMED:
        return outputs
