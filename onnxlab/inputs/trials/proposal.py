"""A proposal, which is one complete choice of sizes and values for a model's inputs."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from onnxlab.inputs.overrides import GIVEN, GivenInputs
from onnxlab.inputs.scan.dataflow import Dataflow
from onnxlab.inputs.scan.graph_scan import (
    SEQUENCE_LENGTH,
    Axis,
    GraphScan,
    ScannedInput,
    SizeSymbol,
)
from onnxlab.inputs.sizes.phases import Phase
from onnxlab.inputs.sizes.sizing import Size, Sizing
from onnxlab.inputs.values.controls import ControlRules
from onnxlab.inputs.values.data import data_fillings, vocabulary
from onnxlab.inputs.values.filling import Filling, constant
from onnxlab.schema.input_plan import FreeAxis, PlannedInput, Scenario, Values

_KEYS_IN_A_MAP = 16


@dataclass(frozen=True)
class Proposal:
    """A first guess for one phase, with the changes that a search has made to it.

    A proposal is cheap: it holds no tensors, and its `scenario` only says how to make them.
    """

    phase: Phase
    given: GivenInputs
    sizes: Mapping[SizeSymbol, Size] = field(default_factory=dict)
    """The sizes that differ from the first guess."""
    picks: Mapping[str, tuple[int, str]] = field(default_factory=dict)
    """The fillings that differ from the first guess: by input, a position in `fillings` and what
    was wrong with the first."""

    @property
    def scan(self) -> GraphScan:
        return self.phase.scan

    @property
    def flow(self) -> Dataflow:
        return self.scan.flow

    @cached_property
    def sizing(self) -> Sizing:
        return Sizing(self.phase, self.given, self.sizes)

    def resized(self, symbols: list[SizeSymbol], size: Size) -> "Proposal":
        """Return the proposal with these symbols at this size."""
        return replace(self, sizes={**self.sizes, **dict.fromkeys(symbols, size)})

    def refilled(self, inputs: list[ScannedInput], number: int, why: str) -> "Proposal":
        """Return the proposal with each of these inputs at its filling of this number."""
        return replace(self, picks={**self.picks, **{i.name: (number, why) for i in inputs}})

    def fillings(self, input_: ScannedInput) -> list[Filling]:
        """Return the ways to fill an input, the likeliest first.

        An input that the user or the phase has set has only one.
        """
        name, scan = input_.name, self.scan
        if name in self.given.real:
            absent = self.given.real[name] is None
            return [Filling(Values(kind="absent" if absent else "real"), GIVEN, guessed=False)]
        if name in self.given.values:
            return [Filling(self.given.values[name], GIVEN, guessed=False)]
        if name in self.phase.flags:
            value, reason = self.phase.flags[name]
            return [Filling(constant(input_, [value]), reason, guessed=False)]
        found: list[Filling] = []
        if input_.declared.dtype != "string" and input_.declared.kind != "map":
            found += ControlRules(input_, scan, self.sizing).fillings()
        found += data_fillings(input_, scan, self.sizing)
        if input_.declared.optional:
            found.append(Filling(Values(kind="absent"), "it is optional"))
        return found

    def _chosen_filling(self, input_: ScannedInput) -> Filling:
        fillings = self.fillings(input_)
        number, why = self.picks.get(input_.name, (0, ""))
        filling = fillings[min(number, len(fillings) - 1)]
        if filling is fillings[0]:
            return filling
        return Filling(filling.values, f"{filling.reason}; found by trial, as {why}")

    def _keys(self, input_: ScannedInput) -> list[int | str]:
        """Return the keys of an input that is a map."""
        if uses := input_.used_as("vocabulary"):
            return [key for key in vocabulary(uses) if isinstance(key, int | str)]
        as_text = input_.declared.key_dtype == "string"
        return [str(key) if as_text else key for key in range(_KEYS_IN_A_MAP)]

    def _free_axis(self, axis: Axis) -> FreeAxis:
        size, reason, guessed, _ = self.sizing.of(axis)
        name = str(axis) if axis.dim else f"{axis} of {axis.input}"
        return FreeAxis(name=name, size=size, reason=reason, guessed=guessed)

    def _planned_input(self, input_: ScannedInput) -> PlannedInput:
        declared, filling = input_.declared, self._chosen_filling(input_)
        real = self.given.real.get(input_.name)
        shape = [self.sizing.of(axis).value for axis in input_.axes]
        free, length = [axis for axis in input_.axes if axis.free], None
        if isinstance(real, list):
            shape = list(getattr(real[0], "shape", ())) if real else []
            free, length = [], len(real)
        elif declared.kind == "sequence":
            free.append(Axis(input_.name, SEQUENCE_LENGTH, None))
            length = self.sizing.of(free[-1]).value
        keys = None
        if declared.kind == "map":
            keys = self._keys(input_) if real is None else list(real)
        return PlannedInput(
            name=input_.name,
            dtype=declared.dtype,
            shape=shape,
            length=length,
            keys=keys,
            free_axes=[self._free_axis(axis) for axis in free],
            values=filling.values,
            values_reason=filling.reason,
            values_guessed=filling.guessed,
        )

    @cached_property
    def scenario(self) -> Scenario:
        name = " ".join(filter(None, (self.phase.name, self.given.label))) or "default"
        inputs = self.scan.inputs.values()
        return Scenario(name=name, inputs=[self._planned_input(input_) for input_ in inputs])
