"""Shape rules that trace a sequence item by item. onnx's keep only what all items have in
common."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onnxlab.inspection.shapes.tensor_info import (
    ABSENT,
    MAX_VALUE_ELEMENTS,
    NotKnownError,
    TensorInfo,
    info_of_array,
    input_at,
)

ShapeRule = Callable[[Sequence[TensorInfo], dict[str, Any]], list[TensorInfo]]
"""Gives a node's outputs from its inputs and attributes."""


def _items(sequence: TensorInfo) -> list[TensorInfo]:
    if sequence.items is None or len(sequence.items) > MAX_VALUE_ELEMENTS:
        raise NotKnownError
    return list(sequence.items)


def _insert(inputs: Sequence[TensorInfo], _: object) -> list[TensorInfo]:
    items = _items(inputs[0])
    items.insert(len(items) if input_at(inputs, 2) is ABSENT else inputs[2].array.item(), inputs[1])
    return [TensorInfo(items=tuple(items))]


def _erase(inputs: Sequence[TensorInfo], _: object) -> list[TensorInfo]:
    items = _items(inputs[0])
    del items[-1 if input_at(inputs, 1) is ABSENT else inputs[1].array.item()]
    return [TensorInfo(items=tuple(items))]


def _split(inputs: Sequence[TensorInfo], attrs: dict[str, Any]) -> list[TensorInfo]:
    sizes, whole = inputs[0].sizes, input_at(inputs, 1) is ABSENT
    axis = range(len(sizes))[attrs.get("axis", 0)]
    lengths = 1 if whole else inputs[1].array.tolist()
    if isinstance(lengths, int):
        starts = range(0, sizes[axis], lengths)
        if len(starts) > MAX_VALUE_ELEMENTS:
            raise NotKnownError
        lengths = [min(lengths, sizes[axis] - start) for start in starts]
    kept = not whole or attrs.get("keepdims", 1)
    shapes = [(*sizes[:axis], *([n] if kept else []), *sizes[axis + 1 :]) for n in lengths]
    return [TensorInfo(items=tuple(TensorInfo(inputs[0].dtype, shape) for shape in shapes))]


def _concat(inputs: Sequence[TensorInfo], attrs: dict[str, Any]) -> list[TensorInfo]:
    items = _items(inputs[0])
    sizes = list(items[0].sizes)
    if attrs.get("new_axis"):
        sizes.insert(range(len(sizes) + 1)[attrs["axis"]], len(items))
    else:
        sizes[attrs["axis"]] = sum(item.sizes[attrs["axis"]] for item in items)
    return [TensorInfo(items[0].dtype, tuple(sizes))]


RULES: dict[str, ShapeRule] = {
    "Identity": lambda inputs, _: [inputs[0]],
    "SequenceEmpty": lambda _, __: [TensorInfo(items=())],
    "SequenceConstruct": lambda inputs, _: [TensorInfo(items=tuple(inputs))],
    "SequenceAt": lambda inputs, _: [_items(inputs[0])[inputs[1].array.item()]],
    "SequenceLength": lambda inputs, _: [info_of_array(np.int64(len(_items(inputs[0]))))],
    "SequenceInsert": _insert,
    "SequenceErase": _erase,
    "SplitToSequence": _split,
    "ConcatFromSequence": _concat,
}
