"""Follows an input's elements through the operators that only move, shift or scale them."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import onnx

from onnxlab.inputs.constants import integers, numbers
from onnxlab.inputs.dataflow import LINK, Dataflow, Node, op_set

_MOST_VALUES = 2000
_KEEP_LAYOUT = op_set(
    f"{LINK} Abs Cast CastLike Ceil Clip Dropout Floor Identity Imputer OptionalGetElement Relu "
    "Round StringNormalizer"
)
_REARRANGE = op_set(
    "ArrayFeatureExtractor Compress ConcatFromSequence Expand Flatten Gather GatherElements "
    "GatherND Pad ReduceMax ReduceMin Reshape ScatterND SequenceAt Slice Split SplitToSequence "
    "Squeeze StringSplit Tile Tokenizer Transpose Trilu Unsqueeze"
)
_MERGE = frozenset({"And", "Concat", "Max", "Min", "Or", "SequenceConstruct"})


@dataclass(frozen=True)
class Route:
    """What has happened to an element x on its way: it is now `scale * x + offset`."""

    scale: float = 1
    offset: float = 0
    spread: float = 0
    """Where elements got different offsets, how far the largest is above `offset`."""
    truth_only: bool = False
    """Only whether it was zero is left of it."""
    whole: bool = True
    """Its last axis is still the input's."""
    columns: tuple[int, ...] = ()
    """The positions on the input's last axis that came this way; empty for all."""
    tokenized: bool = False

    @property
    def plain(self) -> bool:
        return (self.scale, self.offset, self.spread) == (1, 0, 0)

    def source(self, value: float) -> float:
        """The x that arrives as `value`."""
        return (value - self.offset) / self.scale

    def then(self, scale: float = 1, offset: float = 0, spread: float = 0) -> "Route":
        ends = self.offset * scale, (self.offset + self.spread) * scale
        spread += abs(self.spread * scale)
        return replace(self, scale=self.scale * scale, offset=min(ends) + offset, spread=spread)


@dataclass(frozen=True)
class Arrival:
    node: Node
    position: int
    route: Route


def _arithmetic(flow: Dataflow, node: Node, position: int, route: Route) -> Route | None:
    other = numbers(flow, node.operand(1 - position)) if position < 2 else None
    if other is None or not np.isfinite(other).all():
        return None
    low, high = float(other.min()), float(other.max())
    match node.op, position:
        case "Add", _:
            return route.then(1, low, high - low)
        case "Sub", 0:
            return route.then(1, -high, high - low)
        case "Sub", 1:
            return route.then(-1, low, high - low)
        case "Mul", _ if low == high != 0:
            return route.then(low)
        case "Div", 0 if low == high != 0:
            return route.then(1 / low)
        case "Equal", _ if low == high and low in (0, 1):
            return replace(route if low else route.then(-1, 1), truth_only=True)
    return None


def _columns(flow: Dataflow, node: Node, output: int, rank: int) -> list[int] | None:
    """The positions on the last axis that an operator picks."""
    last = (-1, rank - 1)
    if node.op == "ArrayFeatureExtractor" or (node.op == "Gather" and node.get("axis", 0) in last):
        return integers(flow, node, 1, "indices")
    if node.op == "Split" and node.get("axis", 0) in last:
        sizes = integers(flow, node, 1, "split") or [1] * len(node.outputs)
        return [*range(sum(sizes[:output]), min(sum(sizes[: output + 1]), _MOST_VALUES))]
    if node.op == "Slice" and (integers(flow, node, 3, "axes") or [0]) in ([-1], [rank - 1]):
        starts, ends = integers(flow, node, 1, "starts"), integers(flow, node, 2, "ends")
        if starts and ends and starts[0] >= 0:
            return [*range(starts[0], min(ends[0], _MOST_VALUES))]
    return None


def _onward(flow: Dataflow, arrival: Arrival, rank: int) -> Iterator[tuple[str, Route]]:
    node, position, route = arrival.node, arrival.position, arrival.route
    if node.op in _REARRANGE and position == 0:
        moved = replace(route, whole=False)
        if node.op in ("Tokenizer", "StringSplit"):
            moved = replace(moved, tokenized=True)
        for number, output in enumerate(node.outputs if node.op == "Split" else node.outputs[:1]):
            picked = _columns(flow, node, number, rank) if route.whole else None
            yield output, replace(moved, columns=tuple(picked)) if picked else moved
        return
    after: Route | None = None
    if node.op in _KEEP_LAYOUT and position == 0:
        to_bool = node.op == "Cast" and node.get("to") == onnx.TensorProto.BOOL
        after = replace(route, truth_only=True) if to_bool else route
    elif node.op in _MERGE or (node.op == "Where" and position):
        after = replace(route, whole=False)
    elif node.op in ("Neg", "Not"):
        after = route.then(-1, int(node.op == "Not"))
    elif node.op in ("Add", "Div", "Equal", "Mul", "Sub"):
        after = _arithmetic(flow, node, position, route)
    if after and after.scale and np.isfinite([after.scale, after.offset]).all() and node.outputs:
        yield node.outputs[0], after


def trace_values(flow: Dataflow, name: str, rank: int) -> list[Arrival]:
    """Every operand that the input's elements reach, nearest first."""
    seen: set[tuple[str, tuple[int, ...]]] = set()
    arrivals, waiting = [], deque([(name, Route())])
    while waiting and len(seen) < _MOST_VALUES:
        value, route = waiting.popleft()
        if (value, route.columns) in seen:
            continue
        seen.add((value, route.columns))
        for node, position in flow.uses.get(value, ()):
            arrivals.append(arrival := Arrival(node, position, route))
            waiting += _onward(flow, arrival, rank)
    return arrivals
