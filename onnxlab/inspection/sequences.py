"""Follows sequences item by item. onnx's rules keep only what all the items have in common."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onnxlab.inspection.known import (
    ABSENT,
    MAX_VALUE_ELEMENTS,
    Known,
    NotKnownError,
    at,
    of_array,
)

ShapeRule = Callable[[Sequence[Known], dict[str, Any]], list[Known]]
"""A node's outputs, from its inputs and attributes."""


def _items(sequence: Known) -> list[Known]:
    if sequence.items is None or len(sequence.items) > MAX_VALUE_ELEMENTS:
        raise NotKnownError
    return list(sequence.items)


def _insert(x: Sequence[Known], _: object) -> list[Known]:
    items = _items(x[0])
    items.insert(len(items) if at(x, 2) is ABSENT else x[2].array.item(), x[1])
    return [Known(items=tuple(items))]


def _erase(x: Sequence[Known], _: object) -> list[Known]:
    items = _items(x[0])
    del items[-1 if at(x, 1) is ABSENT else x[1].array.item()]
    return [Known(items=tuple(items))]


def _split(x: Sequence[Known], a: dict[str, Any]) -> list[Known]:
    sizes, whole = x[0].sizes, at(x, 1) is ABSENT
    axis = range(len(sizes))[a.get("axis", 0)]
    lengths = 1 if whole else x[1].array.tolist()
    if isinstance(lengths, int):
        starts = range(0, sizes[axis], lengths)
        if len(starts) > MAX_VALUE_ELEMENTS:
            raise NotKnownError
        lengths = [min(lengths, sizes[axis] - start) for start in starts]
    kept = not whole or a.get("keepdims", 1)
    shapes = [(*sizes[:axis], *([n] if kept else []), *sizes[axis + 1 :]) for n in lengths]
    return [Known(items=tuple(Known(x[0].dtype, shape) for shape in shapes))]


def _concat(x: Sequence[Known], a: dict[str, Any]) -> list[Known]:
    items = _items(x[0])
    sizes = list(items[0].sizes)
    if a.get("new_axis"):
        sizes.insert(range(len(sizes) + 1)[a["axis"]], len(items))
    else:
        sizes[a["axis"]] = sum(item.sizes[a["axis"]] for item in items)
    return [Known(items[0].dtype, tuple(sizes))]


RULES: dict[str, ShapeRule] = {
    "Identity": lambda x, _: [x[0]],
    "SequenceEmpty": lambda _, __: [Known(items=())],
    "SequenceConstruct": lambda x, _: [Known(items=tuple(x))],
    "SequenceAt": lambda x, _: [_items(x[0])[x[1].array.item()]],
    "SequenceLength": lambda x, _: [of_array(np.int64(len(_items(x[0]))))],
    "SequenceInsert": _insert,
    "SequenceErase": _erase,
    "SplitToSequence": _split,
    "ConcatFromSequence": _concat,
}
