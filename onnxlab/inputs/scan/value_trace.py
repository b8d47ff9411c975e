"""Follows an input's elements through the operators that only move, shift or scale them."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import onnx

from onnxlab.inputs.scan.constants import integers, numbers
from onnxlab.inputs.scan.dataflow import LINK, Dataflow
from onnxlab.inputs.scan.operands import op_set
from onnxlab.model.graph import Node, Value

_MAX_VALUES = 2000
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
class Transform:
    """What has happened to an input's element x on its way: it is now `scale * x + offset`."""

    scale: float = 1
    offset: float = 0
    spread: float = 0
    """If elements got different offsets: how far the largest lies above `offset`."""
    truth_only: bool = False
    """Whether all that is left of the element is whether it was zero."""
    keeps_last_axis: bool = True
    """Whether the value's last axis is still the input's."""
    columns: tuple[int, ...] = ()
    """The positions on the input's last axis that came this way. Empty stands for all."""
    tokenized: bool = False
    """Whether the text has been split into words."""

    @property
    def is_identity(self) -> bool:
        return (self.scale, self.offset, self.spread) == (1, 0, 0)

    def inverse(self, value: float) -> float:
        """Return the x that arrives as `value`."""
        return (value - self.offset) / self.scale

    def then(self, scale: float = 1, offset: float = 0, spread: float = 0) -> "Transform":
        """Return this transform followed by another scaling and shift."""
        ends = self.offset * scale, (self.offset + self.spread) * scale
        spread += abs(self.spread * scale)
        return replace(self, scale=self.scale * scale, offset=min(ends) + offset, spread=spread)


@dataclass(frozen=True)
class Arrival:
    """An operand that an input's elements reach, and what has happened to them by then."""

    node: Node
    position: int
    transform: Transform


def _arithmetic(
    flow: Dataflow, node: Node, position: int, transform: Transform
) -> Transform | None:
    """Extend the transform by arithmetic with a constant. None if the result is not linear in x."""
    other = numbers(flow, node.input(1 - position)) if position < 2 else None
    if other is None or not np.isfinite(other).all():
        return None
    low, high = float(other.min()), float(other.max())
    match node.op_type, position:
        case "Add", _:
            return transform.then(1, low, high - low)
        case "Sub", 0:
            return transform.then(1, -high, high - low)
        case "Sub", 1:
            return transform.then(-1, low, high - low)
        case "Mul", _ if low == high != 0:
            return transform.then(low)
        case "Div", 0 if low == high != 0:
            return transform.then(1 / low)
        case "Equal", _ if low == high and low in (0, 1):
            return replace(transform if low else transform.then(-1, 1), truth_only=True)
    return None


def _columns(flow: Dataflow, node: Node, output: int, rank: int) -> list[int] | None:
    """Return the positions on the last axis that an operator picks for one of its outputs."""
    last = (-1, rank - 1)
    if node.op_type == "ArrayFeatureExtractor" or (
        node.op_type == "Gather" and node.attribute("axis", 0) in last
    ):
        return integers(flow, node, 1, "indices")
    if node.op_type == "Split" and node.attribute("axis", 0) in last:
        sizes = integers(flow, node, 1, "split") or [1] * len(node.outputs)
        return [*range(sum(sizes[:output]), min(sum(sizes[: output + 1]), _MAX_VALUES))]
    if node.op_type == "Slice" and (integers(flow, node, 3, "axes") or [0]) in ([-1], [rank - 1]):
        starts, ends = integers(flow, node, 1, "starts"), integers(flow, node, 2, "ends")
        if starts and ends and starts[0] >= 0:
            return [*range(starts[0], min(ends[0], _MAX_VALUES))]
    return None


def _onward(flow: Dataflow, arrival: Arrival, rank: int) -> Iterator[tuple[Value, Transform]]:
    """Yield the node's outputs in which the elements go on, each with its transform."""
    node, position, transform = arrival.node, arrival.position, arrival.transform
    if node.op_type in _REARRANGE and position == 0:
        moved = replace(transform, keeps_last_axis=False)
        if node.op_type in ("Tokenizer", "StringSplit"):
            moved = replace(moved, tokenized=True)
        for number, output in enumerate(
            node.outputs if node.op_type == "Split" else node.outputs[:1]
        ):
            picked = _columns(flow, node, number, rank) if transform.keeps_last_axis else None
            yield output, replace(moved, columns=tuple(picked)) if picked else moved
        return
    after: Transform | None = None
    if node.op_type in _KEEP_LAYOUT and position == 0:
        to_bool = node.op_type == "Cast" and node.attribute("to") == onnx.TensorProto.BOOL
        after = replace(transform, truth_only=True) if to_bool else transform
    elif node.op_type in _MERGE or (node.op_type == "Where" and position):
        after = replace(transform, keeps_last_axis=False)
    elif node.op_type in ("Neg", "Not"):
        after = transform.then(-1, int(node.op_type == "Not"))
    elif node.op_type in ("Add", "Div", "Equal", "Mul", "Sub"):
        after = _arithmetic(flow, node, position, transform)
    if after and after.scale and np.isfinite([after.scale, after.offset]).all() and node.outputs:
        yield node.outputs[0], after


def trace_values(flow: Dataflow, name: str, rank: int) -> list[Arrival]:
    """Return every operand that the elements of the input `name` reach, the nearest first."""
    seen: set[tuple[Value, tuple[int, ...]]] = set()
    arrivals, waiting = [], deque([(flow.inputs[name], Transform())])
    while waiting and len(seen) < _MAX_VALUES:
        value, transform = waiting.popleft()
        if (value, transform.columns) in seen:
            continue
        seen.add((value, transform.columns))
        for node, position in flow.uses(value):
            arrivals.append(arrival := Arrival(node, position, transform))
            waiting += _onward(flow, arrival, rank)
    return arrivals
