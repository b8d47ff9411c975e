"""Traces If, Loop and Scan through their bodies, and works out how often those run."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from onnxlab.inspection.shapes.tensor_info import (
    ABSENT,
    NodeVisit,
    NotKnownError,
    TensorInfo,
    common_info,
    info_of_array,
)
from onnxlab.model.graph import Body, Node

_TRUE = info_of_array(True)


@dataclass(frozen=True)
class ControlNode:
    """An If, Loop or Scan that is being traced, with what its rule needs from the tracer."""

    node: Node
    trace_body: Callable[[Body, Sequence[TensorInfo]], list[TensorInfo]]
    """Adds the visits of one pass through a body to `visits`, and returns the body's outputs."""
    visits: list[NodeVisit]
    may_unroll: Callable[[], bool]
    """Says whether the tracer's budget allows one more trip of a loop."""

    def repeat_since(self, first: int, times: int) -> None:
        """Multiply the runs of the visits from the index `first` on."""
        for visit in self.visits[first:]:
            visit.times *= times

    def doubt_since(self, first: int, doubt: str) -> None:
        """Record why it is not known how often the visits from the index `first` on run."""
        for visit in self.visits[first:]:
            visit.doubt = doubt


def _flag(condition: TensorInfo) -> bool | None:
    return None if condition.value is None else bool(condition.value.item())


def _stacked(item: TensorInfo, count: int | None, axis: int = 0) -> TensorInfo:
    """Return the shape of `count` such items, stacked along a new axis."""
    if item.shape is None:
        return item.without_value()
    shape = list(item.shape)
    shape.insert(range(len(shape) + 1)[axis], count)
    return TensorInfo(item.dtype, tuple(shape))


def _if(owner: ControlNode, inputs: Sequence[TensorInfo], _: object) -> list[TensorInfo]:
    then, otherwise = owner.node.bodies["then_branch"], owner.node.bodies["else_branch"]
    if (taken := _flag(inputs[0])) is not None:
        return owner.trace_body(then if taken else otherwise, [])
    first = len(owner.visits)
    outputs = list(map(common_info, owner.trace_body(then, []), owner.trace_body(otherwise, [])))
    owner.doubt_since(first, f"the branch that {owner.node.label} takes depends on the data")
    return outputs


def _unrolled(owner: ControlNode, limit: int | None, carried: list[TensorInfo]) -> list[TensorInfo]:
    """Trace a loop trip by trip, as is needed if it computes its own end or its shapes change."""
    trips = 0
    going: bool | None = True
    scanned: list[list[TensorInfo]] = []
    while going and trips != limit:
        if not owner.may_unroll():
            raise NotKnownError(f"{owner.node.label} has too many trips to follow one by one")
        given = [info_of_array(np.int64(trips)), _TRUE, *carried]
        condition, *outputs = owner.trace_body(owner.node.bodies["body"], given)
        carried = outputs[: len(carried)]
        scanned.append(outputs[len(carried) :])
        trips, going = trips + 1, _flag(condition)
    if going is None and trips != limit:
        raise NotKnownError
    columns = zip(*scanned, strict=True)
    return carried + [_stacked(functools.reduce(common_info, column), trips) for column in columns]


def _loop(owner: ControlNode, inputs: Sequence[TensorInfo], _: object) -> list[TensorInfo]:
    limit = None if inputs[0].value is None else max(0, inputs[0].value.item())
    starts, carried = inputs[1] is ABSENT or _flag(inputs[1]), list(inputs[2:])
    if starts is False or limit == 0:
        return carried
    # One pass that knows no values stands for every trip, if it ends in the shapes it began with.
    first = len(owner.visits)
    given = [
        TensorInfo(onnx.TensorProto.INT64, ()),
        _TRUE,
        *(each.without_value() for each in carried),
    ]
    condition, *outputs = owner.trace_body(owner.node.bodies["body"], given)
    after, scanned = outputs[: len(carried)], outputs[len(carried) :]
    typical, steady = owner.visits[first:], after == carried
    clear = all(not v.doubt and all(each.is_shape_known for each in v.inputs) for v in typical)
    if starts and limit and steady and clear and _flag(condition):
        owner.repeat_since(first, limit)
        return after + [_stacked(each, limit) for each in scanned]
    doubt = f"the trip count of {owner.node.label} depends on the data"
    if starts and (limit or inputs[0] is ABSENT):
        del owner.visits[first:]
        try:
            return _unrolled(owner, limit, carried)
        except NotKnownError as error:
            owner.visits[first:], doubt = typical, str(error) or doubt
    owner.doubt_since(first, doubt)
    if not steady:
        return [TensorInfo(each.dtype, why_unknown=doubt) for each in outputs]
    return [each.without_value() for each in after] + [_stacked(each, None) for each in scanned]


def _scan(
    owner: ControlNode, inputs: Sequence[TensorInfo], attrs: dict[str, Any]
) -> list[TensorInfo]:
    if inputs[0] is ABSENT:
        raise NotKnownError("the Scan of opset 8 is not followed")
    states = len(inputs) - attrs["num_scan_inputs"]
    given, trips = [each.without_value() for each in inputs[:states]], 0
    input_axes = attrs.get("scan_input_axes") or [0] * len(inputs)
    for each, axis in zip(inputs[states:], input_axes, strict=False):
        sizes = list(each.sizes)
        trips = sizes.pop(axis)
        given.append(TensorInfo(each.dtype, tuple(sizes)))
    first = len(owner.visits)
    outputs = owner.trace_body(owner.node.bodies["body"], given)
    owner.repeat_since(first, trips)
    output_axes = attrs.get("scan_output_axes") or [0] * len(outputs)
    scanned = zip(outputs[states:], output_axes, strict=False)
    return given[:states] + [_stacked(each, trips, axis) for each, axis in scanned]


ControlRule = Callable[[ControlNode, Sequence[TensorInfo], dict[str, Any]], list[TensorInfo]]
RULES: dict[str, ControlRule] = {"If": _if, "Loop": _loop, "Scan": _scan}
