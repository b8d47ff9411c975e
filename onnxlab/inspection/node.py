"""One node in detail."""

import math
from typing import Any

import onnx
from pydantic import JsonValue

from onnxlab.errors import InputError, NotFoundError, choices_hint, listing
from onnxlab.inspection.analysis import Analysis, node_cost, shape_of, stored_tensors
from onnxlab.inspection.feeds import FEW_ELEMENTS
from onnxlab.inspection.known import UNKNOWN, Known
from onnxlab.inspection.sites import Body, Layout, Site, qualified, text
from onnxlab.inspection.statistics import statistics
from onnxlab.model.graph import byte_count, dtype_name, element_count
from onnxlab.schema.inspection import NodeDetail, Operand, Stored

_MOST_ITEMS = 32


def find_site(layout: Layout, name: str) -> Site:
    """By its label, its position (`#12`), or a name that it shares or gives to an output."""
    sites = layout.sites
    found = [site for site in sites if site.label == name]
    found = found or [s for at, s in enumerate(sites) if name in (f"#{at}", f"{s.op_type}#{at}")]
    found = found or [site for site in sites if name and text(site.node.name) == name]
    found = found or [site for site in sites if name and name in site.outputs]
    if not found:
        # Exporters' names are long, so people type a part of one.
        labels = sorted((site.label for site in sites), key=lambda label: name not in label)
        hint = choices_hint(name, labels, "nodes")
        raise NotFoundError("unknown_node", f"The model has no node {name!r}.", hint)
    if len(found) > 1:
        hint = f"Ask for one of: {listing(f'{s.op_type}#{sites.index(s)}' for s in found[:20])}."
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


def _stored_in_scope(body: Body) -> dict[str, onnx.TensorProto]:
    outer = _stored_in_scope(body.owner.home) if body.owner else {}
    return outer | dict(stored_tensors(body))


def _operand(
    analysis: Analysis, name: str, known: Known, tensor: onnx.TensorProto | None
) -> Operand:
    if tensor is not None and known is UNKNOWN:
        known = Known(tensor.data_type, tuple(tensor.dims))
    dtype = dtype_name(known.dtype) if known.dtype else None
    operand = Operand(
        name=text(name), dtype=dtype if known.items is None else "sequence", shape=shape_of(known)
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
    site = find_site(analysis.layout, name)
    stored = _stored_in_scope(site.home)
    step = next(iter(analysis.steps.get(site, ())), None)

    def operands(names: list[str], known: list[Known] | None) -> list[Operand]:
        pairs = zip(names, known or [UNKNOWN] * len(names), strict=True)
        return [_operand(analysis, name, each, stored.get(name)) for name, each in pairs]

    return NodeDetail(
        **dict(node_cost(analysis, site)),
        inside=_inside(site.home),
        attributes={text(each.name): _attribute(each) for each in site.node.attribute},
        inputs=operands(site.inputs, step.inputs if step else None),
        outputs=operands(site.outputs, step.outputs if step else None),
        counted_at=analysis.counted_at,
    )
