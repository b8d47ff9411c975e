"""Checks what `--dim`, `--shape` and `--value` give against a model, and spreads it into a sweep.

The API calls this on every submission, so it imports neither onnx nor numpy.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from onnxlab.errors import InputError, choices_hint
from onnxlab.schema.input_plan import Item, Values, shape_text
from onnxlab.schema.signature import Declared, Dim, Signature, dims_text, integer_range

GIVEN = "given"
"""The reason that a plan shows for a size or for values that the user gave."""
_TRUTHS = {"true": True, "1": True, "false": False, "0": False}
_VALUES_HINT = "Give a value (16000), several to fill the input with (480,640) or a range (0..99)."


@dataclass(frozen=True)
class GivenInputs:
    """What the user has set for one point of a sweep. The planner chooses all the rest."""

    label: str
    """The point's sizes in words, such as `batch=8`, which name its scenarios."""
    dims: dict[str, int]
    """The sizes of named axes: those given by name, and those that follow from a given shape."""
    shapes: dict[str, tuple[int, ...]]
    values: dict[str, Values] = field(default_factory=dict)
    real: Mapping[str, Any] = field(default_factory=dict)
    """One real sample: values for some or all inputs, in the form that a probe is fed."""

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


def shape_fits(declared: Declared, shape: Sequence[Dim]) -> bool:
    """Whether a shape has the declared rank, and the declared size wherever both fix one."""
    if declared.shape is None:
        return True
    return len(shape) == len(declared.shape) and all(
        size == dim or not (isinstance(size, int) and isinstance(dim, int))
        for size, dim in zip(shape, declared.shape, strict=True)
    )


def named_sizes(declared: Declared, shape: Sequence[int]) -> list[tuple[str, int]]:
    """Return the name of each named free axis, with the size that `shape` gives it."""
    pairs = zip(declared.shape or [], shape, strict=False)
    return [(dim, size) for dim, size in pairs if isinstance(dim, str)]


def _check_shape(declared: Declared, shape: tuple[int, ...], dims: Mapping[str, int]) -> None:
    """Refuse a given shape that contradicts the model, or the sizes given by name."""
    if not shape_fits(declared, shape):
        message = (
            f"{declared.name!r} cannot have the shape {shape_text(shape)}: "
            f"the model declares {dims_text(declared.shape or [])}."
        )
        hint = "Only free axes can be set. To change a fixed one, export the model again."
        raise InputError("shape_conflict", message, hint)
    for dim, size in named_sizes(declared, shape):
        if dims.get(dim, size) != size:
            message = (
                f"{dim!r} is given as {dims[dim]}, but is {size} in {declared.name!r}'s shape."
            )
            raise InputError("shape_conflict", message, "Set each axis one way only.")


def sweep(
    signature: Signature,
    dims: Mapping[str, Sequence[int]],
    shapes: Mapping[str, Sequence[tuple[int, ...]]],
    values: Mapping[str, Sequence[Item]] = {},
    real: Mapping[str, Any] = {},
) -> list[GivenInputs]:
    """Return a point for every combination of the dims, times the shapes taken in step."""
    _check_names(signature, dims, [*shapes, *values])
    read = {d.name: read_values(values[d.name], d) for d in signature if d.name in values}
    shapes = {name: [v.shape] for name, v in real.items() if hasattr(v, "shape")} | dict(shapes)
    points = []
    steps = max(map(len, shapes.values()), default=1)
    for step, sizes in itertools.product(range(steps), itertools.product(*dims.values())):
        chosen = dict(zip(dims, sizes, strict=True))
        step_shapes = {name: tuple(listed[step % len(listed)]) for name, listed in shapes.items()}
        labels = [f"{name}={size}" for name, size in chosen.items()]
        labels += [f"{name}={shape_text(shape)}" for name, shape in step_shapes.items()]
        bound = dict(chosen)
        for declared in signature:
            if declared.name in step_shapes:
                _check_shape(declared, step_shapes[declared.name], chosen)
                for dim, size in named_sizes(declared, step_shapes[declared.name]):
                    bound.setdefault(dim, size)
        points.append(GivenInputs(" ".join(labels), bound, step_shapes, read, real))
    return points


def _invalid_values(declared: Declared, problem: str) -> InputError:
    message = f"The values for {declared.name!r}, which holds {declared.dtype}, {problem}."
    return InputError("invalid_values", message, _VALUES_HINT)


def _typed(item: Item, declared: Declared) -> Item:
    """Convert one item of `--value` to the input's type, and refuse what that cannot hold."""
    if declared.dtype == "string":
        return str(item)
    representable = integer_range(declared.dtype)
    try:
        if declared.dtype == "bool":
            return _TRUTHS[str(item).lower()]
        number = int(str(item)) if representable else float(str(item))
    except (KeyError, ValueError):
        raise _invalid_values(declared, f"cannot include {item!r}") from None
    if not (number in representable if representable else math.isfinite(number)):
        raise _invalid_values(declared, f"cannot include {item!r}")
    return number


def read_values(items: Sequence[Item], declared: Declared) -> Values:
    """Read what `--value` gave for an input: a range such as `0..99`, or items to fill it with."""
    first, dots, last = str(items[0]).partition("..")
    if dots and len(items) == 1 and declared.dtype not in ("string", "bool"):
        low, high = (_typed(end, declared) for end in (first, last))
        assert not isinstance(low, str)
        assert not isinstance(high, str)
        if not 0 <= high - low < 2**62:
            raise _invalid_values(declared, f"cannot run from {low} to {high}")
        return Values(kind="integers" if "int" in declared.dtype else "uniform", low=low, high=high)
    sizes = [dim for dim in declared.shape or () if isinstance(dim, int)]
    if declared.kind != "map" and sizes == declared.shape and math.prod(sizes) % len(items):
        raise _invalid_values(
            declared, f"number {len(items)}, but it has {math.prod(sizes)} elements"
        )
    return Values(kind="constant", items=[_typed(item, declared) for item in items])
