"""One complete choice of sizes and values, and the scenario that it makes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from onnxlab.inputs.contents import contents, vocabulary
from onnxlab.inputs.controls import Controls
from onnxlab.inputs.graph_scan import COUNT, Axis, Input, Symbol
from onnxlab.inputs.option import Option, constant
from onnxlab.inputs.overrides import Given
from onnxlab.inputs.phases import Phase
from onnxlab.inputs.sizing import Size, Sizing
from onnxlab.schema.input_plan import FreeAxis, PlannedInput, Scenario, Values

_KEYS_IN_A_MAP = 16


@dataclass(frozen=True)
class Draft:
    phase: Phase
    given: Given
    sizes: Mapping[Symbol, Size] = field(default_factory=dict)
    """Those that differ from the first guess, like `picks`."""
    picks: Mapping[str, tuple[int, str]] = field(default_factory=dict)
    """By input: the number of one of its options, and what was wrong with the first."""

    @cached_property
    def sizing(self) -> Sizing:
        return Sizing(self.phase, self.given, self.sizes)

    def resized(self, symbols: list[Symbol], size: Size) -> "Draft":
        return replace(self, sizes={**self.sizes, **dict.fromkeys(symbols, size)})

    def refilled(self, owners: list[Input], number: int, why: str) -> "Draft":
        return replace(self, picks={**self.picks, **{o.name: (number, why) for o in owners}})

    def options(self, owner: Input) -> list[Option]:
        """The likeliest first. What the user or the phase has set has no alternative."""
        name, survey = owner.name, self.phase.survey
        if name in self.given.real:
            absent = self.given.real[name] is None
            return [Option(Values(kind="absent" if absent else "real"), "given", guessed=False)]
        if name in self.given.values:
            return [Option(self.given.values[name], "given", guessed=False)]
        if name in self.phase.flags:
            value, reason = self.phase.flags[name]
            return [Option(constant(owner, [value]), reason, guessed=False)]
        found: list[Option] = []
        if owner.declared.dtype != "string" and owner.declared.kind != "map":
            found += Controls(owner, survey, self.sizing).options()
        found += contents(owner, survey, self.sizing)
        if owner.declared.optional:
            found.append(Option(Values(kind="absent"), "it is optional"))
        return found

    def _option(self, owner: Input) -> Option:
        options = self.options(owner)
        number, why = self.picks.get(owner.name, (0, ""))
        option = options[min(number, len(options) - 1)]
        if option is options[0]:
            return option
        return Option(option.values, f"{option.reason}; found by trial, as {why}")

    def _keys(self, owner: Input) -> list[int | str]:
        if needs := owner.needed("vocabulary"):
            return [key for key in vocabulary(needs) if isinstance(key, int | str)]
        as_text = owner.declared.key_dtype == "string"
        return [str(key) if as_text else key for key in range(_KEYS_IN_A_MAP)]

    def _free_axis(self, axis: Axis) -> FreeAxis:
        size, reason, guessed, _ = self.sizing.of(axis)
        name = str(axis) if axis.dim else f"{axis} of {axis.input}"
        return FreeAxis(name=name, size=size, reason=reason, guessed=guessed)

    def _planned(self, owner: Input) -> PlannedInput:
        declared, option = owner.declared, self._option(owner)
        real = self.given.real.get(owner.name)
        shape = [self.sizing.of(axis).value for axis in owner.axes]
        free, length = [axis for axis in owner.axes if axis.free], None
        if isinstance(real, list):
            shape = list(getattr(real[0], "shape", ())) if real else []
            free, length = [], len(real)
        elif declared.kind == "sequence":
            free.append(Axis(owner.name, COUNT, None))
            length = self.sizing.of(free[-1]).value
        keys = None
        if declared.kind == "map":
            keys = self._keys(owner) if real is None else list(real)
        return PlannedInput(
            name=owner.name,
            dtype=declared.dtype,
            shape=shape,
            length=length,
            keys=keys,
            free_axes=[self._free_axis(axis) for axis in free],
            values=option.values,
            values_reason=option.reason,
            values_guessed=option.guessed,
        )

    @cached_property
    def scenario(self) -> Scenario:
        name = " ".join(filter(None, (self.phase.name, self.given.label))) or "default"
        inputs = self.phase.survey.inputs.values()
        return Scenario(name=name, inputs=[self._planned(owner) for owner in inputs])
