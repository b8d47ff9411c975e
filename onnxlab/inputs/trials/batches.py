"""Finds the batch axes of a model's inputs, and checks the doubtful ones by trial.

An item is one row of a batch, and an axis is a batch only if its rows stay independent. Throughput
counts items, so a sequence that is taken for a batch would inflate it.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import onnx

from onnxlab.inputs.generate import generate
from onnxlab.inputs.scan.dataflow import Dataflow
from onnxlab.inputs.scan.graph_scan import Axis, SizeSymbol
from onnxlab.inputs.scan.operands import CONVOLUTIONS, RECURRENT
from onnxlab.inputs.scan.roles import TIME_ROLES, AxisRole, is_plain_batch_name, role_by_name
from onnxlab.inputs.size_limit import MAX_ELEMENTS
from onnxlab.inputs.sizes.sizing import Size
from onnxlab.inputs.trials.proposal import Proposal
from onnxlab.model.graph import Node
from onnxlab.model.protos import element_count, signature
from onnxlab.schema.input_plan import Scenario

_TRIAL_ROWS = 3
_MAX_TRIED_ALONE = 4
_MAX_WEIGHTS_TRIED = 50_000_000
OutputsOf = Callable[[Mapping[str, Any]], Mapping[str, Any] | None]
"""Runs the model on one feed and returns its outputs, or None if the model fails."""

_ROUNDING = 1e-3
"""How much the kept row may change, as a share of the change in the rows that were replaced."""
_RESCALING = 0.3
"""The same limit for a model that takes one scale for the whole batch, whose items then disturb
each other a little."""


class BatchAxes(NamedTuple):
    """The batch axes of a planned scenario that are free, and so can be resized."""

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
        """Return the shapes of the scenario's inputs at another batch size."""
        shapes = {name: list(shape) for name, shape in scenario.shapes.items()}
        for axis in self.axes:
            shapes[axis.input][axis.position] = size
        return shapes


def _axes(symbols: Iterable[SizeSymbol]) -> list[Axis]:
    return [axis for symbol in symbols for axis in symbol.axes]


class BatchFinder:
    """Checks the axes that only look like a batch. Without `outputs_of`, they all count as one."""

    def __init__(self, outputs_of: OutputsOf | None) -> None:
        self._outputs_of = outputs_of
        self._known: dict[tuple[Axis, ...], bool] = {}

    def other_roles(self, proposal: Proposal) -> dict[SizeSymbol, AxisRole]:
        """Return the roles that trials correct in a proposal that runs.

        They are those of the symbols that were wrongly taken for a batch and, if the model is
        time-major, of the symbol that is one.
        """
        scan = proposal.scan
        mixing = self._mixing(proposal)
        timed = [each for each in scan.symbols if each.role in TIME_ROLES]
        steps = {axis.input for axis in _axes([*mixing, *timed]) if axis.position == 0}
        second = [
            each
            for each in timed
            if each.role == "sequence" and not each.used_as(*TIME_ROLES)
            if any(axis.position == 1 and axis.input in steps for axis in each.axes)
        ]
        roles: dict[SizeSymbol, AxisRole] = {}
        if second and self._independent(_with_rows(proposal, [*mixing, *second]), _axes(second)):
            roles = dict.fromkeys(second, "batch")
        for each in mixing:
            # A model may pool a true batch into a loss, or score every pair in it.
            after = scan.inputs[each.axes[0].input].axes[1:2]
            if roles or not is_plain_batch_name(str(each)) or [a.dim for a in after] == [1]:
                roles[each] = "frames" if each.used_as("batch") else "sequence"
        return roles

    def counted(self, proposal: Proposal) -> Scenario:
        """Return the proposal's scenario, with its batch axes marked and its items counted."""
        symbols = (s for s in proposal.scan.symbols if s.role in ("batch", "bags"))
        shapes = proposal.scenario.shapes
        axes = [axis for axis in _axes(symbols) if axis.position < len(shapes.get(axis.input, ()))]
        axes = axes or self._fixed_batch(proposal)
        batch = max((_count_items(proposal, shapes, axis) for axis in axes), default=1)
        named = any(
            is_plain_batch_name(str(axis)) or _holds_offsets(proposal, axis) for axis in axes
        )
        if batch > 1 and not named and self._independent(proposal, axes) is False:
            axes, batch = [], 1
        positions = {axis.input: axis.position for axis in reversed(axes)}
        inputs = [
            each.model_copy(update={"batch_axis": positions.get(each.name)})
            for each in proposal.scenario.inputs
        ]
        return proposal.scenario.model_copy(update={"inputs": inputs, "batch": max(1, batch)})

    def _fixed_batch(self, proposal: Proposal) -> list[Axis]:
        """Return the fixed axes that are a batch.

        The largest input shows which size the batch has, and other inputs of that size go along.
        """
        scan, shapes = proposal.scan, proposal.scenario.shapes
        inputs = (each for each in scan.inputs.values() if each.declared.kind == "tensor")
        tensors = [each for each in inputs if each.declared.shape and shapes.get(each.name)]
        tensors.sort(key=lambda each: math.prod(shapes[each.name]), reverse=True)
        fixed = [axis for each in tensors for axis in each.axes if not axis.free]
        if proven := [axis for axis in fixed if axis.used_as("batch")]:
            return [axis for axis in proven if axis.dim == proven[0].dim]
        if not tensors or (len(tensors[0].axes) == 1 and tensors[0].is_float):
            return []  # One vector.
        outputs = (each.type.tensor_type.shape.dim for each in scan.flow.graph.model.graph.output)
        leading = {dims[0].dim_value for dims in outputs if dims}
        # A time-major model has its batch second, and its features after that.
        for axis in tensors[0].axes[: 2 if tensors[0].axes[2:] else 1]:
            if axis.dim == 1:
                break
            alike = [a for a in fixed if (a.position, a.dim) == (axis.position, axis.dim)]
            found = False if axis.free or axis.uses else self._independent(proposal, alike)
            if found or (found is None and not axis.position and axis.dim in leading):
                return alike
        return []

    def _mixing(self, proposal: Proposal) -> list[SizeSymbol]:
        """Return the symbols that were taken for a batch, though their rows affect each other."""
        batch = [each for each in proposal.scan.symbols if each.role == "batch"]
        doubted = [each for each in batch if _is_doubtful(proposal, each)]

        def mix(symbols: list[SizeSymbol]) -> bool:
            return self._independent(_with_rows(proposal, batch), _axes(symbols)) is False

        if not (doubted and mix(doubted)):
            return []
        if all(each.axes[0].dim for each in doubted) and 1 < len(doubted) <= _MAX_TRIED_ALONE:
            return [each for each in doubted if mix([each])] or doubted
        return doubted

    def _independent(self, proposal: Proposal, axes: list[Axis]) -> bool | None:
        """Whether the rows along these axes are independent. None if no trial could show it."""
        if self._outputs_of and (key := tuple(axes)) not in self._known:
            if proposal.scenario.elements > MAX_ELEMENTS:
                return None
            feed = generate(proposal.scenario, proposal.given.real)
            positions = {axis.input: axis.position for axis in axes}
            found = _rows_are_independent(proposal.flow, feed, positions, self._outputs_of)
            if found is not None:
                self._known[key] = found
        return self._known.get(tuple(axes))


def _holds_offsets(proposal: Proposal, axis: Axis) -> bool:
    return bool(proposal.scan.inputs[axis.input].used_as("offsets"))


def _count_items(proposal: Proposal, shapes: dict[str, list[int]], axis: Axis) -> int:
    """Count the items along a batch axis. Offsets may hold the last bag's end as well."""
    closed = any(use.items[0] for use in proposal.scan.inputs[axis.input].used_as("offsets"))
    return shapes[axis.input][axis.position] - closed


def _is_doubtful(proposal: Proposal, symbol: SizeSymbol) -> bool:
    """Whether a symbol that was taken for a batch should be checked by trial.

    A convolution's batch may be the frames of one clip. A trial of a decoder or a large model is
    slow, so an axis that they call `batch` is believed.
    """
    flow = proposal.flow
    plain = is_plain_batch_name(str(symbol))
    if uses := [use for axis in symbol.axes for use in axis.used_as("batch")]:
        recurs = any(node.op_type in RECURRENT for node in flow.nodes)
        timed = role_by_name(str(symbol)) == "sequence" or (recurs and not plain)
        return timed and all(use.node.op_type in CONVOLUTIONS for use in uses)
    return not plain or not (proposal.phase.tokens or _is_large(flow))


def _is_large(flow: Dataflow) -> bool:
    weights = (each.stored for body in flow.graph.bodies for each in body.initializers.values())
    return sum(map(element_count, filter(None, weights))) > _MAX_WEIGHTS_TRIED


def _with_rows(proposal: Proposal, symbols: list[SizeSymbol]) -> Proposal:
    """Put a few rows along these axes, unless the user or the search has set how many."""
    unset = [s for s in symbols if s not in proposal.sizing.fixed and s not in proposal.sizes]
    return proposal.resized(unset, Size(_TRIAL_ROWS, ""))


def with_roles(proposal: Proposal, roles: dict[SizeSymbol, AxisRole]) -> Proposal:
    """Return the first guess as it would have been, had these symbols had these roles."""
    scan = proposal.scan
    reasons = {
        "batch": "a batch of one, as a trial shows that its rows are independent",
        "frames": "a short clip, as a trial shows that its rows affect each other",
        "sequence": "a common sequence length, as a trial shows that its rows affect each other",
    }
    symbols = [
        replace(each, role=roles[each], reason=reasons[roles[each]]) if each in roles else each
        for each in scan.symbols
    ]
    return Proposal(replace(proposal.phase, scan=replace(scan, symbols=symbols)), proposal.given)


def _takes_one_scale(node: Node) -> bool:
    """Whether a node takes one scale for the whole tensor, as dynamic quantization does.

    So does sound that is normalized by its peak.
    """
    of_all = not (node.input(1) or node.attribute("axes"))
    return node.op_type.startswith("DynamicQuantize") or (
        node.op_type in ("ReduceMax", "ReduceMin") and of_all
    )


def _all_like(row: int, feed: Mapping[str, Any], axes: Mapping[str, int]) -> dict[str, Any]:
    """Return the feed with every row replaced by this one, whose values are known to be valid."""
    copies = {
        name: feed[name].take([row], axis).repeat(feed[name].shape[axis], axis)
        for name, axis in axes.items()
    }
    return {**feed, **copies}


def _change(before: Any, after: Any) -> np.ndarray | None:
    """Return how much each element of an output changed. None if it cannot be subtracted."""
    if isinstance(before, list) and before and all(isinstance(each, dict) for each in before):
        before, after = (np.array([[*row.values()] for row in each]) for each in (before, after))
    if not isinstance(before, np.ndarray) or before.shape != np.shape(after):
        return None
    if before.dtype.kind != "f":
        return np.asarray(before != after, np.float32)
    with np.errstate(invalid="ignore", over="ignore"):
        return np.asarray(np.nan_to_num(np.abs(before.astype(np.float32) - after), posinf=0))


def _changes(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[np.ndarray]:
    found = (_change(before[name], after[name]) for name in before)
    return [each for each in found if each is not None and each.any()]


def _by_row(change: np.ndarray, rows: int) -> Iterator[np.ndarray]:
    """Yield the mean change of each row, for every way in which the output could hold the rows."""
    for axis, size in enumerate(change.shape):
        if size % rows == 0:
            along = np.moveaxis(change, axis, 0).reshape(size, -1).mean(axis=1, dtype=np.float64)
            yield along.reshape(rows, -1).mean(axis=1)
            yield along.reshape(-1, rows).mean(axis=0)


def _rows_are_independent(
    flow: Dataflow, feed: Mapping[str, Any], axes: Mapping[str, int], outputs_of: OutputsOf
) -> bool | None:
    """Find by trial whether one row's part of the outputs stays the same when the others change.

    `axes` holds, by input, the axis along which the rows lie. The answer is None if the trial shows
    nothing: the rows are alike, the model fails, or its outputs are random or of varying shape.
    """
    if not all(isinstance(feed.get(name), np.ndarray) for name in axes):
        return None
    rows, *others = {feed[name].shape[axis] for name, axis in axes.items()}
    if others or rows < 2 or not (before := outputs_of(feed)):
        return None
    limit = _RESCALING if any(map(_takes_one_scale, flow.nodes)) else _ROUNDING
    for kept in (0, rows - 1):  # A causal model's first row depends on no other.
        after = outputs_of(_all_like(kept, feed, axes))
        if not (after and (changes := _changes(before, after))):
            return None
        # The largest output decides, since a loss or a count may sum up a true batch.
        change = max(changes, key=np.size)
        if not any(each[kept] <= limit * each.max() for each in _by_row(change, rows)):
            noise = _changes(before, outputs_of(feed) or after)
            return None if any(each.max() > _ROUNDING * change.max() for each in noise) else False
    return True
