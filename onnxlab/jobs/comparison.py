"""A comparison: a candidate takes turns with its reference versions until each has a verdict."""

import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from onnxlab.inputs.pairing import signature_changes
from onnxlab.jobs.quality.evaluation import Assessment
from onnxlab.jobs.quality.streaming import Subject
from onnxlab.jobs.running_job import RunningJob
from onnxlab.model.reading import read_proto
from onnxlab.schema.document import Notice
from onnxlab.schema.gate import figure_key
from onnxlab.schema.input_plan import InputPlan, Scenario
from onnxlab.schema.job_request import ComparisonRequest
from onnxlab.schema.manifest import ModelRef
from onnxlab.schema.metrics import COMPARED_METRICS, comparison_order
from onnxlab.schema.outputs import Drift
from onnxlab.schema.quality import QUALITY_UNKNOWN
from onnxlab.schema.results import ComparedMetric, Comparison, Measurement, ReferenceSide
from onnxlab.stats import figures
from onnxlab.stats.sequential import confidence_for, is_limit_settled, is_settled, running_ratio
from onnxlab.stats.verdicts import compare_exact, compare_pairs
from onnxlab.timing.context import Cell
from onnxlab.timing.drift import drift_between, output_names
from onnxlab.timing.feeding.feeds import ComparedModel
from onnxlab.timing.loops.planning import plan_compared
from onnxlab.timing.model_under_test import ModelUnderTest
from onnxlab.timing.pace import COMPARISON_BUDGETS, SequentialBudget
from onnxlab.timing.rounds import run_rounds
from onnxlab.timing.stopping import Groups, UntilDecided
from onnxlab.timing.summary import measurement_of

_SAME_WORK = Notice(
    code="same_bytes",
    message="Both sides are the same bytes on the same runtime, so there is no change to measure.",
)


@dataclass(frozen=True)
class _PairedCells:
    """A cell of the candidate, with the same cell of each reference version."""

    candidate: Cell
    references: dict[ReferenceSide, Cell]
    inputs_differ: dict[ReferenceSide, str]
    """For the references that are timed on inputs of their own: how the candidate's differ."""
    copies: set[ReferenceSide]
    """The references that are the candidate's very bytes, in its configuration."""
    models: dict[Cell, ModelRef]
    asked: ComparisonRequest
    quality: dict[ReferenceSide, Assessment] = field(default_factory=dict)
    """The candidate's quality against those references for which it was judged."""

    @property
    def cells(self) -> list[Cell]:
        return [self.candidate, *self.references.values()]

    @property
    def measurable(self) -> dict[ReferenceSide, Cell]:
        """The references that have not failed, unless the candidate has."""
        references = () if self.candidate.error else self.references.items()
        return {side: cell for side, cell in references if not cell.error}

    @property
    def deciding(self) -> dict[ReferenceSide, Cell]:
        """The references for whose verdict rounds are added."""
        return {s: cell for s, cell in self.measurable.items() if self.asked.rivals[s].decides}

    @property
    def _round_metrics(self) -> list[ComparedMetric]:
        """The metrics that each round gives, besides the latency."""
        loop = self.candidate.scenario.loop_kind
        return [key for key, m in COMPARED_METRICS.items() if m.of_round and m.is_own_in(loop)]

    @property
    def limited(self) -> list[ComparedMetric]:
        """Those of them whose increase is limited, so that their verdicts are waited for too."""
        return [key for key in self._round_metrics if key in self.asked.max_increase_pct]

    def _pairs(self, side: ReferenceSide, key: ComparedMetric) -> list[tuple[float, float]]:
        read = COMPARED_METRICS[key].of_round
        assert read
        rounds = zip(self.references[side].rounds, self.candidate.rounds, strict=True)
        return [(read(theirs), read(ours)) for theirs, ours in rounds]

    def _threshold_pct(
        self, side: ReferenceSide, key: ComparedMetric, pairs: list[tuple[float, float]]
    ) -> float:
        metric = COMPARED_METRICS[key]
        usual_pct = metric.usual_threshold_pct(self.asked.rivals[side].threshold_pct)
        base, _ = figures.paired_values(pairs)
        return metric.threshold_at(self.asked.max_increase_pct.get(key, usual_pct), base)

    def _settled_verdicts(self, side: ReferenceSide, confidence: float) -> Iterator[bool]:
        name = self.candidate.config.cell_name(self.candidate.scenario.name)
        pairs = figures.pairs_ms(self.references[side].rounds, self.candidate.rounds)
        terms = self.asked.rivals[side].threshold_pct, self.asked.allowed_pct.get(name)
        yield is_settled(running_ratio(pairs, confidence), *terms)
        for key in self.limited:
            pairs = self._pairs(side, key)
            allowed_pct = self.asked.allowed_pct.get(figure_key(name, key))
            threshold_pct = self._threshold_pct(side, key, pairs)
            yield is_limit_settled(pairs, confidence, threshold_pct, allowed_pct)

    def is_settled(self, confidence: float) -> bool:
        """Return whether the rounds so far give every verdict that is waited for."""
        raced = (side for side in self.deciding if side not in self.copies)
        return all(all(self._settled_verdicts(side, confidence)) for side in raced)

    def comparisons(self, confidence: float, threshold_pct: float) -> Iterator[Comparison]:
        """Yield a comparison for each reference and metric, or one that says there is no base."""
        if not self.references and not self.candidate.error:
            yield self._without_baseline(threshold_pct)
        for side in self.measurable:
            about = {"against": side, "inputs_differ": self.inputs_differ.get(side)}
            for each in self._against(side, confidence):
                yield each.model_copy(update=about)

    def renamed_outputs(self, side: ReferenceSide) -> dict[str, str]:
        """Return the candidate's name for each output of a reference, as far as values show it."""
        if side not in self.measurable or side in self.inputs_differ:
            return {}
        return output_names(self.references[side], self.candidate)

    def _drift(self, side: ReferenceSide) -> Drift | None:
        if side not in self.inputs_differ:
            return drift_between(self.references[side], self.candidate)
        first = self.candidate.outputs.details[0].name
        return Drift(output=first, error=None, note="cannot be compared, since the inputs differ")

    def _against(self, side: ReferenceSide, confidence: float) -> Iterator[Comparison]:
        reference, threshold_pct = self.references[side], self.asked.rivals[side].threshold_pct
        ours, theirs = self.candidate.rounds, reference.rounds
        ids = reference.id, self.candidate.id

        def compare(pairs: list[tuple[float, float]], threshold_pct: float) -> Comparison:
            if side not in self.copies:
                return compare_pairs(*ids, pairs, confidence, threshold_pct)
            even = [(both := math.sqrt(a * b), both) for a, b in pairs]  # Any difference is noise.
            found = compare_pairs(*ids, even, confidence, threshold_pct)
            return found.model_copy(update={"notes": [_SAME_WORK]})

        latency = compare(figures.pairs_ms(theirs, ours), threshold_pct)
        latency.drift = self._drift(side)
        if found := self.quality.get(side):
            latency.quality, latency.quality_unknown = found.qualities, found.unknown
        yield latency
        for key, metric in COMPARED_METRICS.items():
            about = {"metric": key, "limited": key in self.asked.max_increase_pct}
            if key in self._round_metrics:
                pairs = self._pairs(side, key)
                compared = compare(pairs, self._threshold_pct(side, key, pairs))
                yield compared.model_copy(update=about)
            elif (read := metric.of_model) and about["limited"]:
                pair = read(self.models[reference]), read(self.models[self.candidate])
                compared = compare_exact(*ids, pair, self._threshold_pct(side, key, [pair]))
                yield compared.model_copy(update=about)

    def _without_baseline(self, threshold_pct: float) -> Comparison:
        return Comparison(
            base=None,
            candidate=self.candidate.id,
            against="base",
            threshold_pct=threshold_pct,
            confidence=figures.RATIO_CONFIDENCE,
            rounds=0,
            verdict="no_baseline",
            change_pct=None,
            change_low_pct=None,
            change_high_pct=None,
        )


def measure_comparison(job: RunningJob) -> Measurement:
    """Time a candidate against its reference versions, each cell until it has its verdicts."""
    asked, budget = job.request.contest, COMPARISON_BUDGETS[job.request.effort]
    assert asked
    deadline = time.monotonic() + (asked.limit_s or math.inf)
    if asked.has_budgets or not asked.rivals:
        budget = budget.with_rounds_for_figures()
    if asked.needs_p99:
        budget = budget.with_time_for_p99()
    candidate, references = _piloted_models(job, asked, budget)
    models = [candidate, *references.values()]
    paired = list(_pair_cells(candidate, references, asked))
    for each in paired:
        _judge_quality(job, each, candidate, references)
    verdicts = sum(len(each.deciding) for each in paired)
    on_limits = sum(len(each.deciding) * len(each.limited) for each in paired)
    confidence = confidence_for(asked.jobs * (verdicts + on_limits))

    def undecided() -> Groups:
        # Cells that have stopped get no new evidence, and so stay settled.
        return [each.cells for each in paired if not each.is_settled(confidence)]

    groups, left_s = [each.cells for each in paired], deadline - time.monotonic()
    disturbances = run_rounds(
        job.context,
        UntilDecided(groups, undecided, budget, budget.seconds * verdicts, left_s),
        job.observer,
        paired=True,
        results_so_far=lambda: [result for each in models for result in each.results().values()],
    )

    results = {cell: r for each in models for cell, r in each.results(disturbances).items()}
    for model in models:
        for cell in model.cells:
            job.quality.annotate(model, cell, results[cell])
    threshold_pct = job.request.threshold_pct
    comparisons = [c for each in paired for c in each.comparisons(confidence, threshold_pct)]
    comparisons.sort(key=comparison_order)
    measurement = measurement_of(job.context.host, _whole_plan(models), results, comparisons)
    for side, reference in references.items():
        renamed = next(filter(None, (each.renamed_outputs(side) for each in paired)), {})
        measurement.differences[side] = signature_changes(reference.model, job.model, renamed)
    if asked.limit_s is None:
        job.explain(measurement, results, models)
    return measurement


def _piloted_models(
    job: RunningJob, asked: ComparisonRequest, budget: SequentialBudget
) -> tuple[ModelUnderTest, dict[ReferenceSide, ModelUnderTest]]:
    """Plan inputs for the candidate and its references together, and give each its pilot run."""
    candidate = ComparedModel.in_own_folder(job.context, "candidate", job.bundle, job.model)
    references = {}
    for side in asked.rivals:
        graph = read_proto((bundle := job.references[side]).graph_path)
        references[side] = ComparedModel.in_own_folder(job.context, side, bundle, graph)
    feeds = plan_compared(candidate, references, job.request, job.samples, job.observer)
    # A verdict must not rest on a lucky build. A limit on time leaves room for only one.
    builds = budget.rounds if asked.limit_s is None else 1

    def piloted(compared: ComparedModel, runtime: str | None = None) -> ModelUnderTest:
        configs = [
            config.model_copy(update={"runtime": runtime or config.runtime})
            for config in job.request.settings
        ]
        side = compared.side
        model = ModelUnderTest(
            compared.bundle,
            compared.proto,
            feeds[side],
            configs,
            side,
            keeps_outputs=True,
            builds=builds,
        )
        model.run_pilot(budget, job.observer)
        return model

    return piloted(candidate), {
        side: piloted(each, asked.rivals[side].runtime) for side, each in references.items()
    }


def _judge_quality(
    job: RunningJob,
    paired: _PairedCells,
    candidate: ModelUnderTest,
    references: Mapping[ReferenceSide, ModelUnderTest],
) -> None:
    """Judge a candidate's cell against the base and, if there is a limit, the other references."""
    judge, limit, ours = job.quality, job.request.max_loss, Subject(candidate, paired.candidate)
    asked = judge.is_asked(candidate.feeds)
    for side, cell in paired.measurable.items():
        if side in paired.inputs_differ:
            message = "Its quality is not known. The two models cannot take the same inputs."
            found = Assessment(unknown=Notice(code=QUALITY_UNKNOWN, message=message))
        elif side == "base":
            theirs = Subject(references[side], cell)
            judge.assess(theirs, [theirs, ours], limit)
            found = judge.found(ours.cell)
        elif limit is not None:
            (found,) = judge.against(Subject(references[side], cell)).assess(
                [judge.standing_for(ours)], limit
            )
        else:
            continue
        if asked or not found.unknown:
            paired.quality[side] = found
    if asked and not (ours.cell.error or judge.found(ours.cell).qualities):
        judge.assess(ours, [ours], limit)  # With labels it has a quality of its own.


def _pair_cells(
    candidate: ModelUnderTest,
    references: Mapping[ReferenceSide, ModelUnderTest],
    asked: ComparisonRequest,
) -> Iterator[_PairedCells]:
    differences = {s: m.feeds.differences for s, m in references.items() if m.feeds.differences}
    same_bytes = {
        s for s, m in references.items() if m.bundle.manifest.id == candidate.bundle.manifest.id
    }
    models = {c: m.bundle.manifest.ref for m in (candidate, *references.values()) for c in m.cells}
    for scenario, cells in enumerate(candidate.cells_by_scenario):
        for place, cell in enumerate(cells):
            theirs = {s: m.cells_by_scenario[scenario][place] for s, m in references.items()}
            differing = {side: how[scenario] for side, how in differences.items() if how[scenario]}
            yield _PairedCells(
                candidate=cell,
                references=theirs,
                copies={
                    s for s in same_bytes - differing.keys() if theirs[s].config == cell.config
                },
                inputs_differ=differing,
                models=models,
                asked=asked,
            )


def _whole_plan(models: list[ModelUnderTest]) -> InputPlan:
    """Join the input plans of models that are not fed the same."""
    by_name: dict[str, Scenario] = {}
    for scenario in (each for model in models for each in model.feeds.plan.scenarios):
        by_name.setdefault(scenario.name, scenario)
    return models[0].feeds.plan.model_copy(update={"scenarios": [*by_name.values()]})
