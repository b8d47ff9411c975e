"""What is known of a value without running the model: its elements, or at least its shape."""

from collections.abc import Callable

import numpy as np
import onnx

from onnxlab.inputs.dataflow import LINK, Dataflow, Node
from onnxlab.model.graph import element_count

_DEEPEST = 8
_MOST_ELEMENTS = 2**16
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
_LITERALS = ("float", "floats", "int", "ints", "string", "strings")


def _producer(flow: Dataflow, value: str) -> Node | None:
    return next(iter(flow.producers.get(value, ())), None)


def _stored(flow: Dataflow, value: str) -> onnx.TensorProto | None:
    node = _producer(flow, value)
    return node.get("value") if node and node.op == "Constant" else flow.tensors.get(value)


def elements_of(tensor: onnx.TensorProto) -> np.ndarray | None:
    """None for a tensor whose data was left on the disk."""
    if tensor.external_data or element_count(tensor) > _MOST_ELEMENTS:
        return None
    try:
        return onnx.numpy_helper.to_array(tensor).ravel()
    except (ValueError, TypeError):
        return None


def elements(flow: Dataflow, value: str, depth: int = _DEEPEST) -> np.ndarray | None:
    """A small constant's elements in a row. One that is only repeated may be given once."""
    if tensor := _stored(flow, value):
        return elements_of(tensor)
    if not (depth and (node := _producer(flow, value))):
        return None
    if node.op == "Constant":
        literals = [node.get(f"value_{kind}") for kind in _LITERALS]
        return next((np.ravel(each) for each in literals if each is not None), None)
    if node.op == "ConstantOfShape":
        return elements_of(node.get("value")) if node.get("value") else np.zeros(1)
    if node.op in _SAME_ELEMENTS:
        return elements(flow, node.operand(0), depth - 1)
    if node.op != "Concat" and node.op not in _ARITHMETIC:
        return None
    parts = []
    for name in node.inputs:
        if (part := numbers(flow, name, depth - 1)) is None:
            return None
        parts.append(part)
    try:
        return np.concatenate(parts) if node.op == "Concat" else _ARITHMETIC[node.op](*parts)
    except (ValueError, TypeError):
        return None


def numbers(flow: Dataflow, value: str, depth: int = _DEEPEST) -> np.ndarray | None:
    """As `elements`, for a constant that holds at least one number."""
    found = elements(flow, value, depth)
    usable = found is not None and found.size and found.dtype.kind not in "OSUc"
    return found.astype(np.float64) if usable and found is not None else None


def integers(flow: Dataflow, node: Node, position: int, attribute: str) -> list[int] | None:
    """An operand that older opsets have as an attribute, such as the axes of a Squeeze."""
    if attribute in node.attributes:
        return list(node.get(attribute))
    found = elements(flow, node.operand(position))
    return found.tolist() if found is not None and found.dtype.kind == "i" else None


def _is_scanned(link: Node) -> bool:
    """Whether it hands a Scan's body one row at a time."""
    owner = link.inside[0] if link.inside else link
    return owner.op == "Scan" and link.inputs[0] in owner.inputs[-owner.get("num_scan_inputs", 0) :]


def weight_shape(flow: Dataflow, value: str, depth: int = _DEEPEST) -> list[int] | None:
    """The shape of a stored tensor, also behind a cast, a scaling or a transposition."""
    if tensor := _stored(flow, value):
        return list(tensor.dims)
    if not (depth and (node := _producer(flow, value))):
        return None
    if node.op == "Mul" and (factor := numbers(flow, node.operand(1))) is not None:
        return weight_shape(flow, node.operand(0), depth - 1) if factor.size == 1 else None
    if node.op not in _SAME_SHAPE and node.op != "Transpose":
        return None
    shape = weight_shape(flow, node.operand(0), depth - 1)
    if shape and node.op == LINK and _is_scanned(node):
        return shape[1:]
    if shape is None or node.op != "Transpose":
        return shape
    order = node.get("perm") or range(len(shape))[::-1]
    return [shape[axis] for axis in order] if sorted(order) == [*range(len(shape))] else None


def shape_of(flow: Dataflow, value: str) -> list[int]:
    """From the weights, or from the shapes that the exporter noted. An unknown size is 0."""
    shape = weight_shape(flow, value)
    if shape is None and value in flow.types:
        shape = [dim.dim_value for dim in flow.types[value].tensor_type.shape.dim]
    return shape or []


def size_along(flow: Dataflow, value: str, axis: int) -> int | None:
    shape = shape_of(flow, value)
    if -len(shape) <= axis < len(shape) and shape[axis] > 0:
        return shape[axis]
    return None
