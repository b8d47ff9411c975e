"""What is known of a tensor without running the model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx

from onnxlab.model.ir_graph import Node

MAX_VALUE_ELEMENTS = 4096
"""Values are followed only for the sake of the shapes that are made from them."""

Shape = tuple[int | None, ...]


class NotKnownError(Exception):
    """A rule needs a size or a value that is not known."""


MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
"""What a rule may raise on a node whose inputs or attributes make no sense."""


@dataclass(frozen=True, slots=True)
class Known:
    """Two are equal if their types and shapes are."""

    dtype: int = onnx.TensorProto.UNDEFINED
    shape: Shape | None = None
    value: Any = field(default=None, compare=False)
    items: tuple["Known", ...] | None = None
    """Set if it is a sequence."""
    cause: str = field(default="", compare=False)
    """Why the shape is not known, if it is not."""

    @property
    def settled(self) -> bool:
        if self.items is not None:
            return all(item.settled for item in self.items)
        return self.shape is not None and None not in self.shape

    @property
    def sizes(self) -> tuple[int, ...]:
        if self.shape is None or None in self.shape:
            raise NotKnownError(self.cause)
        return tuple(size for size in self.shape if size is not None)

    @property
    def size(self) -> int:
        return math.prod(self.sizes)

    @property
    def array(self) -> Any:
        if self.value is None:
            raise NotKnownError(self.cause)
        return self.value

    def without_value(self) -> "Known":
        items = self.items and tuple(item.without_value() for item in self.items)
        return Known(self.dtype, self.shape, None, items, self.cause)


UNKNOWN = Known()
ABSENT = Known(shape=())
"""Stands for an optional input that is left out. Test for it with `is`."""


def at(inputs: Sequence[Known], index: int) -> Known:
    return inputs[index] if index < len(inputs) else ABSENT


def of_array(value: Any) -> Known:
    array = np.asarray(value)
    kept = array if array.size <= MAX_VALUE_ELEMENTS else None
    return Known(onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape, kept)


def of_type(type_: onnx.TypeProto, named: dict[str, int] | None = None) -> Known:
    """`named` gives sizes to named axes."""
    tensor = type_.tensor_type
    if not tensor.HasField("shape"):
        return Known(tensor.elem_type)
    shape = (
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else (named or {}).get(dim.dim_param)
        for dim in tensor.shape.dim
    )
    return Known(tensor.elem_type, tuple(shape))


def either(one: Known, other: Known) -> Known:
    """What holds whichever of the two it is."""
    if one == other:
        return one.without_value()
    if one.shape is None or other.shape is None or len(one.shape) != len(other.shape):
        return Known(one.dtype)
    pairs = zip(one.shape, other.shape, strict=True)
    return Known(one.dtype, tuple(a if a == b else None for a, b in pairs))


@dataclass(slots=True)
class Step:
    """One node, as an inference at given shapes meets it. A node in a loop may have many."""

    node: Node
    inputs: list[Known]
    outputs: list[Known]
    entered: bool = False
    """Whether its body or function was traced, so that its work is in other visits."""
    refusal: str = ""
    """Why an inference would fail here, if it would."""
    times: int = 1
    """How often it runs with these shapes."""
    doubt: str = ""
    """Why `times` is not known, if it is not."""
