"""A benchmark: one model's cells, measured for a set number of rounds and ranked."""

from onnxlab.explain.advice import across_cells
from onnxlab.host import sensors
from onnxlab.jobs.explaining import explain_job
from onnxlab.jobs.load.measuring import measure_load
from onnxlab.jobs.load.shapes import with_several_shapes
from onnxlab.jobs.variants import Built, build_variants
from onnxlab.model.bundle import Bundle
from onnxlab.model.load import load_graph
from onnxlab.schema.document import Notice
from onnxlab.schema.job_request import Order
from onnxlab.schema.results import Comparison, Drift, Measurement, Result
from onnxlab.schema.samples import LocalSamples
from onnxlab.timing.context import Cell, JobContext, unfailed
from onnxlab.timing.drift import drift_between
from onnxlab.timing.feeding.feeds import plan_feeds
from onnxlab.timing.model_under_test import ModelUnderTest
from onnxlab.timing.pace import BUDGETS
from onnxlab.timing.progress import Observer, Tracker
from onnxlab.timing.rounds import Round, note_fit, round_estimate_s
from onnxlab.timing.summary import compare_with, fastest_correct, measurement_of, rankings
from onnxlab.verify.outputs import wrongly_run


def _play_rounds(
    context: JobContext,
    entrant: ModelUnderTest,
    variants: list[ModelUnderTest],
    rounds: int,
    observer: Observer,
) -> None:
    cells = unfailed([cell for each in (entrant, *variants) for cell in each.cells])
    note_fit(cells)
    tracker = Tracker(observer, rounds * round_estimate_s(cells))
    for number in range(rounds):
        if not (cells := unfailed(cells)):
            return
        if number:
            observer.provisional(list(entrant.results().values()))
        with tracker.paused():
            observer.intermission()
        Round(context, tracker, number, rounds).play(cells)


def _drift(cell: Cell, twin: Cell, originals: list[Cell]) -> Drift | None:
    """From the original in the same setting, unless that failed or is itself wrongly run."""
    sound = (each for each in unfailed([twin, *originals]) if not wrongly_run(each.outputs))
    return drift_between(base, cell) if (base := next(sound, None)) else None


def _judge(
    built: Built, original: ModelUnderTest, disturbances: list[Notice], threshold_pct: float
) -> tuple[dict[Cell, Result], list[Comparison]]:
    """Holds each of a variant's cells against the original's with the same setting."""
    results: dict[Cell, Result] = {}
    comparisons: list[Comparison] = []
    if not built.entrant:
        return results, comparisons
    every = built.entrant.results(disturbances)
    for number, (cells, twins) in enumerate(
        zip(built.entrant.groups, original.groups, strict=True)
    ):
        if not built.suits(number):
            continue
        results |= {cell: every[cell] for cell in cells}
        for ranking in rankings(cells, results):
            if fastest := fastest_correct(ranking, threshold_pct):
                results[fastest].fastest = True
        for cell, twin in zip(cells, twins, strict=True):
            if not cell.error:
                results[cell].drift = drift = _drift(cell, twin, twins)
                for found in () if twin.error else compare_with(twin, [cell], threshold_pct):
                    comparisons.append(found.model_copy(update={"against": "base", "drift": drift}))
    return results, comparisons


def measure_sweep(
    context: JobContext,
    bundle: Bundle,
    order: Order,
    observer: Observer,
    samples: LocalSamples | None,
) -> Measurement:
    model, budget = load_graph(bundle.graph_path), BUDGETS[order.effort]
    feeds = plan_feeds(context, bundle, model, order, samples)
    if order.load and order.load.changing_shapes and not samples:
        feeds = with_several_shapes(
            feeds, order, lambda new: plan_feeds(context, bundle, model, new, None)
        )
    entrant = ModelUnderTest(
        bundle, model, feeds, order.settings, keeps_outputs=bool(order.variants)
    )
    entrant.fly(budget, observer)
    built = build_variants(entrant, order.settings, order, observer)
    variants = [each.entrant for each in built if each.entrant]
    for variant in variants:
        variant.fly(budget, observer)
    before = sensors.read_counters()
    _play_rounds(context, entrant, variants, budget.rounds, observer)
    disturbances = [*sensors.disturbances(before, sensors.read_counters())]
    results = entrant.results(disturbances)
    comparisons: list[Comparison] = []
    for group in (ranking for each in entrant.groups for ranking in rankings(each, results)):
        if fastest := fastest_correct(group, order.threshold_pct):
            results[fastest].fastest = True
            comparisons += compare_with(fastest, group, order.threshold_pct)
    measure_load(entrant, results, order, observer)
    own = list(results.values())
    for each in built:
        theirs, against = _judge(each, entrant, disturbances, order.threshold_pct)
        results |= theirs
        comparisons += against
    found = measurement_of(context.host, entrant.feeds.plan, results, comparisons)
    found.variants = [each.variant for each in built]
    subjects = {cell: s for each in (entrant, *variants) for cell, s in each.subjects.items()}
    explain_job(found, results, subjects, observer, profile=order.profile)
    for result, notice in across_cells(own, found.samples, order.threshold_pct):
        result.advice.append(notice)
    return found
