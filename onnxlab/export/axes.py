"""Parses --dynamic, which names the axes that are to stay dynamic."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from onnxlab.errors import InputError, choices_hint

_FORM = re.compile(r"(?:(?P<input>.+):)?(?P<axis>-?\d{1,2})=(?P<name>[A-Za-z_]\w*)", re.ASCII)
_EXAMPLE = "For example: --dynamic 0=batch --dynamic input_ids:1=sequence"


class Axis(NamedTuple):
    """One value of --dynamic."""

    input: str | None
    """None stands for every input that has an axis with this number."""
    number: int
    name: str


def parse_axes(texts: Sequence[str]) -> list[Axis]:
    axes = []
    for text in (part.strip() for each in texts for part in each.split(",")):
        if not (found := _FORM.fullmatch(text)):
            message = f"--dynamic takes [INPUT:]AXIS=NAME, not {text!r}."
            raise InputError("invalid_flag", message, _EXAMPLE)
        axes.append(Axis(found["input"], int(found["axis"]), found["name"]))
    return axes


def locate(axes: Sequence[Axis], ranks: Mapping[str, int]) -> dict[tuple[str, int], str]:
    """Return the axes' names by input and number. A name for one input overrides one for all."""
    names: dict[tuple[str, int], str] = {}
    for axis in sorted(axes, key=lambda each: each.input is not None):
        if axis.input and axis.input not in ranks:
            message = f"--dynamic names the input {axis.input!r}, which the model does not have."
            raise InputError("unknown_input", message, choices_hint(axis.input, ranks, "inputs"))
        meant = [axis.input] if axis.input else ranks
        if not (having := [name for name in meant if -ranks[name] <= axis.number < ranks[name]]):
            message = f"There is no axis {axis.number} in {axis.input or 'any input'}."
            raise InputError("invalid_flag", message, f"Axes count from 0. {_EXAMPLE}")
        names |= {(name, axis.number % ranks[name]): axis.name for name in having}
    return names
