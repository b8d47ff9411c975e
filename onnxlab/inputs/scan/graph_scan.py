"""The result of a graph scan: all that the graph says about a model's inputs."""

import re
from dataclasses import dataclass, field
from functools import cached_property

from onnxlab.inputs.scan.axis_uses import AxisUse
from onnxlab.inputs.scan.dataflow import Dataflow
from onnxlab.inputs.scan.operands import WORK_OPERANDS
from onnxlab.inputs.scan.roles import AxisRole
from onnxlab.inputs.scan.trees import Thresholds, find_thresholds
from onnxlab.inputs.scan.value_uses import ValueUse
from onnxlab.model.graph import Node, Value
from onnxlab.schema.signature import Declared, Dim

SEQUENCE_LENGTH = -1
"""The `position` of the pseudo-axis that stands for the length of a sequence input."""


@dataclass(frozen=True)
class Axis:
    """One axis of one input, with what the operators that it reaches tell about it."""

    input: str
    position: int
    dim: Dim
    uses: tuple[AxisUse, ...] = field(default=(), compare=False)

    @property
    def free(self) -> bool:
        return not isinstance(self.dim, int)

    def __str__(self) -> str:
        if isinstance(self.dim, str):
            return self.dim
        return "length" if self.position == SEQUENCE_LENGTH else f"axis {self.position}"

    def used_as(self, *kinds: str) -> list[AxisUse]:
        return [use for use in self.uses if use.kind in kinds]


@dataclass(frozen=True, eq=False)
class ScannedInput:
    """One of the model's inputs, with its axes and the uses of its values."""

    declared: Declared
    axes: list[Axis]
    value_uses: list[ValueUse]

    @property
    def name(self) -> str:
        return self.declared.name

    @property
    def is_float(self) -> bool:
        return self.declared.dtype.startswith(("float", "bfloat", "complex"))

    def used_as(self, *kinds: str) -> list[ValueUse]:
        """Return the uses of these kinds, the nearest first."""
        return [use for use in self.value_uses if use.kind in kinds]

    def named_like(self, pattern: str) -> bool:
        """Whether the name holds this regular expression, in any case."""
        return bool(re.search(pattern, self.name, re.IGNORECASE))


@dataclass(frozen=True, eq=False)
class SizeSymbol:
    """Free axes that share one size, mostly because the model gives them one name."""

    axes: tuple[Axis, ...]
    role: AxisRole
    demand: AxisUse | None = None
    """The use by which an operator settles the size, if one does."""
    stated: int | None = None
    """The size according to the model's metadata."""
    reason: str = ""
    """Why the symbol gets its size, if its role does not say it all."""

    def used_as(self, *kinds: str) -> bool:
        return any(axis.used_as(*kinds) for axis in self.axes)

    def __str__(self) -> str:
        return str(self.axes[0])


@dataclass(frozen=True)
class GraphScan:
    """What is known of a model's inputs before any size or value is chosen."""

    flow: Dataflow
    inputs: dict[str, ScannedInput]
    symbols: list[SizeSymbol]

    def axes_used_at(self, node: Node, kind: str) -> list[Axis]:
        """Return the inputs' axes that this node uses in this way."""
        axes = (axis for input_ in self.inputs.values() for axis in input_.axes)
        return [axis for axis in axes if any(use.node is node for use in axis.used_as(kind))]

    @cached_property
    def roles(self) -> set[AxisRole]:
        return {symbol.role for symbol in self.symbols}

    @cached_property
    def thresholds(self) -> dict[str, Thresholds]:
        """For each input, the thresholds at which tree ensembles test it."""
        widths = {a: s.demand.size for s in self.symbols if s.demand for a in s.axes}
        last = (input_.axes[-1] for input_ in self.inputs.values() if input_.axes[1:])
        known = {a.input: a.dim if isinstance(a.dim, int) else widths.get(a, 0) for a in last}
        return find_thresholds(self.flow, known)

    @cached_property
    def scatter_inputs(self) -> set[str]:
        """The names of the inputs from whose values the indices of a scatter are computed."""
        places = (node.input(1) for node in self.flow.nodes if node.op_type.startswith("Scatter"))
        return self.flow.inputs_behind(places, by_shape=False)

    @cached_property
    def work_inputs(self) -> set[str]:
        """The names of the inputs whose values set how much work is done."""
        return self.flow.inputs_behind(work_operands(self.flow), by_shape=False)


def work_operands(flow: Dataflow) -> list[Value | None]:
    """Return the operands that set how much work is done, such as a Loop's trip count."""
    return [
        node.input(WORK_OPERANDS[node.op_type])
        for node in flow.nodes
        if node.op_type in WORK_OPERANDS
    ]
