"""One node in detail."""

import math
from collections.abc import Sequence
from typing import Any

import onnx
from pydantic import JsonValue

from onnxlab.errors import InputError, NotFoundError, choices_hint, listing
from onnxlab.inspection.analysis import Analysis, node_cost, shape_of, stored_tensor
from onnxlab.inspection.feeds import FEW_ELEMENTS
from onnxlab.inspection.known import UNKNOWN, Known
from onnxlab.inspection.statistics import statistics
from onnxlab.model.graph import (
    byte_count,
    dtype_name,
    element_count,
    text,
)
from onnxlab.model.ir_graph import Body, Graph, Node, Value
from onnxlab.model.operators import qualified
from onnxlab.schema.inspection import NodeDetail, Operand, Stored

_MOST_ITEMS = 32


def find_node(graph: Graph, name: str) -> Node:
    """By its label, its position (`#12`), or a name that it shares or gives to an output."""
    nodes = graph.nodes
    found = [node for node in nodes if node.label == name]
    found = found or [s for s in nodes if name in (f"#{s.position}", f"{s.op_type}#{s.position}")]
    found = found or [node for node in nodes if name and node.name == name]
    found = found or [node for node in nodes if name in (v.name for v in node.present_outputs())]
    if not found:
        # Exporters' names are long, so people type a part of one.
        labels = sorted((node.label for node in nodes), key=lambda label: name not in label)
        hint = choices_hint(name, labels, "nodes")
        raise NotFoundError("unknown_node", f"The model has no node {name!r}.", hint)
    if len(found) > 1:
        hint = f"Ask for one of: {listing(f'{s.op_type}#{s.position}' for s in found[:20])}."
        raise InputError("ambiguous_node", f"{len(found)} nodes go by the name {name!r}.", hint)
    return found[0]


def _plain(value: Any) -> JsonValue:
    """JSON has no infinity, and a forest's attributes have millions of items."""
    match value:
        case bool() | int():
            return value
        case float():
            return float(f"{value:.7g}") if math.isfinite(value) else str(value)
        case bytes():
            return text(value)
        case list():
            more = [f"and {len(value) - _MOST_ITEMS:,} more"] if len(value) > _MOST_ITEMS else []
            return [*map(_plain, value[:_MOST_ITEMS]), *more]
        case onnx.TensorProto():
            return f"{dtype_name(value.data_type)} tensor {list(value.dims)}"
        case onnx.GraphProto():
            return f"graph of {len(value.node):,} nodes"
    return type(value).__name__


def _attribute(attribute: onnx.AttributeProto) -> JsonValue:
    if attribute.ref_attr_name:
        return f"the call's {text(attribute.ref_attr_name)}"
    return _plain(onnx.helper.get_attribute_value(attribute))


def _operand(analysis: Analysis, value: Value | None, known: Known) -> Operand:
    name, tensor = (value.name, stored_tensor(value)) if value else ("", None)
    if tensor is not None and known is UNKNOWN:
        known = Known(tensor.data_type, tuple(tensor.dims))
    dtype = dtype_name(known.dtype) if known.dtype else None
    operand = Operand(
        name=name, dtype=dtype if known.items is None else "sequence", shape=shape_of(known)
    )
    if known.value is not None and known.value.size <= FEW_ELEMENTS:
        operand.value = _plain(known.value.tolist())
    if tensor is not None:
        operand.stored = Stored(parameters=element_count(tensor), bytes=byte_count(tensor))
        if analysis.weights.readable(tensor) and "complex" not in dtype_name(tensor.data_type):
            operand.statistics = statistics(analysis.weights.pieces(tensor))
    return operand


def _inside(body: Body) -> str | None:
    if isinstance(body.proto, onnx.FunctionProto):
        return qualified(text(body.proto.domain), text(body.proto.name))
    return body.owner.label if body.owner else None


def describe_node(analysis: Analysis, name: str) -> NodeDetail:
    node = find_node(analysis.graph, name)
    step = next(iter(analysis.steps.get(node, ())), None)

    def operands(values: Sequence[Value | None], known: list[Known] | None) -> list[Operand]:
        pairs = zip(values, known or [UNKNOWN] * len(values), strict=True)
        return [_operand(analysis, value, each) for value, each in pairs]

    return NodeDetail(
        **dict(node_cost(analysis, node)),
        inside=_inside(node.graph),
        attributes={text(each.name): _attribute(each) for each in node.proto.attribute},
        inputs=operands(node.inputs, step.inputs if step else None),
        outputs=operands(node.outputs, step.outputs if step else None),
        counted_at=analysis.counted_at,
    )
