"""Values that send rows down all the branches of a tree ensemble."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import onnx

from onnxlab.inputs.needs import Need
from onnxlab.inputs.option import Option
from onnxlab.inputs.plan import Item, Values
from onnxlab.inputs.survey import Input

_VALUES_IN_A_COLUMN = 8
_MOST_COLUMNS = 256
"""The least tested ones beyond these share their values, so that the plan stays small."""


def _thresholds(need: Need) -> dict[int, list[float]]:
    """By column, in the input's own scale."""
    node = need.node
    stored = node.get("nodes_splits") or node.get("nodes_values_as_tensor")
    if stored and stored.external_data:
        return {}
    limits = onnx.numpy_helper.to_array(stored).tolist() if stored else node.get("nodes_values", [])
    modes = node.get("nodes_modes")
    modes = modes if isinstance(modes, list) else [b""] * len(limits)
    found = defaultdict(list)
    for column, limit, mode in zip(node.get("nodes_featureids", []), limits, modes, strict=False):
        if mode != b"LEAF" and abs(limit) < np.finfo(np.float32).max / 4:
            found[column].append(need.route.source(limit))
    return found


def _between(thresholds: list[float], owner: Input) -> Values:
    """From below the lowest to above the highest, denser where the thresholds are."""
    distinct = np.unique(thresholds)
    margin = np.ptp(distinct) / len(distinct) / 2 or 0.5
    margin = margin if owner.is_float else max(1, margin)
    gaps = [distinct[0] - margin, *(distinct[1:] + distinct[:-1]) / 2, distinct[-1] + margin]
    picks = np.quantile(gaps, np.linspace(0, 1, _VALUES_IN_A_COLUMN), method="nearest")
    items: list[Item] = [float(f"{each:.6g}") if owner.is_float else round(each) for each in picks]
    return Values(kind="splits", items=[*dict.fromkeys(items)], low=items[0], high=items[-1])


def tree_values(owner: Input, width: int) -> Iterator[Option]:
    """Where the input's columns are rearranged on their way, all share the same values."""
    needs = owner.needed("splits")
    by_column: dict[int, list[float]] = defaultdict(list)
    for need in needs:
        for column, limits in _thresholds(need).items():
            by_column[column if need.route.whole else -1] += limits
    if by_column:
        tested = sorted(by_column, key=lambda column: -len(by_column[column]))[:_MOST_COLUMNS]
        values = _between([limit for each in by_column.values() for limit in each], owner)
        own = {c: _between(by_column[c], owner) for c in sorted(tested) if 0 <= c < width}
        values.columns = {column: each for column, each in own.items() if each != values}
        yield Option(values, f"they span the thresholds of {needs[0].node}")
