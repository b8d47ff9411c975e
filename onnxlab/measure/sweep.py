"""A benchmark: one model's cells, measured for a set number of rounds and ranked."""

from onnxlab.explain.advice import across_cells
from onnxlab.hardware import sensors
from onnxlab.load.measuring import measure_load
from onnxlab.measure.cells import Order
from onnxlab.measure.entrant import Entrant
from onnxlab.measure.explaining import explain_job
from onnxlab.measure.feeds import Feeds
from onnxlab.measure.pace import BUDGETS
from onnxlab.measure.progress import Observer, Tracker
from onnxlab.measure.rig import Rig, unfailed
from onnxlab.measure.rounds import Round, note_fit, round_estimate_s
from onnxlab.measure.summary import compare_with, fastest_correct, measurement_of, rankings
from onnxlab.model.bundle import Bundle
from onnxlab.model.load import load_graph
from onnxlab.results import Comparison, Measurement
from onnxlab.samples.documents import LocalSamples


def _play_rounds(rig: Rig, entrant: Entrant, rounds: int, observer: Observer) -> None:
    cells = unfailed(entrant.cells)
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


def measure_sweep(
    rig: Rig, bundle: Bundle, order: Order, observer: Observer, samples: LocalSamples | None
) -> Measurement:
    model, budget = load_graph(bundle.graph_path), BUDGETS[order.effort]
    entrant = Entrant(bundle, model, Feeds(rig, bundle, model, order, samples), order.settings)
    entrant.fly(budget, observer)
    before = sensors.read_counters()
    _play_rounds(rig, entrant, budget.rounds, observer)
    results = entrant.results([*sensors.disturbances(before, sensors.read_counters())])
    comparisons: list[Comparison] = []
    for group in (ranking for each in entrant.groups for ranking in rankings(each, results)):
        if fastest := fastest_correct(group):
            results[fastest].fastest = True
            comparisons += compare_with(fastest, group, order.threshold_pct)
    measure_load(entrant, results, order, observer)
    found = measurement_of(rig.host, entrant.feeds.plan, results, comparisons)
    explain_job(found, results, entrant.subjects, observer, profile=order.profile)
    for result, notice in across_cells(found.results, found.samples, order.threshold_pct):
        result.advice.append(notice)
    return found
