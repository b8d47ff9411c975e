"""A benchmark: one model's cells, measured for a set number of rounds and ranked."""

from onnxlab.document import Notice
from onnxlab.explain.advice import across_cells
from onnxlab.hardware import sensors
from onnxlab.load.measuring import measure_load
from onnxlab.load.shapes import with_several_shapes
from onnxlab.measure.cells import Order
from onnxlab.measure.drift import drift_between
from onnxlab.measure.entrant import Entrant
from onnxlab.measure.explaining import explain_job
from onnxlab.measure.feeds import Feeds
from onnxlab.measure.outputs import wrongly_run
from onnxlab.measure.pace import BUDGETS
from onnxlab.measure.progress import Observer, Tracker
from onnxlab.measure.rig import Cell, Rig, unfailed
from onnxlab.measure.rounds import Round, note_fit, round_estimate_s
from onnxlab.measure.summary import compare_with, fastest_correct, measurement_of, rankings
from onnxlab.measure.variants import Built, build_variants
from onnxlab.model.bundle import Bundle
from onnxlab.model.load import load_graph
from onnxlab.results import Comparison, Drift, Measurement, Result
from onnxlab.samples.documents import LocalSamples


def _play_rounds(
    rig: Rig, entrant: Entrant, variants: list[Entrant], rounds: int, observer: Observer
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
        Round(rig, tracker, number, rounds).play(cells)


def _drift(cell: Cell, twin: Cell, originals: list[Cell]) -> Drift | None:
    """From the original in the same setting, unless that failed or is itself wrongly run."""
    sound = (each for each in unfailed([twin, *originals]) if not wrongly_run(each.outputs))
    return drift_between(base, cell) if (base := next(sound, None)) else None


def _judge(
    built: Built, original: Entrant, disturbances: list[Notice], threshold_pct: float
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
    rig: Rig, bundle: Bundle, order: Order, observer: Observer, samples: LocalSamples | None
) -> Measurement:
    model, budget = load_graph(bundle.graph_path), BUDGETS[order.effort]
    feeds = Feeds(rig, bundle, model, order, samples)
    if order.load and order.load.changing_shapes and not samples:
        feeds = with_several_shapes(feeds, order, lambda new: Feeds(rig, bundle, model, new, None))
    entrant = Entrant(bundle, model, feeds, order.settings, keeps_outputs=bool(order.variants))
    entrant.fly(budget, observer)
    built = build_variants(entrant, order.settings, order, observer)
    variants = [each.entrant for each in built if each.entrant]
    for variant in variants:
        variant.fly(budget, observer)
    before = sensors.read_counters()
    _play_rounds(rig, entrant, variants, budget.rounds, observer)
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
    found = measurement_of(rig.host, entrant.feeds.plan, results, comparisons)
    found.variants = [each.variant for each in built]
    subjects = {cell: s for each in (entrant, *variants) for cell, s in each.subjects.items()}
    explain_job(found, results, subjects, observer, profile=order.profile)
    for result, notice in across_cells(own, found.samples, order.threshold_pct):
        result.advice.append(notice)
    return found
