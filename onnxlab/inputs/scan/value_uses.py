"""Reads from the operators that an input's elements reach what those elements are used as."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import onnx

from onnxlab.inputs.scan.constants import (
    elements,
    elements_of,
    numbers,
    shape_of,
    size_along,
    weight_shape,
)
from onnxlab.inputs.scan.dataflow import Dataflow, describe
from onnxlab.inputs.scan.operands import INDICES, MEANINGS, PARAMETERS, VOCABULARIES, Meaning
from onnxlab.inputs.scan.value_trace import Arrival, Transform, trace_values
from onnxlab.model.graph import Node, Value
from onnxlab.schema.input_plan import Item
from onnxlab.schema.signature import Declared

ValueUseKind = (
    Meaning
    | Literal[
        "index",  # Items: the size of what is indexed, where the graph tells it.
        "clipped",  # Items: the lowest and the highest value that pass.
        "parameter",  # Items: what the parameter is called, and then its usual values.
        "vocabulary",  # Items: the words or categories that an encoder knows.
        "numeral",  # Text that is read as a number.
        "flag",  # The condition of an If.
        "coordinates",  # Items: the shape of the grid that each row points into.
        "slots",  # Each may be written only once.
        "compared",  # Items: the constants that it is tested for.
        "sought",  # Items: a token whose place is looked up.
        "unmasking",  # Items: the value that hides nothing.
        "threshold",  # Items: the constant on the other side of the comparison, if it is one.
        "factor",  # A factor of a computed value.
        "file",  # The bytes of an encoded image, sound or the like.
        "offsets",  # Where runs of another input start. Items: whether the last is an end.
        "summed",  # A running total is taken of them, as of durations.
    ]
)
_ORDERINGS = frozenset({"Greater", "GreaterOrEqual", "Less", "LessOrEqual"})
_CASTS_AND_SPREADS = frozenset(
    {"Cast", "Expand", "Identity", "Reshape", "Slice", "Tile", "Unsqueeze"}
)
_FINDS_POSITIONS = frozenset({"ArgMax", "Compress", "NonZero"})
_MASKING_SIZE = 1000
"""A factor this large turns a mask into scores that a Softmax ignores."""


@dataclass(frozen=True)
class ValueUse:
    """One use of an input's values: what they are to a node, and how they got there."""

    kind: ValueUseKind
    node: Node
    transform: Transform
    items: tuple[Item, ...] = ()
    """Details, whose meaning the kind's comment gives."""

    @property
    def operator(self) -> str:
        """The node, as a message names it."""
        return describe(self.node)


def indexed_axis(node: Node) -> int:
    """Return the axis along which a Gather, a Scatter or the like indexes its data."""
    if node.op_type.endswith("Loss"):
        return 1
    default = -1 if node.op_type == "ArrayFeatureExtractor" else 0
    return int(node.attribute("axis", node.attribute("gather_axis", default)))


def _items(found: np.ndarray | list[bytes | float] | None) -> tuple[Item, ...]:
    """Return a constant's finite numbers, or its strings, as plain Python values."""
    listed = found.tolist() if isinstance(found, np.ndarray) else found or []
    texts = (each.decode(errors="replace") if isinstance(each, bytes) else each for each in listed)
    return tuple(each for each in texts if isinstance(each, str) or np.isfinite(each))


def _vocabulary(node: Node, *, text: bool) -> tuple[Item, ...]:
    """Return the strings (with `text`) or the numbers that an encoder node knows."""
    present = {each.name for each in node.proto.attribute}
    for name in filter(present.__contains__, VOCABULARIES):
        listed = node.attribute(name)
        items = _items(elements_of(listed) if isinstance(listed, onnx.TensorProto) else listed)
        if items and isinstance(items[0], str) == text:
            return items
    return ()


def _counts_up(flow: Dataflow, value: Value | None) -> bool:
    """Whether a value holds 0, 1, 2, ..., with which a length is compared to make a mask."""
    while (node := flow.producer(value)) and node.op_type in _CASTS_AND_SPREADS:
        value = node.input(0)
    if node and node.op_type in ("Range", "CumSum"):
        return True
    steps = numbers(flow, value)
    return steps is not None and steps.size > 2 and bool((np.diff(steps) == 1).all())


def _leads_to(flow: Dataflow, value: Value | None, ops: frozenset[str]) -> bool:
    """Whether a value reaches one of these operators, at most cast or spread out on the way."""
    return any(
        node.op_type in ops
        or (node.op_type in _CASTS_AND_SPREADS and _leads_to(flow, node.outputs[0], ops))
        for node, _ in flow.uses(value)
    )


def _by_position(
    flow: Dataflow, node: Node, position: int
) -> Iterator[tuple[ValueUseKind, tuple[Item, ...]]]:
    """Yield the uses that follow from which operand of the node the values are."""
    operand = node.op_type, position
    table = INDICES.get(operand)
    if node.op_type == "RotaryEmbedding" and position == (1 if node.domain else 3):
        table = 2
        yield "positions", ()
    if node.op_type == "Attention" and position == 6:
        yield "past" if node.domain else "length", ()
    if operand == ("ScatterND", 1) and node.attribute("reduction", b"none") == b"none":
        yield "slots", ()
    if operand == ("CumSum", 0):
        yield "summed", ()
    if operand in (("GatherND", 1), ("ScatterND", 1)) and not node.attribute("batch_dims"):
        yield "coordinates", tuple(shape_of(flow, node.input(0)))
    if table is not None:
        rows = size_along(flow, node.input(table), indexed_axis(node))
        yield "index", (rows,) if rows else ()
    if operand in PARAMETERS:
        yield "parameter", (PARAMETERS[operand].what, *PARAMETERS[operand].usual)
    if operand in MEANINGS:
        yield MEANINGS[operand], ()
    if operand == ("Resize", 1) and len(node.inputs) == 2:  # As opset 10 has it.
        yield "scales", ()


def _by_constants(
    flow: Dataflow, node: Node, position: int
) -> Iterator[tuple[ValueUseKind, tuple[Item, ...]]]:
    """Yield the uses that follow from the constant that the node combines the values with."""
    if node.op_type not in _ORDERINGS | {"Clip", "Equal", "Mod", "Mul", "OneHot", "Pow"}:
        return  # Reading an embedding table's elements would be slow, and tell nothing.
    other = node.input(1 - position) if position < 2 else None
    constant = _items(numbers(flow, other))
    match node.op_type, position:
        case ("OneHot" | "Mod", 0) if constant:
            yield "index", constant[:1]
        case "Clip", 0:
            high = _items(numbers(flow, node.input(2))) or _items([node.attribute("max", np.inf)])
            low = constant or _items([node.attribute("min", 0)])
            if low and high:
                yield "clipped", (low[0], high[0])
        case "Pow", 0 if constant and (float(constant[0]) % 1 or float(constant[0]) < 0):
            yield "positive", ()
        case "Equal", _ if tested := _items(elements(flow, other)):
            yield "compared", tested
            if len(tested) == 1 and _leads_to(flow, node.outputs[0], _FINDS_POSITIONS):
                yield "sought", tested
        case op, _ if op in _ORDERINGS:
            yield ("length", ()) if _counts_up(flow, other) else ("threshold", constant[:1])
        case "Mul", _ if not constant:
            yield "factor", ()


def _biases_scores(flow: Dataflow, add: Node, position: int) -> bool:
    """Whether an Add puts the values on computed scores ahead of a Softmax, as with a mask."""
    other = add.input(1 - position)
    computed = flow.producer(other) is not None and weight_shape(flow, other) is None
    return computed and _leads_to(flow, add.outputs[0], frozenset({"Softmax"}))


def _uses_at(flow: Dataflow, arrival: Arrival, declared: Declared) -> Iterator[ValueUse]:
    node, position, transform = arrival.node, arrival.position, arrival.transform
    if (node.op_type, position) == ("If", 0):
        yield ValueUse("flag", node, transform)
    elif (node.op_type, position) == ("Where", 0):
        filled = [numbers(flow, each) is not None for each in node.inputs[1:]]
        if filled in ([True, False], [False, True]):
            yield ValueUse("unmasking", node, transform, (int(filled[1]),))
    elif node.op_type == "Add":
        biases = "float" in declared.dtype and _biases_scores(flow, node, position)
        if biases or abs(transform.scale) >= _MASKING_SIZE:
            yield ValueUse("unmasking", node, transform, (0,))
    if transform.truth_only and declared.dtype != "bool":
        return
    text = (declared.key_dtype or declared.dtype) == "string"
    if words := _vocabulary(node, text=text):
        yield ValueUse("vocabulary", node, transform, words)
    if declared.dtype == "uint8" and not position and re.search("Decode(r$|[A-Z]|$)", node.op_type):
        yield ValueUse("file", node, transform)
    if text and node.op_type == "Cast" and node.attribute("to") != onnx.TensorProto.STRING:
        yield ValueUse("numeral", node, transform)
    for kind, items in (*_by_position(flow, node, position), *_by_constants(flow, node, position)):
        yield ValueUse(kind, node, transform, items)


def find_value_uses(flow: Dataflow, declared: Declared) -> list[ValueUse]:
    """Return all the uses of an input's values, the nearest first."""
    arrivals = trace_values(flow, declared.name, len(declared.shape or ()))
    uses = [use for arrival in arrivals for use in _uses_at(flow, arrival, declared)]
    # In a loop over bags, each offset is the end of one run and the start of the next.
    starts = {each.node for each in arrivals if (each.node.op_type, each.position) == ("Slice", 1)}
    ends = (each for each in arrivals if each.position == 2 and each.node in starts)
    runs = [each for each in ends if each.node.graph.owner and each.transform.is_identity]
    closed = not any(
        each.node.op_type == "Concat" for each in arrivals
    )  # No end is appended to them.
    return uses + [ValueUse("offsets", each.node, each.transform, (closed,)) for each in runs]
