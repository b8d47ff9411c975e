"""Sets any two versions, configurations or pools side by side, from what has been measured."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from sqlalchemy import and_, or_, select

from onnxlab.results import METHOD_VERSION, Comparison
from onnxlab.runs import Run
from onnxlab.spec import Spec
from onnxlab.standings import Pair, Standing
from onnxlab.stats import figures
from onnxlab.stats.verdicts import comparison_of, inverse_ratio, ratio_apart
from onnxlab_api.lab import documents, runs, standings
from onnxlab_api.lab.context import Lab
from onnxlab_api.lab.models import find_model
from onnxlab_db.tables import RivalRow, RunRow

_MOST_RUNS = 20
"""That are searched for an interleaved measurement."""

Key = tuple[object, ...]


@dataclass(frozen=True)
class Choice:
    """One side. None stands for every one."""

    model: str | None = None
    pool: str | None = None
    setting: str | None = None

    def completed(self, other: "Choice") -> "Choice":
        """What only one side names holds for both."""
        return Choice(
            self.model or other.model, self.pool or other.pool, self.setting or other.setting
        )

    def admits(self, standing: Standing) -> bool:
        named = all(value in (None, getattr(standing, key)) for key, value in vars(self).items())
        return named and standing.latency_ms is not None and not standing.emulated


def _likeness(base: Choice, candidate: Choice) -> Callable[[Standing], Key]:
    """What a row's two sides share. Two pools are each taken at their best setting."""
    keys = [key for key, value in vars(base).items() if value == getattr(candidate, key)]
    keys = [key for key in keys if key != "setting" or "pool" in keys]
    return lambda each: (each.inputs, each.copies, *(getattr(each, key) for key in keys))


def _matched(
    found: Iterable[Standing], base: Choice, candidate: Choice
) -> dict[Key, tuple[Standing, Standing]]:
    ranked = sorted(found, key=lambda each: (each.counts, -each.p50_ms))
    key = _likeness(base, candidate)
    left, right = ({key(s): s for s in ranked if side.admits(s)} for side in (base, candidate))
    return {each: (left[each], right[each]) for each in left if each in right}


def _runs_of_both(lab: Lab, project_id: int, base: str, candidate: str) -> list[Run]:
    """The newest first."""
    with lab.database.read() as session:
        one, other = (find_model(session, project_id, each).id for each in (base, candidate))
        joined = [
            and_(RunRow.model_id == own, RunRow.rivals.any(RivalRow.model_id == rival))
            for own, rival in ((one, other), (other, one))
        ]
        query = select(RunRow).where(RunRow.model_id == one if one == other else or_(*joined))
        query = query.filter_by(state="done").order_by(RunRow.created_at.desc()).limit(_MOST_RUNS)
        return [documents.run(session, row) for row in session.scalars(query).all()]


def _by_job(run: Run) -> Iterator[Iterator[Standing]]:
    for job in run.jobs:
        if job.inputs and job.environment and job.environment.method_version == METHOD_VERSION:
            results, at = (
                [r for r in run.results if r.job == job.id],
                run.ended_at or run.created_at,
            )
            yield standings.standings_of(run.id, results, job.inputs, job.environment, at)


def _interleaved(lab: Lab, project_id: int, run: Run, ids: tuple[str, str]) -> Comparison | None:
    """As the run has it, or else from its samples: all of a benchmark's cells take turns."""
    stored = {
        (each.base, each.candidate): each
        for each in run.comparisons
        if each.metric == "latency_p50" and each.change_pct is not None
    }
    if ids in stored:
        return stored[ids]
    if mirrored := stored.get((ids[1], ids[0])):
        ratio, rounds, confidence = inverse_ratio(mirrored), mirrored.rounds, mirrored.confidence
    elif run.kind in ("bench", "tune"):
        base, candidate = (runs.get_samples(lab, project_id, each).rounds for each in ids)
        (ratio, rounds), confidence = figures.ratio(base, candidate), figures.RATIO_CONFIDENCE
    else:
        return None
    return comparison_of(*ids, ratio, rounds, confidence, run.spec.threshold_pct)


def _on_other_inputs(
    run: Run, found: list[Standing], base: Choice, candidate: Choice
) -> Iterator[tuple[Key, Pair]]:
    """Where no inputs suited both models, and the run timed each on its own."""
    left, right = ({s.result: s for s in found if side.admits(s)} for side in (base, candidate))
    key = _likeness(base, candidate)
    for each in run.comparisons:
        one, other = left.get(each.base or ""), right.get(each.candidate)
        if one and other and each.inputs_differ and each.metric == "latency_p50":
            pair = Pair(base=one, candidate=other, interleaved=True, comparison=each)
            yield (*key(one), other.inputs), pair


def _apart(base: Standing, candidate: Standing) -> Pair:
    assert base.latency_ms
    assert candidate.latency_ms
    ratio, threshold_pct = ratio_apart(base.latency_ms, candidate.latency_ms), Spec().threshold_pct
    found = comparison_of(
        base.result, candidate.result, ratio, 0, figures.P50_CONFIDENCE, threshold_pct
    )
    return Pair(base=base, candidate=candidate, interleaved=False, comparison=found)


def contrast(
    lab: Lab, project_id: int, base: Choice, candidate: Choice, known: Iterable[Standing]
) -> list[Pair]:
    """A row for each like pair: from the latest run that interleaved the two, if there is one, or
    else from the standings that are `known`. The choices are completed, and differ."""
    together = []
    if base.model and candidate.model:
        together = _runs_of_both(lab, project_id, base.model, candidate.model)
    pairs: dict[Key, Pair] = {}
    for run in together:
        for found in map(list, _by_job(run)):
            for key, pair in _on_other_inputs(run, found, base, candidate):
                pairs.setdefault(key, pair)
            for key, (one, other) in _matched(found, base, candidate).items():
                ids = one.result, other.result
                if key not in pairs and (compared := _interleaved(lab, project_id, run, ids)):
                    pairs[key] = Pair(
                        base=one, candidate=other, interleaved=True, comparison=compared
                    )
    latest = _matched(known, base, candidate)
    return [*pairs.values(), *(_apart(*two) for key, two in latest.items() if key not in pairs)]
