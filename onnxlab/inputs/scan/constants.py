"""Works out what is known of a value without running the model: its elements, or its shape.

Exporters often hide a constant behind a Cast, a Reshape or a little arithmetic, so these functions
look back through a few nodes.
"""

from collections.abc import Callable

import numpy as np
import onnx

from onnxlab.inputs.scan.dataflow import LINK, Dataflow, Link
from onnxlab.model.graph import Node, Value
from onnxlab.model.protos import element_count

_DEEPEST = 8
_MAX_ELEMENTS = 2**16
_SAME_ELEMENTS = frozenset(
    {"Cast", "CastLike", "Expand", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"}
)
_SAME_SHAPE = frozenset(
    {LINK, "Cast", "CastLike", "Cos", "DequantizeLinear", "Identity", "QuantizeLinear", "Sin"}
)
_ARITHMETIC: dict[str, Callable[..., np.ndarray]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Neg": np.negative,
}


def elements_of(tensor: onnx.TensorProto) -> np.ndarray | None:
    """Return a tensor's elements in one row. None if it is large, or its data was left on disk."""
    if tensor.external_data or element_count(tensor) > _MAX_ELEMENTS:
        return None
    try:
        return onnx.numpy_helper.to_array(tensor).ravel()
    except (ValueError, TypeError, KeyError):  # KeyError: a type that onnx does not know.
        return None


def elements(flow: Dataflow, value: Value | None, depth: int = _DEEPEST) -> np.ndarray | None:
    """Return a small constant's elements in one row, or None if the value is no such constant.

    An element that is only repeated, as by an Expand, may be given once.
    """
    if value and (tensor := value.stored):
        return elements_of(tensor)
    if not (depth and (node := flow.producer(value))):
        return None
    if node.op_type == "ConstantOfShape":
        return elements_of(node.attribute("value")) if node.attribute("value") else np.zeros(1)
    if node.op_type in _SAME_ELEMENTS:
        return elements(flow, node.input(0), depth - 1)
    if node.op_type != "Concat" and node.op_type not in _ARITHMETIC:
        return None
    parts = []
    for operand in node.inputs:
        if (part := numbers(flow, operand, depth - 1)) is None:
            return None
        parts.append(part)
    try:
        return (
            np.concatenate(parts) if node.op_type == "Concat" else _ARITHMETIC[node.op_type](*parts)
        )
    except (ValueError, TypeError):
        return None


def numbers(flow: Dataflow, value: Value | None, depth: int = _DEEPEST) -> np.ndarray | None:
    """Return `elements` as float64, or None unless the constant holds at least one number."""
    found = elements(flow, value, depth)
    usable = found is not None and found.size and found.dtype.kind not in "OSUc"
    return found.astype(np.float64) if usable and found is not None else None


def integers(flow: Dataflow, node: Node, position: int, attribute: str = "") -> list[int] | None:
    """Return a constant operand that holds integers, such as the axes of a Squeeze.

    `attribute` is the name under which older opsets have that operand as an attribute.
    """
    if attribute and (listed := node.attribute(attribute)) is not None:
        return list(listed)
    found = elements(flow, node.input(position))
    return found.tolist() if found is not None and found.dtype.kind == "i" else None


def weight_shape(flow: Dataflow, value: Value | None, depth: int = _DEEPEST) -> list[int] | None:
    """Return the shape of a stored tensor, also behind a cast, a scaling or a transposition."""
    if value and (tensor := value.stored):
        return list(tensor.dims)
    if not (depth and (node := flow.producer(value))):
        return None
    if node.op_type == "Mul" and (factor := numbers(flow, node.input(1))) is not None:
        return weight_shape(flow, node.input(0), depth - 1) if factor.size == 1 else None
    if node.op_type not in _SAME_SHAPE and node.op_type != "Transpose":
        return None
    shape = weight_shape(flow, node.input(0), depth - 1)
    if shape and isinstance(node, Link) and node.one_row:
        return shape[1:]
    if shape is None or node.op_type != "Transpose":
        return shape
    order = node.attribute("perm") or range(len(shape))[::-1]
    return [shape[axis] for axis in order] if sorted(order) == [*range(len(shape))] else None


def shape_of(flow: Dataflow, value: Value | None) -> list[int]:
    """Return a value's shape, from the weights or the exporter's notes. An unknown size is 0."""
    shape = weight_shape(flow, value)
    return flow.noted_shape(value) if shape is None else shape


def size_along(flow: Dataflow, value: Value | None, axis: int) -> int | None:
    """Return the size of one axis of a value, or None if it is not known."""
    shape = shape_of(flow, value)
    if -len(shape) <= axis < len(shape) and shape[axis] > 0:
        return shape[axis]
    return None
