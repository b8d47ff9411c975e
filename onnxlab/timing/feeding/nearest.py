"""Plans inputs for a model that cannot take the candidate's, as near to those as it allows.

A caller pays for each call, so the two models are still timed against each other. Whatever need not
differ is kept the same, such as the batch, or the comparison would measure that and not the change.
"""

import contextlib
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from onnxlab.errors import InputError, TooLargeError, listing
from onnxlab.inputs.overrides import GIVEN, GivenInputs, read_values
from onnxlab.inputs.pairing import can_feed, paired_inputs, shapes_agree, translate
from onnxlab.model.graph import Graph
from onnxlab.model.protos import signature
from onnxlab.schema.document import Notice
from onnxlab.schema.input_plan import InputPlan, Item, Scenario, Values, tensor_shapes
from onnxlab.schema.signature import Declared, Dim
from onnxlab.timing.feeding.feeds import (
    ComparedModel,
    Feed,
    FeedRecipe,
    Feeds,
    real_inputs,
    size_of,
)
from onnxlab.timing.feeding.trial_session import TrialSession, open_trials

_MAX_CHANGES_NAMED = 3
_CHANNEL_TRANSPOSITIONS = ((0, 3, 1, 2), (0, 2, 3, 1))
"""From NHWC to NCHW, and back."""


@dataclass(frozen=True)
class _TakenOver:
    """How much is taken over from the candidate's inputs."""

    real: frozenset[str] = frozenset()
    """The names of the candidate's inputs whose real samples are taken."""
    axes: int | None = None
    """How many leading axes keep the candidate's sizes. None stands for all of them."""
    values: bool = True
    """Whether what `--value` gave is taken."""


def _nearest_sizes(wanted: Declared, shape: list[int], own: Declared) -> list[int | None]:
    """Return the sizes for `own` that are nearest to the `shape` of the candidate's input.

    None marks an axis of which the candidate says nothing.
    """
    if own.shape is None:
        return [*shape]
    orders = _CHANNEL_TRANSPOSITIONS if len(shape) == 4 else ()
    for view in (shape, *([shape[axis] for axis in order] for order in orders)):
        if shapes_agree(replace(own, shape=[*view]), own):
            return [*view]
    # An axis that the candidate fixes may mean something else, unless it is the first.
    dims = wanted.shape or [None] * len(shape)
    free = {axis for axis, dim in enumerate(dims) if not isinstance(dim, int)}
    alike = free | {0} if len(shape) == len(own.shape) else free & {0}
    known: dict[Dim, int] = {dim: dim for dim in own.shape if isinstance(dim, int)}
    known |= {dim: size for dim, size in zip(dims, shape, strict=False) if isinstance(dim, str)}
    return [known.get(dim, shape[n] if n in alike else None) for n, dim in enumerate(own.shape)]


def _describe(declared: Declared | None, feed: Feed, *, with_type: bool) -> str:
    value = feed.get(declared.name) if declared else None
    _, size = size_of(value)
    return f"{declared.dtype} {size}" if declared and with_type and value is not None else size


def _make_or_empty(feeds: Feeds, scenario: int) -> list[Feed]:
    """Make a scenario's feeds, or empty ones if they are too large, which its cells will report."""
    try:
        return feeds.make(scenario)
    except TooLargeError:
        return [{} for _ in feeds.expected]


class _NearestPlanner:
    """Plans a model's inputs from the candidate's. Throughout, `wanted` is the candidate's side
    of something, and `own` is this model's."""

    def __init__(
        self,
        session: TrialSession,
        model: ComparedModel,
        candidate: ComparedModel,
        values: Mapping[str, list[Item]],
    ) -> None:
        self._session = session
        self._side = model.side
        self._graph = Graph(model.proto)
        self._own_inputs = signature(model.proto)
        self._wanted_inputs = signature(candidate.proto)
        self._pairs = [(wanted, own) for own, wanted in paired_inputs(model.proto, candidate.proto)]
        self._values: dict[str, Values] = {}
        for wanted, own in self._pairs:
            if items := values.get(wanted.name):
                with contextlib.suppress(InputError):  # They may not suit this model's type.
                    self._values[own.name] = read_values(items, own)

    def plan(self, wanted: Scenario, feeds: list[Feed]) -> tuple[list[FeedRecipe], list[Notice]]:
        """Return a recipe for each of the candidate's feeds, and the planner's warnings.

        They are the nearest inputs that run or, if none do, the model's usual ones.
        """
        for taken in self._nearest_first(wanted, feeds):
            points = [self._given(feed, taken) for feed in feeds]
            plans = self._plan_each(points, wanted)
            recipes = [
                FeedRecipe(plan.scenarios[0], given.real)
                for plan, given in zip(plans, points, strict=True)
            ]
            if any(recipe.scenario.failure for recipe in recipes):
                continue
            if not taken.real or self._session.accepts(recipe.make() for recipe in recipes):
                break
        return recipes, plans[0].warnings

    def difference(self, own: Feeds, wanted: Feeds, scenario: int) -> str:
        """Say how the candidate's feeds for a scenario differ from this model's."""
        feeds = zip(_make_or_empty(own, scenario), _make_or_empty(wanted, scenario), strict=True)
        by_feed = [list(self._changes(*both)) for both in feeds]
        parts = []
        if changes := next(filter(None, by_feed), None):
            varies = any(each != changes for each in by_feed)
            where = f" in sample {by_feed.index(changes) + 1} of {len(by_feed)}" if varies else ""
            parts.append(listing(changes, _MAX_CHANGES_NAMED) + where)
        wanted_real = real_inputs(wanted.plan.scenarios[scenario])
        own_real = own.recipes[scenario][0].real
        if any(w.name in wanted_real and o.name not in own_real for w, o in self._pairs):
            parts.append("synthetic values -> real samples")
        return "; ".join(parts) or "other values of the same shapes"

    def _nearest_first(self, scenario: Scenario, feeds: list[Feed]) -> Iterator[_TakenOver]:
        def fits(wanted: Declared, own: Declared) -> bool:
            shapes = (tensor_shapes(feed).get(wanted.name) for feed in feeds)
            fed = (wanted if each is None else replace(wanted, shape=[*each]) for each in shapes)
            return all(can_feed(each, own) for each in fed)

        real = real_inputs(scenario)
        if names := [w.name for w, own in self._pairs if w.name in real and fits(w, own)]:
            yield _TakenOver(real=frozenset(names))
        if any(each.has_free_axes for each in self._own_inputs):
            yield _TakenOver()
            yield _TakenOver(axes=1)
        yield _TakenOver(axes=0)
        if self._values:
            yield _TakenOver(axes=0, values=False)

    def _given(self, feed: Feed, taken: _TakenOver) -> GivenInputs:
        """Turn one of the candidate's feeds into sizes and values that the planner must keep."""
        fed = tensor_shapes(feed)
        dims: dict[str, int] = {}
        shapes: dict[str, tuple[int, ...]] = {}
        for wanted, own in self._pairs:
            if wanted.name not in fed:
                continue
            sizes = _nearest_sizes(wanted, fed[wanted.name], own)
            axes = own.shape or [None] * len(sizes)
            settled = []
            for dim, size in itertools.zip_longest(axes, sizes[: taken.axes]):
                if isinstance(dim, int):
                    settled.append(dim)
                elif size is not None:
                    settled.append(size if dim is None else dims.setdefault(dim, size))
            if len(settled) == len(axes):
                shapes[own.name] = tuple(settled)
        real = translate(feed, [(w, own) for w, own in self._pairs if w.name in taken.real])
        shapes |= {name: tuple(shape) for name, shape in tensor_shapes(real).items()}
        return GivenInputs("", dims, shapes, self._values if taken.values else {}, real)

    def _plan_each(self, points: list[GivenInputs], wanted: Scenario) -> list[InputPlan]:
        """Return a plan of one scenario for each point. Points of the same sizes share a plan."""
        name = "default" if wanted.name == "default" else f"nearest to {wanted.name}"
        plans = {}
        for given in points:
            if (sizes := repr((given.dims, given.shapes))) in plans:
                continue
            plans[sizes] = plan = self._session.plan(self._graph, [given])
            # Of several, such as a decoder's prefill and decode, keep the one that was asked for.
            chosen = max(plan.scenarios, key=lambda each: each.name in wanted.name)
            chosen.name = f"{self._side}: {name}"
            plan.scenarios = [chosen]
            axes = (axis for each in chosen.inputs for axis in each.free_axes)
            taken = {axis.name for axis in axes if axis.reason == GIVEN}
            plan.mark_chosen(taken, "as in the candidate's inputs")
        return [plans[repr((given.dims, given.shapes))] for given in points]

    def _changes(self, own_feed: Feed, wanted_feed: Feed) -> Iterator[str]:
        counterparts = {wanted.name: own for wanted, own in self._pairs}
        inputs: list[tuple[str, Declared | None, Declared | None]] = [
            (wanted.name, counterparts.get(wanted.name), wanted) for wanted in self._wanted_inputs
        ]
        inputs += [(o.name, o, None) for o in self._own_inputs if o not in counterparts.values()]
        for name, own, wanted in inputs:
            retyped = bool(own and wanted and own.dtype != wanted.dtype)
            before = _describe(own, own_feed, with_type=retyped)
            after = _describe(wanted, wanted_feed, with_type=retyped)
            if before != after:
                yield f"{name}: {before} -> {after}"


def plan_nearest_feeds(
    model: ComparedModel, candidate: ComparedModel, wanted: Feeds, values: Mapping[str, list[Item]]
) -> Feeds:
    """Plan for `model` a scenario for each scenario of `wanted`, and a feed for each of its feeds.

    `wanted` holds the candidate's feeds, and `values` is what `--value` gave for its inputs.
    """
    plan, recipes = InputPlan(scenarios=[]), []
    with open_trials(model.context, model.bundle) as session:
        planner = _NearestPlanner(session, model, candidate, values)
        for number, scenario in enumerate(wanted.plan.scenarios):
            nearest, warnings = planner.plan(scenario, _make_or_empty(wanted, number))
            recipes.append(nearest)
            plan.scenarios.append(nearest[0].scenario)
            plan.warnings += [each for each in warnings if each not in plan.warnings]
    own = Feeds(plan, session.context, recipes, [{} for _ in wanted.expected], wanted.samples)
    differences = [planner.difference(own, wanted, number) for number in range(len(recipes))]
    return replace(own, differences=differences)
