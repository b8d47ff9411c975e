"""The inputs that a model declares.

Plain dataclasses: the sandbox that makes them starts twice as fast without pydantic.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from onnxlab.schema.descriptions import Described

Dim = int | str | None
"""A fixed size, the name of a free axis, or None for a free axis with no name."""


@dataclass(frozen=True)
class Declared(Described):
    """An input or an output, as a model declares it."""

    name: str
    """Its name in the graph."""
    dtype: str
    """numpy's name for the type of the elements, or of a map's values; `string` for text."""
    shape: list[Dim] | None
    """For each axis a fixed size, the name of a free axis, or null for a free axis with no name.
    Null if not even the rank is declared."""
    kind: Literal["tensor", "sequence", "map"] = "tensor"
    """What kind of value it is."""
    key_dtype: str | None = None
    """The type of a map's keys."""
    optional: bool = False
    """Whether it may be left out."""

    @property
    def has_free_axes(self) -> bool:
        return self.shape is None or not all(isinstance(dim, int) for dim in self.shape)


def dims_text(dims: Iterable[Dim]) -> str:
    """Return a declared shape as text, such as `[batch, 3, ?, ?]`."""
    return f"[{', '.join('?' if dim is None else str(dim) for dim in dims)}]"


def integer_range(dtype: str) -> range | None:
    """The values that a type of integers holds; None for any other type."""
    unsigned, found, bits = dtype.partition("int")
    if not found:
        return None
    count = 1 << int(bits)
    return range(count) if unsigned else range(-count // 2, count // 2)


Signature = list[Declared]
"""The inputs that must be fed: weights listed as inputs are left out."""


def stored_signature(inputs: Iterable[Mapping[str, Any]]) -> Signature:
    return [Declared(**fields) for fields in inputs]
