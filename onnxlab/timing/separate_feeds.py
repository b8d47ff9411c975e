"""Inputs for a model that cannot take the candidate's: as near to those as it allows.

A caller pays for each call, so the two are still timed against each other. Whatever need not differ
is kept the same, such as the batch, or the comparison would measure that instead of the change.
"""

import contextlib
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from onnxlab.errors import InputError, TooLargeError, listing
from onnxlab.inputs.generate import generate
from onnxlab.inputs.given_values import read_values
from onnxlab.inputs.overrides import Given
from onnxlab.inputs.pairing import can_feed, paired_inputs, shapes_agree, translate
from onnxlab.model.graph import signature
from onnxlab.schema.input_plan import InputPlan, Item, Scenario, Values, tensor_shapes
from onnxlab.schema.results import Result
from onnxlab.schema.signature import Declared, Dim
from onnxlab.timing.feeds import FeedSource, Model, extent
from onnxlab.timing.planning import Trials, open_trials, plan_by_trials
from onnxlab.verify.outputs import Outputs

Feed = dict[str, Any]

_MOST_NAMED = 3
_CHANNEL_MOVES = ((0, 3, 1, 2), (0, 2, 3, 1))


@dataclass(frozen=True)
class _Likeness:
    """How much is taken over from the candidate's inputs."""

    real: frozenset[str] = frozenset()
    """The candidate's inputs whose real samples are."""
    axes: int | None = None
    """The sizes of so many leading axes are. Default: of all."""
    values: bool = True
    """Whether those of `--value` are."""


def _sizes(ours: Declared, shape: list[int], theirs: Declared) -> list[int | None]:
    """The sizes for `theirs` that are nearest to the `shape` that the candidate's input has."""
    if theirs.shape is None:
        return [*shape]
    axes, rank = theirs.shape, len(theirs.shape)
    moves = _CHANNEL_MOVES if len(shape) == len(_CHANNEL_MOVES[0]) else ()
    for view in (shape, *([shape[axis] for axis in move] for move in moves)):
        if shapes_agree(replace(theirs, shape=[*view]), theirs):
            return [*view]
    # An axis that the candidate fixes may mean something else, unless it is the first.
    mine = ours.shape or [None] * len(shape)
    free = {axis for axis, dim in enumerate(mine) if not isinstance(dim, int)}
    alike = free | {0} if len(shape) == rank else free & {0}
    known: dict[Dim, int] = {dim: dim for dim in axes if isinstance(dim, int)}
    known |= {dim: size for dim, size in zip(mine, shape, strict=False) if isinstance(dim, str)}
    return [known.get(dim, shape[n] if n in alike else None) for n, dim in enumerate(axes)]


def _form(declared: Declared | None, feed: Feed, *, typed: bool) -> str:
    value = feed.get(declared.name) if declared else None
    text = extent(value)[1]
    return f"{declared.dtype} {text}" if declared and typed and value is not None else text


def _real_inputs(scenario: Scenario) -> list[str]:
    return [each.name for each in scenario.inputs if each.values.kind == "real"]


class SeparateFeeds:
    """A scenario for each of the candidate's, and a feed for each of its feeds."""

    def __init__(
        self, model: Model, candidate: Model, wanted: FeedSource, values: Mapping[str, list[Item]]
    ) -> None:
        self._model, self._wanted = model, wanted
        self._inputs, self._candidate_inputs = signature(model.proto), signature(candidate.proto)
        self._pairs = [(new, old) for old, new in paired_inputs(model.proto, candidate.proto)]
        self._values = dict(self._readable(values))
        self._recipes: list[list[tuple[Scenario, Feed]]] = []
        self.plan = InputPlan(scenarios=[])
        self.expected: Outputs = [{} for _ in wanted.expected]
        self.differences: list[str] = []
        """For each scenario, how the candidate's inputs differ from these."""
        with open_trials(model.context, model.bundle) as trials:
            for number, scenario in enumerate(wanted.plan.scenarios):
                self._add(trials, scenario, self._feeds_of(wanted, number))
            self.context = trials.context if trials else model.context

    def make(self, scenario: int) -> list[Feed]:
        return [generate(*recipe) for recipe in self._recipes[scenario]]

    def annotate(self, result: Result) -> Result:
        number = [each.name for each in self.plan.scenarios].index(result.scenario)
        if _real_inputs(self.plan.scenarios[number]):
            result = self._wanted.annotate(result)
        result.shapes_vary = len({repr(each.shapes) for each, _ in self._recipes[number]}) > 1
        return result

    def _feeds_of(self, source: FeedSource, number: int) -> list[Feed]:
        """Empty ones where they are too large to make, which the cells will say."""
        try:
            return source.make(number)
        except TooLargeError:
            return [{} for _ in self.expected]

    def _readable(self, values: Mapping[str, list[Item]]) -> Iterator[tuple[str, Values]]:
        for ours, theirs in self._pairs:
            if items := values.get(ours.name):
                with contextlib.suppress(InputError):
                    yield theirs.name, read_values(items, theirs)

    def _add(self, trials: Trials | None, wanted: Scenario, feeds: list[Feed]) -> None:
        """Plan on the nearest inputs that run or, if none do, on the model's usual ones."""
        for likeness in self._likenesses(wanted, feeds):
            plans = self._plans(trials, wanted, feeds, likeness)
            recipes = [
                (plan.scenarios[0], self._real(feed, likeness))
                for plan, feed in zip(plans, feeds, strict=True)
            ]
            if not any(scenario.failure for scenario, _ in recipes) and (
                not (likeness.real and trials) or trials.runs_all(generate(*r) for r in recipes)
            ):
                break
        first = plans[0]
        self._recipes.append(recipes)
        self.plan.scenarios += first.scenarios
        self.plan.warnings += [each for each in first.warnings if each not in self.plan.warnings]
        own = self._feeds_of(self, len(self._recipes) - 1)
        shared = {ours.name for ours, _ in self._pairs}.intersection(_real_inputs(wanted))
        made_up = shared > likeness.real
        self.differences.append(self._difference(own, feeds, made_up=made_up))

    def _likenesses(self, wanted: Scenario, feeds: list[Feed]) -> Iterator[_Likeness]:
        """The nearest first."""

        def fits(ours: Declared, theirs: Declared) -> bool:
            shapes = (tensor_shapes(feed).get(ours.name) for feed in feeds)
            fed = (ours if each is None else replace(ours, shape=[*each]) for each in shapes)
            return all(can_feed(each, theirs) for each in fed)

        real = _real_inputs(wanted)
        if taken := [two[0].name for two in self._pairs if two[0].name in real and fits(*two)]:
            yield _Likeness(real=frozenset(taken))
        if any(each.has_free_axes for each in self._inputs):
            yield from (_Likeness(), _Likeness(axes=1))
        yield _Likeness(axes=0)
        if self._values:
            yield _Likeness(axes=0, values=False)

    def _real(self, feed: Feed, likeness: _Likeness) -> Feed:
        return translate(feed, [two for two in self._pairs if two[0].name in likeness.real])

    def _given(self, feed: Feed, likeness: _Likeness) -> Given:
        fed, dims, shapes = tensor_shapes(feed), dict[str, int](), {}
        for ours, theirs in (two for two in self._pairs if two[0].name in fed):
            sizes = _sizes(ours, fed[ours.name], theirs)
            axes, whole = theirs.shape or [None] * len(sizes), list[Any]()
            for dim, size in itertools.zip_longest(axes, sizes[: likeness.axes]):
                if size is not None and isinstance(dim, str):
                    whole.append(dims.setdefault(dim, size))
                elif size is not None or isinstance(dim, int):
                    whole.append(dim if isinstance(dim, int) else size)
            if len(whole) == len(axes):
                shapes[theirs.name] = tuple(whole)
        real = self._real(feed, likeness)
        shapes |= {name: tuple(shape) for name, shape in tensor_shapes(real).items()}
        return Given("", dims, shapes, self._values if likeness.values else {}, real)

    def _plans(
        self, trials: Trials | None, wanted: Scenario, feeds: list[Feed], likeness: _Likeness
    ) -> list[InputPlan]:
        """For each feed, a plan of one scenario. Feeds of the same shapes share one."""
        name = "default" if wanted.name == "default" else f"nearest to {wanted.name}"
        plans, points = {}, [self._given(feed, likeness) for feed in feeds]
        for given in points:
            if (key := repr((given.dims, given.shapes))) not in plans:
                plans[key] = plan = plan_by_trials(trials, self._model.proto, [given])
                # Of several, such as a decoder's prefill and decode, the one that was asked for.
                chosen = max(plan.scenarios, key=lambda each: each.name in wanted.name)
                chosen.name, plan.scenarios = f"{self._model.side}: {name}", [chosen]
                axes = (axis for each in chosen.inputs for axis in each.free_axes)
                taken = {axis.name for axis in axes if axis.reason == "given"}
                plan.mark_chosen(taken, "as in the candidate's inputs")
        return [plans[repr((given.dims, given.shapes))] for given in points]

    def _changes(self, own: Feed, wanted: Feed) -> Iterator[str]:
        counterparts = {ours.name: theirs for ours, theirs in self._pairs}
        both: list[tuple[str, Declared | None, Declared | None]] = [
            (each.name, counterparts.get(each.name), each) for each in self._candidate_inputs
        ]
        both += [(old.name, old, None) for old in self._inputs if old not in counterparts.values()]
        for name, old, new in both:
            typed = bool(old and new and old.dtype != new.dtype)
            before, after = _form(old, own, typed=typed), _form(new, wanted, typed=typed)
            if before != after:
                yield f"{name}: {before} -> {after}"

    def _difference(self, own: list[Feed], wanted: list[Feed], *, made_up: bool) -> str:
        """`made_up`: synthetic values stand in for real samples."""
        by_feed = [[*self._changes(*two)] for two in zip(own, wanted, strict=True)]
        parts = []
        if changes := next(filter(None, by_feed), None):
            some = any(each != changes for each in by_feed)
            where = f" in sample {by_feed.index(changes) + 1} of {len(own)}" if some else ""
            parts.append(listing(changes, _MOST_NAMED) + where)
        if made_up:
            parts.append("synthetic values -> real samples")
        return "; ".join(parts) or "other values of the same shapes"
