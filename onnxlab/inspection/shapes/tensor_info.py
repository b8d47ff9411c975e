"""What is known of a model's tensors and nodes without running it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx

from onnxlab.model.graph import Node

MAX_VALUE_ELEMENTS = 4096
"""Larger tensors are traced without their values, which matter only for the shapes made from
them."""

Shape = tuple[int | None, ...]


class NotKnownError(Exception):
    """A rule needs a size or a value that is not known."""


MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
"""What a rule may raise on a node whose inputs or attributes make no sense."""


@dataclass(frozen=True, slots=True)
class TensorInfo:
    """The type, shape and value of a tensor or a sequence, as far as they are known.

    Two are equal if their types and shapes are.
    """

    dtype: int = onnx.TensorProto.UNDEFINED
    shape: Shape | None = None
    """None if the rank is unknown. An axis is None if its size is."""
    value: Any = field(default=None, compare=False)
    """The elements as an array, or None."""
    items: tuple["TensorInfo", ...] | None = None
    """The tensors of a sequence. None for anything else."""
    why_unknown: str = field(default="", compare=False)
    """Why the shape is not known, if it is not."""

    @property
    def is_shape_known(self) -> bool:
        if self.items is not None:
            return all(item.is_shape_known for item in self.items)
        return self.shape is not None and None not in self.shape

    @property
    def sizes(self) -> tuple[int, ...]:
        """The shape. Raises NotKnownError unless every axis is known."""
        if self.shape is None or None in self.shape:
            raise NotKnownError(self.why_unknown)
        return tuple(size for size in self.shape if size is not None)

    @property
    def size(self) -> int:
        """The number of elements. Raises NotKnownError unless every axis is known."""
        return math.prod(self.sizes)

    @property
    def array(self) -> Any:
        """The value. Raises NotKnownError if it is not known."""
        if self.value is None:
            raise NotKnownError(self.why_unknown)
        return self.value

    def without_value(self) -> "TensorInfo":
        items = self.items and tuple(item.without_value() for item in self.items)
        return TensorInfo(self.dtype, self.shape, None, items, self.why_unknown)


UNKNOWN = TensorInfo()
ABSENT = TensorInfo(shape=())
"""Stands for an optional input that is left out. Test for it with `is`."""


def input_at(inputs: Sequence[TensorInfo], index: int) -> TensorInfo:
    """Return an optional input, which is ABSENT if the list ends before it."""
    return inputs[index] if index < len(inputs) else ABSENT


def info_of_array(value: Any) -> TensorInfo:
    array = np.asarray(value)
    kept = array if array.size <= MAX_VALUE_ELEMENTS else None
    return TensorInfo(onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape, kept)


def info_of_type(type_: onnx.TypeProto, axis_sizes: dict[str, int] | None = None) -> TensorInfo:
    """Return what a declared type says. `axis_sizes` gives sizes to named axes."""
    tensor = type_.tensor_type
    if not tensor.HasField("shape"):
        return TensorInfo(tensor.elem_type)
    shape = (
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else (axis_sizes or {}).get(dim.dim_param)
        for dim in tensor.shape.dim
    )
    return TensorInfo(tensor.elem_type, tuple(shape))


def common_info(one: TensorInfo, other: TensorInfo) -> TensorInfo:
    """Return what is known of a tensor that may be either of two."""
    if one == other:
        return one.without_value()
    if one.shape is None or other.shape is None or len(one.shape) != len(other.shape):
        return TensorInfo(one.dtype)
    pairs = zip(one.shape, other.shape, strict=True)
    return TensorInfo(one.dtype, tuple(a if a == b else None for a, b in pairs))


@dataclass(slots=True)
class NodeVisit:
    """One node, as an inference at given shapes meets it. A node in a loop may have many."""

    node: Node
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    entered: bool = False
    """Whether its body or function was traced, so that its work is in other visits."""
    refusal: str = ""
    """Why an inference would fail here, if it would."""
    times: int = 1
    """How often it runs with these shapes."""
    doubt: str = ""
    """Why `times` is not known, if it is not."""
