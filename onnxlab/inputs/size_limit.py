"""Refuses given sizes that no host would make inputs for, without importing onnx or numpy."""

import math

from onnxlab.errors import TooLargeError, listing
from onnxlab.inputs.overrides import GivenInputs
from onnxlab.schema.input_plan import shape_text
from onnxlab.schema.signature import Declared, Signature

MAX_ELEMENTS = 2**28
"""The most elements that the synthetic inputs of one feed may have together."""


def _smallest_shape(declared: Declared, given: GivenInputs) -> list[int] | None:
    """Return an input's shape with 1 for each open axis, or None if no given size applies."""
    if declared.name in given.shapes:
        return list(given.shapes[declared.name])
    sizes = [given.dims.get(dim) if isinstance(dim, str) else dim for dim in declared.shape or []]
    if declared.optional or given.dims.keys().isdisjoint(declared.shape or []):
        return None
    return [1 if size is None else size for size in sizes]


def check_size(signature: Signature, given: GivenInputs) -> None:
    """Raise TooLargeError if the given sizes alone pass the limit."""
    shapes = {each.name: shape for each in signature if (shape := _smallest_shape(each, given))}
    if sum(map(math.prod, shapes.values())) > MAX_ELEMENTS:
        told = listing(f"{name} {shape_text(shape)}" for name, shape in shapes.items())
        message = f"With {given.label}, the inputs ({told}) pass the limit of {MAX_ELEMENTS:,}"
        raise TooLargeError("inputs_too_large", f"{message} elements.", "Ask for smaller shapes.")
