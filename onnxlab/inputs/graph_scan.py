"""All that the graph says about a model's inputs, before any size or value is chosen."""

import re
from dataclasses import dataclass, field
from functools import cached_property

from onnxlab.inputs.axis_uses import Use
from onnxlab.inputs.dataflow import Dataflow
from onnxlab.inputs.needs import Need
from onnxlab.inputs.operands import STEERING
from onnxlab.inputs.roles import AxisRole
from onnxlab.inputs.trees import Thresholds, find_thresholds
from onnxlab.schema.signature import Declared, Dim

COUNT = -1
"""Stands for a sequence's length among the positions of its axes."""


@dataclass(frozen=True)
class Axis:
    input: str
    position: int
    dim: Dim
    uses: tuple[Use, ...] = field(default=(), compare=False)

    @property
    def free(self) -> bool:
        return not isinstance(self.dim, int)

    def __str__(self) -> str:
        if isinstance(self.dim, str):
            return self.dim
        return "length" if self.position == COUNT else f"axis {self.position}"

    def used_as(self, *kinds: str) -> list[Use]:
        return [use for use in self.uses if use.kind in kinds]


@dataclass(frozen=True, eq=False)
class Input:
    declared: Declared
    axes: list[Axis]
    needs: list[Need]

    @property
    def name(self) -> str:
        return self.declared.name

    @property
    def is_float(self) -> bool:
        return self.declared.dtype.startswith(("float", "bfloat", "complex"))

    def needed(self, *kinds: str) -> list[Need]:
        return [need for need in self.needs if need.kind in kinds]

    def named_like(self, pattern: str) -> bool:
        return bool(re.search(pattern, self.name, re.IGNORECASE))


@dataclass(frozen=True, eq=False)
class Symbol:
    """Free axes that share a size."""

    axes: tuple[Axis, ...]
    role: AxisRole
    demand: Use | None = None
    """An operator that settles its size."""
    stated: int | None = None
    """Its size according to the model's metadata."""
    reason: str = ""
    """Why it gets its size, where its role does not say it all."""

    def used_as(self, *kinds: str) -> bool:
        return any(axis.used_as(*kinds) for axis in self.axes)

    def __str__(self) -> str:
        return str(self.axes[0])


@dataclass(frozen=True)
class InputSurvey:
    flow: Dataflow
    inputs: dict[str, Input]
    symbols: list[Symbol]

    @cached_property
    def roles(self) -> set[AxisRole]:
        return {symbol.role for symbol in self.symbols}

    @cached_property
    def thresholds(self) -> dict[str, Thresholds]:
        """By input, those at which tree ensembles test it."""
        widths = {a: s.demand.size for s in self.symbols if s.demand for a in s.axes}
        last = (owner.axes[-1] for owner in self.inputs.values() if owner.axes[1:])
        known = {a.input: a.dim if isinstance(a.dim, int) else widths.get(a, 0) for a in last}
        return find_thresholds(self.flow, known)

    @cached_property
    def scattering(self) -> set[str]:
        """The inputs from whose values the places of a scatter are computed."""
        places = (node.operand(1) for node in self.flow.nodes if node.op.startswith("Scatter"))
        return self.flow.upstream(places, by_shape=False) & self.inputs.keys()

    @cached_property
    def steering(self) -> set[str]:
        """The inputs whose values set how much work is done."""
        return steering_values(self.flow) & self.inputs.keys()


def steering_values(flow: Dataflow) -> set[str]:
    """All from which the amount of work is computed, such as a Loop's trips."""
    operands = (node.operand(STEERING[node.op]) for node in flow.nodes if node.op in STEERING)
    return flow.upstream(operands, by_shape=False)
