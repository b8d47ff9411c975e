"""Tells a batch from a sequence or a set by trial: an item's part of the outputs stays the same,
whatever the other items of its batch are."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from onnxlab.inputs.dataflow import Dataflow, Node

OutputsOf = Callable[[Mapping[str, Any]], Mapping[str, Any] | None]
"""Runs one feed. None if the model fails on it."""

_ROUNDING = 1e-3
_RESCALING = 0.3
"""Where one scale is taken for the whole batch, its items disturb each other a little.
Both limits are the change in the row that was kept over the change in those that were replaced."""


def _takes_one_scale(node: Node) -> bool:
    """As dynamic quantization does, and sound that is normalized by its peak."""
    of_all = not (node.operand(1) or node.get("axes"))
    return node.op.startswith("DynamicQuantize") or (
        node.op in ("ReduceMax", "ReduceMin") and of_all
    )


def _all_like(row: int, feed: Mapping[str, Any], axes: Mapping[str, int]) -> dict[str, Any]:
    """The feed with every row replaced by this one, whose values are known to be valid."""
    copies = {
        name: feed[name].take([row], axis).repeat(feed[name].shape[axis], axis)
        for name, axis in axes.items()
    }
    return {**feed, **copies}


def _change(before: Any, after: Any) -> np.ndarray | None:
    """By element. None for outputs that cannot be subtracted."""
    if isinstance(before, list) and before and all(isinstance(each, dict) for each in before):
        before, after = (np.array([[*row.values()] for row in each]) for each in (before, after))
    if not isinstance(before, np.ndarray) or before.shape != np.shape(after):
        return None
    if before.dtype.kind != "f":
        return np.asarray(before != after, np.float32)
    with np.errstate(invalid="ignore", over="ignore"):
        return np.asarray(np.nan_to_num(np.abs(before.astype(np.float32) - after), posinf=0))


def _changes(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[np.ndarray]:
    found = (_change(before[name], after[name]) for name in before)
    return [each for each in found if each is not None and each.any()]


def _by_row(change: np.ndarray, rows: int) -> Iterator[np.ndarray]:
    """The mean change of each row, for every way in which the output could hold the rows."""
    for axis, size in enumerate(change.shape):
        if size % rows == 0:
            along = np.moveaxis(change, axis, 0).reshape(size, -1).mean(axis=1, dtype=np.float64)
            yield along.reshape(rows, -1).mean(axis=1)
            yield along.reshape(-1, rows).mean(axis=0)


def rows_are_independent(
    flow: Dataflow, feed: Mapping[str, Any], axes: Mapping[str, int], outputs_of: OutputsOf
) -> bool | None:
    """`axes` holds, by input, the axis along which the rows lie. None if the trial shows nothing:
    the rows are alike, the model fails, or its outputs are random or of varying shape."""
    if not all(isinstance(feed.get(name), np.ndarray) for name in axes):
        return None
    rows, *others = {feed[name].shape[axis] for name, axis in axes.items()}
    if others or rows < 2 or not (before := outputs_of(feed)):
        return None
    limit = _RESCALING if any(map(_takes_one_scale, flow.nodes)) else _ROUNDING
    for kept in (0, rows - 1):  # A causal model's first row depends on no other.
        after = outputs_of(_all_like(kept, feed, axes))
        if not (after and (changes := _changes(before, after))):
            return None
        # The largest output decides, since a loss or a count may sum up a true batch.
        change = max(changes, key=np.size)
        if not any(each[kept] <= limit * each.max() for each in _by_row(change, rows)):
            noise = _changes(before, outputs_of(feed) or after)
            return None if any(each.max() > _ROUNDING * change.max() for each in noise) else False
    return True
