"""Finds the thresholds at which a tree ensemble tests each input column, and values around them.

Random numbers would send every row down the same few branches, which is quicker than real data.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx

from onnxlab.inputs.scan.constants import integers, numbers, size_along
from onnxlab.inputs.scan.dataflow import Dataflow
from onnxlab.inputs.scan.operands import TREES, op_set
from onnxlab.model.graph import Node, Value
from onnxlab.schema.input_plan import Item, Values

_VALUES_IN_A_COLUMN = 8
_MAX_COLUMNS = 256
"""Beyond this many columns the least tested ones share their values, so the plan stays small."""
_DEEPEST = 16
_UNCHANGED = op_set("Cast Flatten Identity Imputer Reshape")

Thresholds = dict[int, list[float]]
"""The thresholds for each column of an input, in the input's own scale."""


class _Source(NamedTuple):
    """A feature that is `scale * x + offset`, for x in a column of an input."""

    input: str
    column: int
    scale: float = 1
    offset: float = 0


Features = list[_Source | None]
"""For each column of a value, where it comes from, or None if that is not known."""


def _rescaled(features: Features, scale: object, offset: object) -> Features:
    scales, offsets = (
        np.resize(np.asarray(each, float), len(features)) for each in (scale, offset)
    )
    return [
        each._replace(scale=each.scale * by, offset=each.offset * by + plus)
        if each and by
        else None
        for each, by, plus in zip(features, scales, offsets, strict=True)
    ]


def _features_after(flow: Dataflow, node: Node, features: Features) -> Features:
    """Return what one step of a pipeline makes of its first operand's features."""
    if node.op_type in _UNCHANGED:
        return features
    if node.op_type == "Scaler":
        shifted = _rescaled(features, 1, np.negative(node.attribute("offset", [0])))
        return _rescaled(shifted, node.attribute("scale", [1]), 0)
    if node.op_type == "ArrayFeatureExtractor" or (
        node.op_type == "Gather" and node.attribute("axis")
    ):
        picked = integers(flow, node, 1, "indices") or []
        return [features[each] if abs(each + 0.5) < len(features) else None for each in picked]
    if (other := numbers(flow, node.input(1))) is None:
        return []
    with np.errstate(divide="ignore"):
        steps = {"Add": (1, other), "Sub": (1, -other), "Mul": (other, 0), "Div": (1 / other, 0)}
    return _rescaled(features, *steps[node.op_type]) if node.op_type in steps else []


def _features(
    flow: Dataflow, value: Value | None, widths: Mapping[str, int], depth: int
) -> Features:
    """Return where each column of a value comes from. Empty if not even its width is known."""
    if value and value.name in widths and value is flow.inputs[value.name]:
        return [_Source(value.name, column) for column in range(widths[value.name])]
    found: Features = []
    for node in flow.producers(value)[:1] if depth else ():
        if node.op_type == "Concat":
            for operand in node.inputs:
                if not (part := _features(flow, operand, widths, depth - 1)):
                    break
                found += part
        elif (
            node.op_type == "Reshape"
            and (width := (integers(flow, node, 1, "shape") or [0])[-1]) > 1
        ):
            found = _features(flow, node.input(0), widths, depth - 1)
            found = found if len(found) == width else [None] * width
        else:
            found = _features_after(flow, node, _features(flow, node.input(0), widths, depth - 1))
    return found or [None] * (size_along(flow, value, -1) or 0)


def _branches(node: Node) -> Iterator[tuple[int, float]]:
    """Yield the feature and the threshold of each branch in an ensemble."""
    stored = node.attribute("nodes_splits") or node.attribute("nodes_values_as_tensor")
    if stored and stored.external_data:
        return
    limits = (
        onnx.numpy_helper.to_array(stored).tolist()
        if stored
        else node.attribute("nodes_values", [])
    )
    modes = node.attribute("nodes_modes")
    modes = modes if isinstance(modes, list) else [b""] * len(limits)
    for feature, limit, mode in zip(
        node.attribute("nodes_featureids", []), limits, modes, strict=False
    ):
        if mode != b"LEAF" and abs(limit) < np.finfo(np.float32).max / 4:
            yield feature, limit


def find_thresholds(flow: Dataflow, widths: Mapping[str, int]) -> dict[str, Thresholds]:
    """Return the thresholds by input, followed back through scalers, selections and joins.

    `widths` holds the number of columns of each input.
    """
    found: dict[str, Thresholds] = defaultdict(lambda: defaultdict(list))
    for node in (each for each in flow.nodes if each.op_type in TREES):
        features = _features(flow, node.input(0), widths, _DEEPEST)
        for feature, limit in _branches(node):
            source = features[feature] if 0 <= feature < len(features) else None
            if source and np.isfinite(own := (limit - source.offset) / source.scale):
                found[source.input][source.column].append(float(own))
    return found


def _between(thresholds: Sequence[float], *, as_integers: bool) -> Values:
    """Return values from below the lowest threshold to above the highest, at their density."""
    distinct = np.unique(thresholds)
    margin = np.ptp(distinct) / len(distinct) / 2 or max(0.5, abs(distinct[0]) / 10)
    margin = max(1, margin) if as_integers else margin
    gaps = [distinct[0] - margin, *(distinct[1:] + distinct[:-1]) / 2, distinct[-1] + margin]
    picks = np.quantile(gaps, np.linspace(0, 1, _VALUES_IN_A_COLUMN), method="nearest")
    items: list[Item] = [round(each) if as_integers else float(f"{each:.7g}") for each in picks]
    return Values(kind="splits", items=[*dict.fromkeys(items)], low=items[0], high=items[-1])


def spanning(thresholds: Thresholds, *, as_integers: bool) -> Values:
    """Return values that lie on both sides of each column's thresholds."""
    tested = sorted(thresholds, key=lambda column: -len(thresholds[column]))[:_MAX_COLUMNS]
    values = _between(
        [limit for each in thresholds.values() for limit in each], as_integers=as_integers
    )
    own = {
        column: _between(thresholds[column], as_integers=as_integers) for column in sorted(tested)
    }
    values.columns = {column: each for column, each in own.items() if each != values}
    return values
