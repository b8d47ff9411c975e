"""The axes along which a model's inputs hold several items.

An item is one row of a batch, and an axis is a batch only if its rows stay independent.
"""

import math
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import NamedTuple

import onnx

from onnxlab.inputs.dataflow import Dataflow
from onnxlab.inputs.draft import Draft
from onnxlab.inputs.generate import generate
from onnxlab.inputs.graph_scan import Axis, Symbol
from onnxlab.inputs.operands import CONVOLUTIONS, RECURRENT
from onnxlab.inputs.roles import TIMED, AxisRole, is_plain_batch_name, role_by_name
from onnxlab.inputs.rows import OutputsOf, rows_are_independent
from onnxlab.inputs.size_limit import MAX_ELEMENTS
from onnxlab.inputs.sizing import Size
from onnxlab.model.graph import element_count, signature
from onnxlab.schema.input_plan import Scenario

_TRIAL_ROWS = 3
_MOST_TRIED_ALONE = 4
_MOST_WEIGHTS_TRIED = 50_000_000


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
        survey = draft.phase.survey
        mixing = self._mixing(draft)
        timed = [each for each in survey.symbols if each.role in TIMED]
        steps = {axis.input for axis in _axes([*mixing, *timed]) if axis.position == 0}
        second = [
            each
            for each in timed
            if each.role == "sequence" and not each.used_as(*TIMED)
            if any(axis.position == 1 and axis.input in steps for axis in each.axes)
        ]
        roles: dict[Symbol, AxisRole] = {}
        if second and self._independent(_with_rows(draft, [*mixing, *second]), _axes(second)):
            roles = dict.fromkeys(second, "batch")
        for each in mixing:
            # A model may pool a true batch into a loss, or score every pair in it.
            after = survey.inputs[each.axes[0].input].axes[1:2]
            if roles or not is_plain_batch_name(str(each)) or [a.dim for a in after] == [1]:
                roles[each] = "frames" if each.used_as("batch") else "sequence"
        return roles

    def counted(self, draft: Draft) -> Scenario:
        """The draft's scenario, with its batch axes marked and its items counted."""
        symbols = (s for s in draft.phase.survey.symbols if s.role in ("batch", "bags"))
        shapes = draft.scenario.shapes
        axes = [axis for axis in _axes(symbols) if axis.position < len(shapes.get(axis.input, ()))]
        axes = axes or self._fixed_batch(draft)
        batch = max((_items(draft, shapes, axis) for axis in axes), default=1)
        named = any(is_plain_batch_name(str(axis)) or _holds_offsets(draft, axis) for axis in axes)
        if batch > 1 and not named and self._independent(draft, axes) is False:
            axes, batch = [], 1
        positions = {axis.input: axis.position for axis in reversed(axes)}
        inputs = [
            each.model_copy(update={"batch_axis": positions.get(each.name)})
            for each in draft.scenario.inputs
        ]
        return draft.scenario.model_copy(update={"inputs": inputs, "batch": max(1, batch)})

    def _fixed_batch(self, draft: Draft) -> list[Axis]:
        """The largest input shows which size it has, and others of that size go along."""
        survey, shapes = draft.phase.survey, draft.scenario.shapes
        owners = (each for each in survey.inputs.values() if each.declared.kind == "tensor")
        tensors = [each for each in owners if each.declared.shape and shapes.get(each.name)]
        tensors.sort(key=lambda each: math.prod(shapes[each.name]), reverse=True)
        fixed = [axis for each in tensors for axis in each.axes if not axis.free]
        if proven := [axis for axis in fixed if axis.used_as("batch")]:
            return [axis for axis in proven if axis.dim == proven[0].dim]
        if not tensors or (len(tensors[0].axes) == 1 and tensors[0].is_float):
            return []  # One vector.
        outputs = (each.type.tensor_type.shape.dim for each in survey.flow.model.graph.output)
        leading = {dims[0].dim_value for dims in outputs if dims}
        # A time-major model has its batch second, and its features after that.
        for axis in tensors[0].axes[: 2 if tensors[0].axes[2:] else 1]:
            if axis.dim == 1:
                break
            alike = [a for a in fixed if (a.position, a.dim) == (axis.position, axis.dim)]
            found = False if axis.free or axis.uses else self._independent(draft, alike)
            if found or (found is None and not axis.position and axis.dim in leading):
                return alike
        return []

    def _mixing(self, draft: Draft) -> list[Symbol]:
        """The symbols that were taken for a batch, and whose rows affect each other."""
        batch = [each for each in draft.phase.survey.symbols if each.role == "batch"]
        doubted = [each for each in batch if _is_doubtful(draft, each)]

        def mix(symbols: list[Symbol]) -> bool:
            return self._independent(_with_rows(draft, batch), _axes(symbols)) is False

        if not (doubted and mix(doubted)):
            return []
        if all(each.axes[0].dim for each in doubted) and 1 < len(doubted) <= _MOST_TRIED_ALONE:
            return [each for each in doubted if mix([each])] or doubted
        return doubted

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


def _holds_offsets(draft: Draft, axis: Axis) -> bool:
    return bool(draft.phase.survey.inputs[axis.input].needed("offsets"))


def _items(draft: Draft, shapes: dict[str, list[int]], axis: Axis) -> int:
    """Offsets may hold the last bag's end as well."""
    closed = any(need.items[0] for need in draft.phase.survey.inputs[axis.input].needed("offsets"))
    return shapes[axis.input][axis.position] - closed


def _is_doubtful(draft: Draft, symbol: Symbol) -> bool:
    """A convolution's batch may be the frames of one clip. A trial of a decoder or a large model
    is slow, so its `batch` is believed."""
    flow = draft.phase.survey.flow
    plain = is_plain_batch_name(str(symbol))
    if uses := [use for axis in symbol.axes for use in axis.used_as("batch")]:
        recurs = any(node.op in RECURRENT for node in flow.nodes)
        timed = role_by_name(str(symbol)) == "sequence" or (recurs and not plain)
        return timed and all(use.node.op in CONVOLUTIONS for use in uses)
    return not plain or not (draft.phase.tokens or _is_large(flow))


def _is_large(flow: Dataflow) -> bool:
    return sum(map(element_count, flow.tensors.values())) > _MOST_WEIGHTS_TRIED


def _with_rows(draft: Draft, symbols: list[Symbol]) -> Draft:
    """With a few rows along these axes, unless the user or the search has set how many."""
    open_ = [s for s in symbols if s not in draft.sizing.fixed and s not in draft.sizes]
    return draft.resized(open_, Size(_TRIAL_ROWS, ""))


def recast(draft: Draft, roles: dict[Symbol, AxisRole]) -> Draft:
    """The first guess, had these symbols been given these roles."""
    survey = draft.phase.survey
    reasons = {
        "batch": "a batch of one, as a trial shows that its rows are independent",
        "frames": "a short clip, as a trial shows that its rows affect each other",
        "sequence": "a common sequence length, as a trial shows that its rows affect each other",
    }
    symbols = [
        replace(each, role=roles[each], reason=reasons[roles[each]]) if each in roles else each
        for each in survey.symbols
    ]
    return Draft(replace(draft.phase, survey=replace(survey, symbols=symbols)), draft.given)
