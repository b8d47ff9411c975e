"""One way to fill an input."""

from collections.abc import Iterable
from typing import NamedTuple

from onnxlab.inputs.graph_scan import Input
from onnxlab.schema.input_plan import Item, Values


class Option(NamedTuple):
    values: Values
    reason: str
    guessed: bool = True


def constant(owner: Input, items: Iterable[float]) -> Values:
    """In the input's own type, so that a report shows what is fed."""
    typed: list[Item] = [
        bool(item) if owner.declared.dtype == "bool" else item if owner.is_float else round(item)
        for item in items
    ]
    return Values(kind="constant", items=typed)


def uniform(low: float, high: float) -> Values:
    return Values(kind="uniform", low=low, high=high)


def integers(low: int, high: int) -> Values:
    return Values(kind="integers", low=low, high=high)
