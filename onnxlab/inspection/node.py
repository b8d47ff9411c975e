"""Describes one node in detail: its attributes, its inputs and outputs, and its cost."""

import math
from collections.abc import Sequence
from typing import Any

import onnx
from pydantic import JsonValue

from onnxlab.errors import InputError, NotFoundError, choices_hint, listing
from onnxlab.inspection.analysis import Analysis, node_cost, shape_of, stored_tensor
from onnxlab.inspection.input_choice import FEW_ELEMENTS
from onnxlab.inspection.shapes.tensor_info import UNKNOWN, TensorInfo
from onnxlab.inspection.weights import tensor_statistics
from onnxlab.model.graph import Body, Graph, Node, Value
from onnxlab.model.operators import qualified
from onnxlab.model.protos import byte_count, dtype_name, element_count, text
from onnxlab.schema.inspection import NodeDetail, Operand, Stored

_MAX_ITEMS = 32


def find_node(graph: Graph, name: str) -> Node:
    """Return the node with this label, or else with this position (`#12`), name or output."""
    nodes = graph.nodes
    found = [node for node in nodes if node.label == name]
    found = found or [n for n in nodes if name in (f"#{n.position}", f"{n.op_type}#{n.position}")]
    found = found or [node for node in nodes if name and node.name == name]
    found = found or [node for node in nodes if name in (v.name for v in node.present_outputs())]
    if not found:
        # Exporters' names are long, so people type a part of one.
        labels = sorted((node.label for node in nodes), key=lambda label: name not in label)
        hint = choices_hint(name, labels, "nodes")
        raise NotFoundError("unknown_node", f"The model has no node {name!r}.", hint)
    if len(found) > 1:
        hint = f"Ask for one of: {listing(f'{n.op_type}#{n.position}' for n in found[:20])}."
        raise InputError("ambiguous_node", f"{len(found)} nodes go by the name {name!r}.", hint)
    return found[0]


def _as_json(value: Any) -> JsonValue:
    """Return a value as JSON can hold it.

    Infinities become text, and long lists are cut, since a forest's have millions of items.
    """
    match value:
        case bool() | int():
            return value
        case float():
            return float(f"{value:.7g}") if math.isfinite(value) else str(value)
        case bytes():
            return text(value)
        case list():
            more = [f"and {len(value) - _MAX_ITEMS:,} more"] if len(value) > _MAX_ITEMS else []
            return [*map(_as_json, value[:_MAX_ITEMS]), *more]
        case onnx.TensorProto():
            return f"{dtype_name(value.data_type)} tensor {list(value.dims)}"
        case onnx.GraphProto():
            return f"graph of {len(value.node):,} nodes"
    return type(value).__name__


def _attribute(attribute: onnx.AttributeProto) -> JsonValue:
    if attribute.ref_attr_name:
        return f"the call's {text(attribute.ref_attr_name)}"
    return _as_json(onnx.helper.get_attribute_value(attribute))


def _operand(analysis: Analysis, value: Value | None, info: TensorInfo) -> Operand:
    name, tensor = (value.name, stored_tensor(value)) if value else ("", None)
    if tensor is not None and info is UNKNOWN:
        info = TensorInfo(tensor.data_type, tuple(tensor.dims))
    dtype = dtype_name(info.dtype) if info.dtype else None
    operand = Operand(
        name=name, dtype=dtype if info.items is None else "sequence", shape=shape_of(info)
    )
    if info.value is not None and info.value.size <= FEW_ELEMENTS:
        operand.value = _as_json(info.value.tolist())
    if tensor is not None:
        operand.stored = Stored(parameters=element_count(tensor), bytes=byte_count(tensor))
        if analysis.weights.is_readable(tensor) and "complex" not in dtype_name(tensor.data_type):
            operand.statistics = tensor_statistics(analysis.weights.pieces(tensor))
    return operand


def _inside(body: Body) -> str | None:
    """Return the name of the function or the label of the node that holds a body."""
    if isinstance(body.proto, onnx.FunctionProto):
        return qualified(text(body.proto.domain), text(body.proto.name))
    return body.owner.label if body.owner else None


def describe_node(analysis: Analysis, name: str) -> NodeDetail:
    """Describe the node that `find_node` finds, with statistics of its weights."""
    node = find_node(analysis.graph, name)
    visit = next(iter(analysis.visits.get(node, ())), None)

    def operands(values: Sequence[Value | None], info: list[TensorInfo] | None) -> list[Operand]:
        pairs = zip(values, info or [UNKNOWN] * len(values), strict=True)
        return [_operand(analysis, value, each) for value, each in pairs]

    return NodeDetail(
        **dict(node_cost(analysis, node)),
        inside=_inside(node.graph),
        attributes={text(each.name): _attribute(each) for each in node.proto.attribute},
        inputs=operands(node.inputs, visit.inputs if visit else None),
        outputs=operands(node.outputs, visit.outputs if visit else None),
        counted_at=analysis.counted_at,
    )
