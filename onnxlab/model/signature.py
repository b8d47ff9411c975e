"""The inputs that a model declares."""

from typing import Literal

from onnxlab.document import Document

Dim = int | str | None
"""A fixed size, the name of a free axis, or None for a free axis with no name."""


class Declared(Document):
    name: str
    kind: Literal["tensor", "sequence", "map"] = "tensor"
    dtype: str
    """numpy's name for the type of the elements, or of a map's values; `string` for text."""
    shape: list[Dim] | None
    """Null if not even the rank is declared."""
    key_dtype: str | None = None
    optional: bool = False


class Signature(Document):
    inputs: list[Declared]
    """Those that must be fed: weights listed as inputs are left out."""
