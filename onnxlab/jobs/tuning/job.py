"""A tuning on one host: plan the batch sizes, search, hold the final, and write down the answer."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import get_args

from onnxlab.errors import listing
from onnxlab.host import sensors
from onnxlab.inputs.batches import BatchAxes
from onnxlab.inputs.overrides import sweep
from onnxlab.jobs.explaining import explain_job
from onnxlab.jobs.tuning.batches import are_given, ladder, sizes
from onnxlab.jobs.tuning.contenders import Contender, Field
from onnxlab.jobs.tuning.final import Final, fitness_of, pick_finalists
from onnxlab.jobs.tuning.front import pareto_front
from onnxlab.jobs.tuning.knobs import APPROXIMATE_GELU
from onnxlab.jobs.tuning.racing import Course
from onnxlab.jobs.tuning.search import Search
from onnxlab.jobs.tuning.space import Choice, Space
from onnxlab.jobs.variants import build_variants
from onnxlab.model.bundle import Bundle
from onnxlab.model.graph import signature
from onnxlab.model.load import load_graph
from onnxlab.schema.document import Notice
from onnxlab.schema.job_request import Order
from onnxlab.schema.results import ComparedMetric, Measurement, Result
from onnxlab.schema.samples import LocalSamples
from onnxlab.schema.spec import Effort, VariantKind
from onnxlab.schema.throughput import cost_per_million
from onnxlab.schema.tuning import Finalist, Goal, Trial, Tuning, several_shapes
from onnxlab.schema.wording import counted
from onnxlab.stats.sequential import LOOKS, confidence_for
from onnxlab.timing.context import JobContext
from onnxlab.timing.feeding.feeds import plan_feeds
from onnxlab.timing.model_under_test import ModelUnderTest
from onnxlab.timing.pace import P99_FOR_A_BUDGET_S, ContestBudget, TimeBudget
from onnxlab.timing.progress import Observer
from onnxlab.timing.summary import measurement_of
from onnxlab.verify.precision import model_arithmetic

SEARCH_BUDGETS: dict[Effort, TimeBudget] = {
    "quick": TimeBudget(rounds=2, turns=4, round_s=0.15, p99_s=0, p90_s=0, block_s=0.007),
    "normal": TimeBudget(rounds=4, turns=7, round_s=0.25, p99_s=0, p90_s=0, block_s=0.007),
    "thorough": TimeBudget(rounds=9, turns=14, round_s=1, p99_s=0, p90_s=0, block_s=0.007),
}
FINAL_BUDGETS: dict[Effort, ContestBudget] = {
    "quick": ContestBudget(4, 6, 0.3, 0.15, 0.5, looks=(4, 6, 9), seconds=10, assured_rounds=4),
    "normal": ContestBudget(6, 10, 0.4, 0.5, 1, looks=LOOKS, seconds=25, assured_rounds=6),
    "thorough": ContestBudget(9, 28, 2, 5, 10, looks=LOOKS[1:], seconds=300, assured_rounds=19),
}
_ROUNDS_FOR_A_BUDGET = 6
"""The intervals of load time and p99 take this many."""


@dataclass(frozen=True)
class _Subject:
    original: ModelUnderTest
    batches: Mapping[int, int]
    notes: list[Notice]


def _batching_note(axes: BatchAxes, items: int, *, real: bool) -> Notice:
    if not axes.axes:
        message = f"The model has no free batch axis, so a call holds {counted(items, 'item')}."
        return Notice(code="no_batch_axis", message=message, hint="Export it with one to batch.")
    where = listing((f"{axis} of {axis.input}" for axis in axes.axes), 3)
    hint = "The real samples set its size; tune without them to search it." if real else ""
    return Notice(code="batch_axis", message=f"Items are counted along {where}.", hint=hint)


def _plan(
    context: JobContext,
    bundle: Bundle,
    order: Order,
    observer: Observer,
    samples: LocalSamples | None,
) -> _Subject:
    assert order.tuning
    model, goal = load_graph(bundle.graph_path), order.tuning
    keeps = bool(order.variants) or goal.max_drift is not None
    feeds = plan_feeds(context, bundle, model, order, samples)
    original = ModelUnderTest(bundle, model, feeds, [], keeps_outputs=keeps)
    scenarios, notes = feeds.plan.scenarios, []
    first = next((each for each in scenarios if not each.failure), scenarios[0])
    batches: Mapping[int, int] = {scenarios.index(first): first.batch or 1}
    if goal.objective in ("throughput", "cost"):
        axes = BatchAxes.of(model, first)
        batches = sizes(axes, feeds.plan, first)
        notes.append(_batching_note(axes, axes.size(first), real=bool(samples)))
    if len(batches) < len(sweep(signature(model), order.dims, order.shapes)):
        raise several_shapes()
    if others := [each.name for n, each in enumerate(scenarios) if n not in batches]:
        message = f"It is tuned for {first.name}, and not for {listing(others, 4)}."
        hint = "Give the sizes of another with --dim or --shape."
        notes.append(Notice(code="one_scenario", message=message, hint=hint))
    if notes and notes[0].code == "batch_axis" and not (samples or are_given(axes, order)):
        space, budget = Space(order.settings, goal, context.host.profile, batches), SEARCH_BUDGETS
        choices = [space.beginning(start, None) for start in range(len(order.settings))]
        tried = Field(space, {None: original}, budget["quick"], observer).enter(choices)
        if times_s := [each.cell.pace.latency_s for each in tried if not each.cell.error]:
            feeds = plan_feeds(
                context, bundle, model, ladder(axes, order, first, min(times_s)), None
            )
            feeds.plan.mark_chosen({axis.dim for axis in axes.axes}, "one of those searched")
            original = ModelUnderTest(bundle, model, feeds, [], keeps_outputs=keeps)
            first = next(each for each in feeds.plan.scenarios if each.shapes == first.shapes)
            batches = sizes(axes, feeds.plan, first)
    return _Subject(original, batches, notes)


def _final_budget(effort: Effort, goal: Goal) -> ContestBudget:
    budget = FINAL_BUDGETS[effort]
    if goal.budgets and budget.rounds < _ROUNDS_FOR_A_BUDGET:
        rounds = _ROUNDS_FOR_A_BUDGET
        looks = tuple(look for look in budget.looks if look >= rounds)
        budget = replace(budget, rounds=rounds, looks=looks, assured_rounds=rounds)
    if any(each.p99_ms for each in goal.budgets):
        budget = replace(budget, p99_s=P99_FOR_A_BUDGET_S)
    return budget


def _trial(each: Contender, space: Space) -> Trial:
    why = each.cell.error.message if each.cell.error else each.inexact
    return Trial(
        changes=space.changes(each.choice),
        batch=each.batch,
        fitness=each.fitness,
        why=why,
        runtime=each.cell.config.runtime,
        provider=each.cell.config.provider,
        variant=each.choice.variant,
        rounds=each.rounds,
        p50_ms=each.p50_ms if each.figures else None,
        memory_mb=each.memory_mb if each.figures else None,
    )


def _finalists(
    best_first: Sequence[Contender], results: Mapping[Contender, Result], space: Space
) -> Iterator[Finalist]:
    front, price = pareto_front(best_first), space.goal.hourly_price
    for each in best_first:
        result = results[each]
        fitness, why = fitness_of(each, result)
        yield Finalist(
            result=result.id,
            changes=space.changes(each.choice),
            batch=each.batch,
            fitness=fitness,
            why=why,
            on_front=each in front,
            items_per_s=result.items_per_s,
            cost_per_million=cost_per_million(price, result.items_per_s),
        )


def _idle_budgets(goal: Goal, everyone: Sequence[Contender]) -> Iterator[Notice]:
    """A misspelt scenario must not pass for a budget that was kept."""
    for budget in goal.budgets:
        if budget.scenario and all(budget.scenario != c.cell.scenario.name for c in everyone):
            message = f"No scenario is called {budget.scenario!r}, so its budget did not count."
            yield Notice(code="budget_idle", message=message, hint="Leave `scenario` out of it.")


def measure_tuning(
    context: JobContext,
    bundle: Bundle,
    order: Order,
    observer: Observer,
    samples: LocalSamples | None,
) -> Measurement:
    goal, budget, began = order.tuning, SEARCH_BUDGETS[order.effort], time.monotonic()
    assert goal
    subject = _plan(context, bundle, order, observer, samples)
    built = {b.variant.kind: b for b in build_variants(subject.original, [], order, observer)}
    entrants: dict[VariantKind | None, ModelUnderTest] = {None: subject.original}
    entrants |= {kind: each.entrant for kind, each in built.items() if each.entrant}
    space = Space(order.settings, goal, context.host.profile, subject.batches)

    has_gelu = model_arithmetic(subject.original.model).has_gelu

    def is_possible(choice: Choice) -> bool:
        if APPROXIMATE_GELU in choice.turns and not has_gelu:
            return False
        return choice.variant is None or built[choice.variant].suits(space.scenario(choice))

    field = Field(space, entrants, budget, observer)

    def report_trials() -> None:
        best_first = sorted(field.known.values(), key=lambda each: each.cost)
        observer.searched([_trial(each, space) for each in best_first])

    course = Course(context, observer, budget.rounds, order.threshold_pct / 200, report_trials)
    bests = Search(field, course, is_possible).run()
    [defaults], everyone = field.enter([space.defaults]), [*field.known.values()]
    trials, searched = [_trial(each, space) for each in everyone], time.monotonic()

    def result_of(each: Contender, disturbances: Sequence[Notice] = ()) -> Result:
        result = entrants[each.choice.variant].result(each.cell, disturbances)
        result.drift = each.drift
        return result

    finalists = pick_finalists(defaults, bests, everyone)
    confidence = confidence_for(goal.jobs * (len(finalists) - 1))
    final, before = (
        Final(finalists, result_of, confidence, order.threshold_pct),
        sensors.read_counters(),
    )
    final.play(context, _final_budget(order.effort, goal), observer)
    disturbances = [*sensors.disturbances(before, sensors.read_counters())]
    winner, outcome = final.decide()

    # A provider that runs nothing gets one result, which says why.
    working = {each.choice.start for each in everyone if not each.cell.error}
    broken = {c.choice.start: c for c in reversed(everyone) if c.choice.start not in working}
    broken.pop(defaults.choice.start, None)
    shown = sorted([*finalists, *broken.values()], key=lambda c: (c is not winner, c.cost))
    results = {each: result_of(each, disturbances) for each in shown}
    by_cell = {each.cell: result for each, result in results.items()}
    comparisons = sorted(
        final.comparisons(), key=lambda each: get_args(ComparedMetric).index(each.metric)
    )
    found = measurement_of(context.host, subject.original.feeds.plan, by_cell, comparisons)
    found.variants = [each.variant for each in built.values()]
    found.tuning = Tuning(
        objective=goal.objective,
        outcome=outcome,
        winner=winner.cell.id if winner else None,
        defaults=defaults.cell.id,
        hourly_price=goal.hourly_price,
        priced_host=goal.priced_host,
        finalists=[*_finalists(shown, results, space)],
        trials=trials,
        search_s=searched - began,
        final_s=time.monotonic() - searched,
        notes=[*subject.notes, *_idle_budgets(goal, everyone)],
    )
    subjects = {cell: s for each in entrants.values() for cell, s in each.subjects.items()}
    explain_job(found, by_cell, subjects, observer, profile=order.profile)
    return found
