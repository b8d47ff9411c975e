"""Follows If, Loop and Scan into their bodies, and works out how often those run."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from onnxlab.inspection.known import ABSENT, Known, NotKnownError, Step, either, of_array
from onnxlab.model.ir_graph import Body, Node

_TRUE = of_array(True)


@dataclass(frozen=True)
class Walk:
    node: Node
    follow: Callable[[Body, Sequence[Known]], list[Known]]
    """Adds the steps of one pass through a body to `steps`, and gives its outputs."""
    steps: list[Step]
    may_unroll: Callable[[], bool]

    def repeat_since(self, first: int, times: int) -> None:
        for step in self.steps[first:]:
            step.times *= times

    def doubt_since(self, first: int, doubt: str) -> None:
        for step in self.steps[first:]:
            step.doubt = doubt


def _flag(condition: Known) -> bool | None:
    return None if condition.value is None else bool(condition.value.item())


def _stacked(item: Known, count: int | None, axis: int = 0) -> Known:
    if item.shape is None:
        return item.without_value()
    shape = list(item.shape)
    shape.insert(range(len(shape) + 1)[axis], count)
    return Known(item.dtype, tuple(shape))


def _if(walk: Walk, x: Sequence[Known], _: object) -> list[Known]:
    then, otherwise = walk.node.bodies["then_branch"], walk.node.bodies["else_branch"]
    if (taken := _flag(x[0])) is not None:
        return walk.follow(then if taken else otherwise, [])
    first = len(walk.steps)
    outputs = list(map(either, walk.follow(then, []), walk.follow(otherwise, [])))
    walk.doubt_since(first, f"the branch that {walk.node.label} takes depends on the data")
    return outputs


def _unrolled(walk: Walk, limit: int | None, carried: list[Known]) -> list[Known]:
    """Trip by trip, for a loop that counts for itself or whose shapes change."""
    trips = 0
    going: bool | None = True
    scanned: list[list[Known]] = []
    while going and trips != limit:
        if not walk.may_unroll():
            raise NotKnownError(f"{walk.node.label} has too many trips to follow one by one")
        given = [of_array(np.int64(trips)), _TRUE, *carried]
        condition, *outputs = walk.follow(walk.node.bodies["body"], given)
        carried = outputs[: len(carried)]
        scanned.append(outputs[len(carried) :])
        trips, going = trips + 1, _flag(condition)
    if going is None and trips != limit:
        raise NotKnownError
    columns = zip(*scanned, strict=True)
    return carried + [_stacked(functools.reduce(either, column), trips) for column in columns]


def _loop(walk: Walk, x: Sequence[Known], _: object) -> list[Known]:
    limit = None if x[0].value is None else max(0, x[0].value.item())
    starts, carried = x[1] is ABSENT or _flag(x[1]), list(x[2:])
    if starts is False or limit == 0:
        return carried
    # One pass that knows no values stands for every trip, if it ends in the shapes it began with.
    first = len(walk.steps)
    given = [Known(onnx.TensorProto.INT64, ()), _TRUE, *(each.without_value() for each in carried)]
    condition, *outputs = walk.follow(walk.node.bodies["body"], given)
    after, scanned = outputs[: len(carried)], outputs[len(carried) :]
    typical, steady = walk.steps[first:], after == carried
    clear = all(not s.doubt and all(each.settled for each in s.inputs) for s in typical)
    if starts and limit and steady and clear and _flag(condition):
        walk.repeat_since(first, limit)
        return after + [_stacked(each, limit) for each in scanned]
    doubt = f"the trip count of {walk.node.label} depends on the data"
    if starts and (limit or x[0] is ABSENT):
        del walk.steps[first:]
        try:
            return _unrolled(walk, limit, carried)
        except NotKnownError as error:
            walk.steps[first:], doubt = typical, str(error) or doubt
    walk.doubt_since(first, doubt)
    if not steady:
        return [Known(each.dtype, cause=doubt) for each in outputs]
    return [each.without_value() for each in after] + [_stacked(each, None) for each in scanned]


def _scan(walk: Walk, x: Sequence[Known], a: dict[str, Any]) -> list[Known]:
    if x[0] is ABSENT:
        raise NotKnownError("the Scan of opset 8 is not followed")
    states = len(x) - a["num_scan_inputs"]
    given, trips = [each.without_value() for each in x[:states]], 0
    for each, axis in zip(x[states:], a.get("scan_input_axes") or [0] * len(x), strict=False):
        sizes = list(each.sizes)
        trips = sizes.pop(axis)
        given.append(Known(each.dtype, tuple(sizes)))
    first = len(walk.steps)
    outputs = walk.follow(walk.node.bodies["body"], given)
    walk.repeat_since(first, trips)
    scanned = zip(outputs[states:], a.get("scan_output_axes") or [0] * len(outputs), strict=False)
    return given[:states] + [_stacked(each, trips, axis) for each, axis in scanned]


RULES: dict[str, Callable[[Walk, Sequence[Known], dict[str, Any]], list[Known]]] = {
    "If": _if,
    "Loop": _loop,
    "Scan": _scan,
}
