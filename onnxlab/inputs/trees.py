"""Values that send rows down all the branches of a tree ensemble."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx

from onnxlab.inputs.constants import integers, numbers, size_along
from onnxlab.inputs.dataflow import Dataflow, Node, op_set
from onnxlab.inputs.operands import TREES
from onnxlab.schema.input_plan import Item, Values

_VALUES_IN_A_COLUMN = 8
_MOST_COLUMNS = 256
"""The least tested ones beyond these share their values, so that the plan stays small."""
_DEEPEST = 16
_UNCHANGED = op_set("Cast Flatten Identity Imputer Reshape")

Thresholds = dict[int, list[float]]
"""By column of an input, in the input's own scale."""


class _Source(NamedTuple):
    """A feature that is `scale * x + offset`, for x in a column of an input."""

    input: str
    column: int
    scale: float = 1
    offset: float = 0


Features = list[_Source | None]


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


def _after(flow: Dataflow, node: Node, features: Features) -> Features:
    """What a step of a pipeline makes of its first operand's features."""
    if node.op in _UNCHANGED:
        return features
    if node.op == "Scaler":
        shifted = _rescaled(features, 1, np.negative(node.get("offset", [0])))
        return _rescaled(shifted, node.get("scale", [1]), 0)
    if node.op == "ArrayFeatureExtractor" or (node.op == "Gather" and node.get("axis")):
        picked = integers(flow, node, 1, "indices") or []
        return [features[each] if abs(each + 0.5) < len(features) else None for each in picked]
    if (other := numbers(flow, node.operand(1))) is None:
        return []
    with np.errstate(divide="ignore"):
        steps = {"Add": (1, other), "Sub": (1, -other), "Mul": (other, 0), "Div": (1 / other, 0)}
    return _rescaled(features, *steps[node.op]) if node.op in steps else []


def _features(flow: Dataflow, value: str, widths: Mapping[str, int], depth: int) -> Features:
    """Where each column of a value comes from. Empty if not even its width is known."""
    if value in widths:
        return [_Source(value, column) for column in range(widths[value])]
    found: Features = []
    for node in flow.producers.get(value, ())[:1] if depth else ():
        if node.op == "Concat":
            for name in node.inputs:
                if not (part := _features(flow, name, widths, depth - 1)):
                    break
                found += part
        elif node.op == "Reshape" and (width := (integers(flow, node, 1, "shape") or [0])[-1]) > 1:
            found = _features(flow, node.operand(0), widths, depth - 1)
            found = found if len(found) == width else [None] * width
        else:
            found = _after(flow, node, _features(flow, node.operand(0), widths, depth - 1))
    return found or [None] * (size_along(flow, value, -1) or 0)


def _tests(node: Node) -> Iterator[tuple[int, float]]:
    """The feature and the threshold of each branch."""
    stored = node.get("nodes_splits") or node.get("nodes_values_as_tensor")
    if stored and stored.external_data:
        return
    limits = onnx.numpy_helper.to_array(stored).tolist() if stored else node.get("nodes_values", [])
    modes = node.get("nodes_modes")
    modes = modes if isinstance(modes, list) else [b""] * len(limits)
    for feature, limit, mode in zip(node.get("nodes_featureids", []), limits, modes, strict=False):
        if mode != b"LEAF" and abs(limit) < np.finfo(np.float32).max / 4:
            yield feature, limit


def find_thresholds(flow: Dataflow, widths: Mapping[str, int]) -> dict[str, Thresholds]:
    """By input, of which `widths` holds the number of columns. They are followed back through
    the scalers, selections and joins of a pipeline."""
    found: dict[str, Thresholds] = defaultdict(lambda: defaultdict(list))
    for node in (each for each in flow.nodes if each.op in TREES):
        features = _features(flow, node.operand(0), widths, _DEEPEST)
        for feature, limit in _tests(node):
            source = features[feature] if 0 <= feature < len(features) else None
            if source and np.isfinite(own := (limit - source.offset) / source.scale):
                found[source.input][source.column].append(float(own))
    return found


def _between(thresholds: Sequence[float], *, whole: bool) -> Values:
    """From below the lowest to above the highest, denser where the thresholds are."""
    distinct = np.unique(thresholds)
    margin = np.ptp(distinct) / len(distinct) / 2 or max(0.5, abs(distinct[0]) / 10)
    margin = max(1, margin) if whole else margin
    gaps = [distinct[0] - margin, *(distinct[1:] + distinct[:-1]) / 2, distinct[-1] + margin]
    picks = np.quantile(gaps, np.linspace(0, 1, _VALUES_IN_A_COLUMN), method="nearest")
    items: list[Item] = [round(each) if whole else float(f"{each:.7g}") for each in picks]
    return Values(kind="splits", items=[*dict.fromkeys(items)], low=items[0], high=items[-1])


def spanning(thresholds: Thresholds, *, whole: bool) -> Values:
    """Values on both sides of each column's thresholds. `whole` asks for integers."""
    tested = sorted(thresholds, key=lambda column: -len(thresholds[column]))[:_MOST_COLUMNS]
    values = _between([limit for each in thresholds.values() for limit in each], whole=whole)
    own = {column: _between(thresholds[column], whole=whole) for column in sorted(tested)}
    values.columns = {column: each for column, each in own.items() if each != values}
    return values
