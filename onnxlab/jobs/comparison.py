"""A comparison: a candidate and its rivals take turns until every cell has its verdict."""

import itertools
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import get_args

from onnxlab.host import sensors
from onnxlab.inputs.pairing import signature_changes
from onnxlab.jobs.explaining import explain_job
from onnxlab.model.bundle import Bundle
from onnxlab.model.load import load_graph
from onnxlab.schema.config import Config
from onnxlab.schema.input_plan import InputPlan
from onnxlab.schema.job_request import Contest, Order
from onnxlab.schema.results import ComparedMetric, Measurement, RivalSide
from onnxlab.schema.samples import LocalSamples
from onnxlab.stats.sequential import confidence_for
from onnxlab.timing.context import Cell, JobContext, unfailed
from onnxlab.timing.feeding.feeds import ComparedModel
from onnxlab.timing.feeding.shared import plan_together
from onnxlab.timing.model_under_test import ModelUnderTest
from onnxlab.timing.pace import CONTEST_BUDGETS, P99_FOR_A_BUDGET_S, ContestBudget
from onnxlab.timing.pairs import Match
from onnxlab.timing.progress import Observer, Tracker
from onnxlab.timing.rounds import Round, note_fit, round_estimate_s
from onnxlab.timing.summary import measurement_of


def _matches(
    candidate: ModelUnderTest, rivals: Mapping[RivalSide, ModelUnderTest], contest: Contest
) -> Iterator[Match]:
    separate = {s: e.feeds.differences for s, e in rivals.items() if e.feeds.differences}
    for number, group in enumerate(candidate.groups):
        for place, cell in enumerate(group):
            name = cell.config.cell_name(cell.scenario.name)
            yield Match(
                candidate=cell,
                rivals={side: each.groups[number][place] for side, each in rivals.items()},
                inputs_differ={side: how[number] for side, how in separate.items()},
                contest=contest,
                allowed_pct=contest.allowed_pct.get(name),
            )


@dataclass(frozen=True)
class _Referee:
    context: JobContext
    entrants: list[ModelUnderTest]
    budget: ContestBudget
    observer: Observer
    confidence: float

    def play(self, matches: list[Match]) -> None:
        """Each match has its own probes and its own last round."""
        looks = self.budget.looks
        for match in matches:
            note_fit(match.cells)
        groups = [match.cells for match in matches]
        tracker = Tracker(self.observer, looks[0] * sum(map(round_estimate_s, groups)))
        allowed_s = self.budget.seconds * sum(len(match.deciding) for match in matches)
        spent_s = 0.0
        for played, look in itertools.pairwise((0, *looks)):
            if played:
                matches = [match for match in matches if not match.is_settled(self.confidence)]
                groups = [match.cells for match in matches]
                tracker.extend((look - played) * sum(map(round_estimate_s, groups)))
            for number in range(played, look):
                if not groups or (number >= self.budget.assured_rounds and spent_s > allowed_s):
                    return
                spent_s += self._round(groups, tracker, number, look)

    def _round(self, groups: list[list[Cell]], tracker: Tracker, number: int, of: int) -> float:
        """Returns the seconds that it took."""
        if number:
            results = (result for each in self.entrants for result in each.results().values())
            self.observer.provisional(list(results))
        with tracker.paused():
            self.observer.intermission()
        start = time.monotonic()
        for cells in filter(None, map(unfailed, groups)):
            Round(self.context, tracker, number, of, paired=True).play(cells)
            if number + 1 == self.budget.rounds:
                for cell in cells:
                    cell.pace = replace(cell.pace, tail_passes=0)
        return time.monotonic() - start


def _settings(order: Order, runtime: str | None) -> list[Config]:
    return [each.model_copy(update={"runtime": runtime or each.runtime}) for each in order.settings]


def _whole_plan(entrants: list[ModelUnderTest]) -> InputPlan:
    first, *others = {id(each.feeds.plan): each.feeds.plan for each in entrants}.values()
    scenarios = [scenario for plan in (first, *others) for scenario in plan.scenarios]
    return first.model_copy(update={"scenarios": scenarios})


def measure_contest(
    context: JobContext,
    bundle: Bundle,
    bundles: Mapping[RivalSide, Bundle],
    order: Order,
    observer: Observer,
    samples: LocalSamples | None,
) -> Measurement:
    contest, budget = order.contest, CONTEST_BUDGETS[order.effort]
    assert contest
    if contest.needs_p99:
        budget = replace(budget, p99_s=max(budget.p99_s, P99_FOR_A_BUDGET_S))
    ours = ComparedModel.in_own_folder(context, "candidate", bundle, load_graph(bundle.graph_path))
    theirs = {
        side: ComparedModel.in_own_folder(
            context, side, bundles[side], load_graph(bundles[side].graph_path)
        )
        for side in contest.rivals
    }
    sources = plan_together(ours, theirs, order, samples)

    def enter(model: ComparedModel, runtime: str | None = None) -> ModelUnderTest:
        settings = _settings(order, runtime)
        feeds = sources[model.side]
        entrant = ModelUnderTest(
            model.bundle, model.proto, feeds, settings, model.side, keeps_outputs=True
        )
        entrant.fly(budget, observer)
        return entrant

    candidate = enter(ours)
    rivals = {side: enter(model, contest.rivals[side].runtime) for side, model in theirs.items()}
    entrants = [candidate, *rivals.values()]
    matches = list(_matches(candidate, rivals, contest))
    confidence = confidence_for(contest.jobs * sum(len(match.deciding) for match in matches))
    before = sensors.read_counters()
    _Referee(context, entrants, budget, observer, confidence).play(matches)
    disturbances = [*sensors.disturbances(before, sensors.read_counters())]

    results = {cell: r for each in entrants for cell, r in each.results(disturbances).items()}
    comparisons = [c for each in matches for c in each.comparisons(confidence, order.threshold_pct)]
    comparisons.sort(
        key=lambda each: (get_args(ComparedMetric).index(each.metric), each.against != "base")
    )
    measurement = measurement_of(context.host, _whole_plan(entrants), results, comparisons)
    for side, model in theirs.items():
        renamed = next(filter(None, (each.renamed_outputs(side) for each in matches)), {})
        measurement.differences[side] = signature_changes(model.proto, ours.proto, renamed)
    subjects = {cell: subject for each in entrants for cell, subject in each.subjects.items()}
    explain_job(measurement, results, subjects, observer, profile=order.profile)
    return measurement
