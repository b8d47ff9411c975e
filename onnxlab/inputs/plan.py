"""The input plan: recipes, with their reasons, from which every host makes the same tensors."""

from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from onnxlab.document import Document, Notice


class Values(Document):
    kind: Literal["uniform", "integers", "constant"]
    low: int | float = 0
    high: int | float = 0
    """Integers may equal it; uniform values stay below it."""
    items: list[int | float] = Field(default_factory=list)
    """A constant's elements, repeated to fill the tensor."""

    def __str__(self) -> str:
        if self.kind == "constant":
            return ", ".join(f"{item:g}" for item in self.items)
        return f"{self.kind} {self.low:g} to {self.high:g}"


class PlannedInput(Document):
    name: str
    dtype: str
    shape: list[int]
    shape_reason: str
    shape_guessed: bool
    values: Values
    values_reason: str
    values_guessed: bool


class Scenario(Document):
    """One set of inputs. Only results of the same scenario are set against each other."""

    name: str
    inputs: list[PlannedInput]

    @property
    def shapes(self) -> dict[str, list[int]]:
        return {planned.name: planned.shape for planned in self.inputs}


class InputPlan(Document):
    format: Literal[1] = 1
    scenarios: list[Scenario]
    warnings: list[Notice] = Field(default_factory=list)


def shape_text(shape: Sequence[int]) -> str:
    """As `--shape` takes it."""
    return "x".join(map(str, shape)) or "scalar"
