"""The axes along which a model's inputs hold several items.

An item is one row of a batch, and an axis is a batch only if its rows stay independent.
"""

import math
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import NamedTuple

import onnx

from onnxlab.inputs.draft import Draft
from onnxlab.inputs.generate import generate
from onnxlab.inputs.plan import Scenario
from onnxlab.inputs.roles import TIMED, AxisRole, is_plain_batch_name
from onnxlab.inputs.rows import OutputsOf, rows_are_independent
from onnxlab.inputs.size_limit import MAX_ELEMENTS
from onnxlab.inputs.sizing import Size
from onnxlab.inputs.survey import Axis, Symbol
from onnxlab.model.graph import signature

_TRIAL_ROWS = 3
_MOST_TRIED_ALONE = 4


class BatchAxes(NamedTuple):
    """Those of a planned scenario's batch axes that are free."""

    axes: Collection[Axis]

    @classmethod
    def of(cls, model: onnx.ModelProto, scenario: Scenario) -> "BatchAxes":
        declared = {each.name: each.shape for each in signature(model)}
        axes = [
            Axis(each.name, position, shape[position] if (shape := declared[each.name]) else None)
            for each in scenario.inputs
            if (position := each.batch_axis) is not None
        ]
        return cls([axis for axis in axes if axis.free])

    def size(self, scenario: Scenario) -> int:
        return scenario.batch or 1

    def resized(self, scenario: Scenario, size: int) -> dict[str, list[int]]:
        shapes = {name: list(shape) for name, shape in scenario.shapes.items()}
        for axis in self.axes:
            shapes[axis.input][axis.position] = size
        return shapes


def _axes(symbols: Iterable[Symbol]) -> list[Axis]:
    return [axis for symbol in symbols for axis in symbol.axes]


class BatchFinder:
    """Checks the axes that only look like a batch. Without `outputs_of`, they are taken for one."""

    def __init__(self, outputs_of: OutputsOf | None) -> None:
        self._outputs_of = outputs_of
        self._known: dict[tuple[Axis, ...], bool] = {}

    def other_roles(self, draft: Draft) -> dict[Symbol, AxisRole]:
        """For a draft that runs: the symbols that were wrongly taken for a batch and, if the
        model is time-major, the one that is."""
        symbols = draft.phase.survey.symbols
        doubted = [each for each in symbols if each.role == "batch" and _is_doubtful(draft, each)]
        if not doubted or not self._mix(draft, doubted):
            return {}
        named = [each for each in doubted if each.axes[0].dim]
        if len(doubted) == len(named) and 1 < len(named) <= _MOST_TRIED_ALONE:
            doubted = [each for each in named if self._mix(draft, [each])] or doubted
        roles: dict[Symbol, AxisRole] = dict.fromkeys(doubted, "sequence")
        owners = {axis.input for axis in _axes(doubted)}
        beside = [
            each
            for each in symbols
            if each.role in TIMED and each.axes[0].input in owners and not each.used_as(*TIMED)
        ]
        if beside and self._independent(_with_rows(draft, beside), _axes(beside)):
            roles |= dict.fromkeys(beside, "batch")
        return roles

    def counted(self, draft: Draft) -> Scenario:
        """The draft's scenario, with its batch axes marked and its items counted."""
        symbols = (s for s in draft.phase.survey.symbols if s.role in ("batch", "bags"))
        shapes = draft.scenario.shapes
        axes = [axis for axis in _axes(symbols) if axis.position < len(shapes.get(axis.input, ()))]
        axes = axes or self._fixed_batch(draft)
        positions = {axis.input: axis.position for axis in reversed(axes)}
        inputs = [
            each.model_copy(update={"batch_axis": positions.get(each.name)})
            for each in draft.scenario.inputs
        ]
        batch = max((shapes[axis.input][axis.position] for axis in axes), default=1)
        return draft.scenario.model_copy(update={"inputs": inputs, "batch": max(1, batch)})

    def _fixed_batch(self, draft: Draft) -> list[Axis]:
        """The largest input shows which size it has, and others of that size go along."""
        shapes = draft.scenario.shapes
        owners = (each for each in draft.phase.survey.inputs.values() if each.declared.shape)
        tensors = [
            each for each in owners if shapes.get(each.name) and each.declared.kind == "tensor"
        ]
        tensors.sort(key=lambda each: math.prod(shapes[each.name]), reverse=True)
        fixed = [axis for each in tensors for axis in each.axes if not axis.free]
        if proven := [axis for axis in fixed if axis.used_as("batch")]:
            return [axis for axis in proven if axis.dim == proven[0].dim]
        if not tensors or (first := tensors[0].axes[0]).free or first.uses:
            return []
        if len(tensors[0].axes) == 1 and tensors[0].is_float:
            return []  # One vector.
        alike = [each.axes[0] for each in tensors if each.axes[0].dim == first.dim]
        return alike if first.dim != 1 and self._independent(draft, alike) else []

    def _mix(self, draft: Draft, symbols: list[Symbol]) -> bool:
        batch = [each for each in draft.phase.survey.symbols if each.role == "batch"]
        return self._independent(_with_rows(draft, batch), _axes(symbols)) is False

    def _independent(self, draft: Draft, axes: list[Axis]) -> bool | None:
        if self._outputs_of and (key := tuple(axes)) not in self._known:
            if draft.scenario.elements > MAX_ELEMENTS:
                return None
            feed = generate(draft.scenario, draft.given.real)
            positions = {axis.input: axis.position for axis in axes}
            found = rows_are_independent(draft.phase.survey.flow, feed, positions, self._outputs_of)
            if found is not None:
                self._known[key] = found
        return self._known.get(tuple(axes))


def _is_doubtful(draft: Draft, symbol: Symbol) -> bool:
    """A trial of a large model is slow, so `batch` in front of another free axis is believed."""
    axes = draft.phase.survey.inputs[symbol.axes[0].input].axes
    believed = is_plain_batch_name(str(symbol)) and any(axis.free for axis in axes[1:])
    return not symbol.used_as("batch") and not (believed and symbol.axes[0].position == 0)


def _with_rows(draft: Draft, symbols: list[Symbol]) -> Draft:
    """With a few rows along these axes, unless the user has set how many."""
    open_ = [each for each in symbols if each not in draft.sizing.fixed]
    return draft.resized(open_, Size(_TRIAL_ROWS, ""))


def recast(draft: Draft, roles: dict[Symbol, AxisRole]) -> Draft:
    """The first guess, had these symbols been given these roles."""
    survey = draft.phase.survey
    reasons = {
        "batch": "a batch of one, as a trial shows that its rows are independent",
        "sequence": "a common sequence length, as a trial shows that its rows affect each other",
    }
    symbols = [
        replace(each, role=roles[each], reason=reasons[roles[each]]) if each in roles else each
        for each in survey.symbols
    ]
    return Draft(replace(draft.phase, survey=replace(survey, symbols=symbols)), draft.given)
