"""What the operators that an input reaches need of its values."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import onnx

from onnxlab.inputs.constants import (
    elements,
    elements_of,
    numbers,
    shape_of,
    size_along,
    weight_shape,
)
from onnxlab.inputs.dataflow import Dataflow, Node
from onnxlab.inputs.operands import MEANINGS, SETTINGS, TABLES, VOCABULARIES, Meaning
from onnxlab.inputs.value_trace import Arrival, Route, trace_values
from onnxlab.schema.input_plan import Item
from onnxlab.schema.signature import Declared

Kind = (
    Meaning
    | Literal[
        "index",  # Items: the size of what is indexed, where the graph tells it.
        "clipped",  # Items: the lowest and the highest value that pass.
        "setting",
        "vocabulary",
        "numeral",
        "flag",
        "coordinates",  # Items: the shape of the grid that each row points into.
        "slots",  # Each may be written only once.
        "compared",  # Items: the constants that it is tested for.
        "sought",  # Items: a token whose place is looked up.
        "unmasking",  # Items: the value that hides nothing.
        "threshold",
        "factor",
        "file",  # The bytes of an encoded image, sound or the like.
        "offsets",  # Where runs of another input start. Items: whether the last is an end.
        "summed",  # A running total is taken of them, as of durations.
    ]
)
_ORDERINGS = frozenset({"Greater", "GreaterOrEqual", "Less", "LessOrEqual"})
_SPREADING = frozenset({"Cast", "Expand", "Identity", "Reshape", "Slice", "Tile", "Unsqueeze"})
_FINDING = frozenset({"ArgMax", "Compress", "NonZero"})
_MASKING_SIZE = 1000
"""A factor this large turns a mask into scores that a Softmax ignores."""


@dataclass(frozen=True)
class Need:
    kind: Kind
    node: Node
    route: Route
    items: tuple[Item, ...] = ()


def indexed_axis(node: Node) -> int:
    if node.op.endswith("Loss"):
        return 1
    default = -1 if node.op == "ArrayFeatureExtractor" else 0
    return int(node.get("axis", node.get("gather_axis", default)))


def _items(found: np.ndarray | list[bytes | float] | None) -> tuple[Item, ...]:
    listed = found.tolist() if isinstance(found, np.ndarray) else found or []
    texts = (each.decode(errors="replace") if isinstance(each, bytes) else each for each in listed)
    return tuple(each for each in texts if isinstance(each, str) or np.isfinite(each))


def _vocabulary(node: Node, *, text: bool) -> tuple[Item, ...]:
    for name in VOCABULARIES:
        listed = node.get(name)
        items = _items(elements_of(listed) if isinstance(listed, onnx.TensorProto) else listed)
        if items and isinstance(items[0], str) == text:
            return items
    return ()


def _counts_up(flow: Dataflow, value: str) -> bool:
    """Whether it holds 0, 1, 2, ..., with which a length is compared to make a mask."""
    while (nodes := flow.producers.get(value)) and nodes[0].op in _SPREADING:
        value = nodes[0].operand(0)
    if nodes and nodes[0].op in ("Range", "CumSum"):
        return True
    steps = numbers(flow, value)
    return steps is not None and steps.size > 2 and bool((np.diff(steps) == 1).all())


def _leads_to(flow: Dataflow, value: str, ops: frozenset[str]) -> bool:
    return any(
        node.op in ops or (node.op in _SPREADING and _leads_to(flow, node.outputs[0], ops))
        for node, _ in flow.uses.get(value, ())
    )


def _by_position(
    flow: Dataflow, node: Node, position: int
) -> Iterator[tuple[Kind, tuple[Item, ...]]]:
    operand = node.op, position
    table = TABLES.get(operand)
    if node.op == "RotaryEmbedding" and position == (1 if node.domain else 3):
        table = 2
        yield "positions", ()
    if node.op == "Attention" and position == 6:
        yield "past" if node.domain else "length", ()
    if operand == ("ScatterND", 1) and node.get("reduction", b"none") == b"none":
        yield "slots", ()
    if operand == ("CumSum", 0):
        yield "summed", ()
    if operand in (("GatherND", 1), ("ScatterND", 1)) and not node.get("batch_dims"):
        yield "coordinates", tuple(shape_of(flow, node.operand(0)))
    if table is not None:
        rows = size_along(flow, node.operand(table), indexed_axis(node))
        yield "index", (rows,) if rows else ()
    if operand in SETTINGS:
        yield "setting", (SETTINGS[operand].what, *SETTINGS[operand].usual)
    if operand in MEANINGS:
        yield MEANINGS[operand], ()
    if operand == ("Resize", 1) and len(node.inputs) == 2:  # As opset 10 has it.
        yield "scales", ()


def _by_constants(
    flow: Dataflow, node: Node, position: int
) -> Iterator[tuple[Kind, tuple[Item, ...]]]:
    if node.op not in _ORDERINGS | {"Clip", "Equal", "Mod", "Mul", "OneHot", "Pow"}:
        return  # Reading an embedding table's elements would be slow, and tell nothing.
    other = node.operand(1 - position) if position < 2 else ""
    constant = _items(numbers(flow, other))
    match node.op, position:
        case ("OneHot" | "Mod", 0) if constant:
            yield "index", constant[:1]
        case "Clip", 0:
            high = _items(numbers(flow, node.operand(2))) or _items([node.get("max", np.inf)])
            low = constant or _items([node.get("min", 0)])
            if low and high:
                yield "clipped", (low[0], high[0])
        case "Pow", 0 if constant and (float(constant[0]) % 1 or float(constant[0]) < 0):
            yield "positive", ()
        case "Equal", _ if tested := _items(elements(flow, other)):
            yield "compared", tested
            if len(tested) == 1 and _leads_to(flow, node.outputs[0], _FINDING):
                yield "sought", tested
        case op, _ if op in _ORDERINGS:
            yield ("length", ()) if _counts_up(flow, other) else ("threshold", constant[:1])
        case "Mul", _ if not constant:
            yield "factor", ()


def _biases_scores(flow: Dataflow, add: Node, position: int) -> bool:
    other = add.operand(1 - position)
    computed = other in flow.producers and weight_shape(flow, other) is None
    return computed and _leads_to(flow, add.outputs[0], frozenset({"Softmax"}))


def _needs_at(flow: Dataflow, arrival: Arrival, declared: Declared) -> Iterator[Need]:
    node, position, route = arrival.node, arrival.position, arrival.route
    if (node.op, position) == ("If", 0):
        yield Need("flag", node, route)
    elif (node.op, position) == ("Where", 0):
        filled = [numbers(flow, name) is not None for name in node.inputs[1:]]
        if filled in ([True, False], [False, True]):
            yield Need("unmasking", node, route, (int(filled[1]),))
    elif node.op == "Add":
        biases = "float" in declared.dtype and _biases_scores(flow, node, position)
        if biases or abs(route.scale) >= _MASKING_SIZE:
            yield Need("unmasking", node, route, (0,))
    if route.truth_only and declared.dtype != "bool":
        return
    text = (declared.key_dtype or declared.dtype) == "string"
    if words := _vocabulary(node, text=text):
        yield Need("vocabulary", node, route, words)
    if declared.dtype == "uint8" and not position and re.search("Decode(r$|[A-Z]|$)", node.op):
        yield Need("file", node, route)
    if text and node.op == "Cast" and node.get("to") != onnx.TensorProto.STRING:
        yield Need("numeral", node, route)
    for kind, items in (*_by_position(flow, node, position), *_by_constants(flow, node, position)):
        yield Need(kind, node, route, items)


def find_needs(flow: Dataflow, declared: Declared) -> list[Need]:
    """Nearest first."""
    arrivals = trace_values(flow, declared.name, len(declared.shape or ()))
    needs = [need for arrival in arrivals for need in _needs_at(flow, arrival, declared)]
    # In a loop over bags, each offset is the end of one run and the start of the next.
    starts = {each.node for each in arrivals if (each.node.op, each.position) == ("Slice", 1)}
    ends = (each for each in arrivals if each.position == 2 and each.node in starts)
    runs = [each for each in ends if each.node.inside and each.route.plain]
    closed = not any(each.node.op == "Concat" for each in arrivals)  # No end is appended to them.
    return needs + [Need("offsets", each.node, each.route, (closed,)) for each in runs]
