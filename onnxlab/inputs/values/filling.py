"""A filling, which is one way to fill an input, and shorthands for the common kinds of values."""

from collections.abc import Iterable
from typing import NamedTuple

from onnxlab.inputs.scan.graph_scan import ScannedInput
from onnxlab.schema.input_plan import Item, Values


class Filling(NamedTuple):
    """Values for an input, with the reason that the plan shows for them."""

    values: Values
    reason: str
    guessed: bool = True
    """False if the graph or the user settles the values."""


def constant(input_: ScannedInput, items: Iterable[float]) -> Values:
    """Return these numbers in the input's own type, so that a report shows what is fed."""
    typed: list[Item] = [
        bool(item) if input_.declared.dtype == "bool" else item if input_.is_float else round(item)
        for item in items
    ]
    return Values(kind="constant", items=typed)


def uniform(low: float, high: float) -> Values:
    return Values(kind="uniform", low=low, high=high)


def integers(low: int, high: int) -> Values:
    return Values(kind="integers", low=low, high=high)
