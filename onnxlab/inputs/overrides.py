"""The sizes that the user gave: checked against the model, and spread into a sweep."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from onnxlab.errors import InputError, choices_hint
from onnxlab.inputs.given_values import read_values
from onnxlab.schema.input_plan import Item, Values, shape_text
from onnxlab.schema.signature import Declared, Signature, dims_text


@dataclass(frozen=True)
class Given:
    """One point of the sweep."""

    label: str
    dims: dict[str, int]
    """Those given by name, and those that follow from a given shape."""
    shapes: dict[str, tuple[int, ...]]
    values: dict[str, Values] = field(default_factory=dict)
    real: Mapping[str, Any] = field(default_factory=dict)
    """The first real sample: values for some or all inputs, in the form that a probe is fed."""

    def has_values(self, name: str) -> bool:
        return name in self.values or name in self.real


def _check_names(signature: Signature, dims: Mapping[str, object], shapes: Sequence[str]) -> None:
    inputs = [declared.name for declared in signature]
    for name in shapes:
        if name not in inputs:
            hint = choices_hint(name, inputs, "inputs")
            raise InputError("unknown_input", f"The model has no input {name!r}.", hint)
    axes = [dim for declared in signature for dim in declared.shape or []]
    named = dict.fromkeys(dim for dim in axes if isinstance(dim, str))
    for name in dims:
        if name not in named:
            hint = choices_hint(name, named, "named free axes")
            if None in axes:
                hint += " Set an axis that has no name with --shape."
            raise InputError("unknown_dim", f"The model has no free axis {name!r}.", hint)


def _bind(declared: Declared, shape: tuple[int, ...], dims: dict[str, int]) -> None:
    """Check a given shape, and add the named axes that it settles to `dims`."""
    if declared.shape is None:
        return
    pairs = list(zip(declared.shape, shape, strict=False))
    fixed_differs = any(isinstance(dim, int) and dim != size for dim, size in pairs)
    if len(shape) != len(declared.shape) or fixed_differs:
        message = (
            f"{declared.name!r} cannot have the shape {shape_text(shape)}: "
            f"the model declares {dims_text(declared.shape)}."
        )
        hint = "Only free axes can be set. To change a fixed one, export the model again."
        raise InputError("shape_conflict", message, hint)
    for dim, size in pairs:
        if isinstance(dim, str):
            dims.setdefault(dim, size)


def sweep(
    signature: Signature,
    dims: Mapping[str, Sequence[int]],
    shapes: Mapping[str, Sequence[tuple[int, ...]]],
    values: Mapping[str, Sequence[Item]] = {},
    real: Mapping[str, Any] = {},
) -> list[Given]:
    """Every combination of the dims, times the shapes taken in step."""
    _check_names(signature, dims, [*shapes, *values])
    read = {d.name: read_values(values[d.name], d) for d in signature if d.name in values}
    shapes = {name: [v.shape] for name, v in real.items() if hasattr(v, "shape")} | dict(shapes)
    points = []
    steps = max(map(len, shapes.values()), default=1)
    for step, sizes in itertools.product(range(steps), itertools.product(*dims.values())):
        chosen = dict(zip(dims, sizes, strict=True))
        whole = {name: tuple(listed[step % len(listed)]) for name, listed in shapes.items()}
        labels = [f"{name}={size}" for name, size in chosen.items()]
        labels += [f"{name}={shape_text(shape)}" for name, shape in whole.items()]
        bound = dict(chosen)
        for declared in signature:
            if declared.name in whole:
                _bind(declared, whole[declared.name], bound)
                _check_agreement(declared, whole[declared.name], chosen)
        points.append(Given(" ".join(labels), bound, whole, read, real))
    return points


def _check_agreement(declared: Declared, shape: tuple[int, ...], dims: dict[str, int]) -> None:
    for dim, size in zip(declared.shape or [], shape, strict=False):
        if isinstance(dim, str) and dims.get(dim, size) != size:
            message = (
                f"{dim!r} is given as {dims[dim]}, but is {size} in {declared.name!r}'s shape."
            )
            raise InputError("shape_conflict", message, "Set each axis one way only.")
