"""Sets any two versions, configurations or pools side by side, from what has been measured."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from sqlalchemy import ColumnElement, select, union_all

from onnxlab.schema.latest_results import LatestResult, Pair
from onnxlab.schema.results import METHOD_VERSION, Comparison
from onnxlab.schema.runs import Run
from onnxlab.schema.spec import Spec
from onnxlab.stats import figures
from onnxlab.stats.verdicts import (
    compare_pairs,
    comparison_of,
    ratio_across_runs,
    with_sides_swapped,
)
from onnxlab_api.context import Lab
from onnxlab_api.models.service import find_model
from onnxlab_api.results import latest_results
from onnxlab_api.runs import documents
from onnxlab_api.runs.service import samples_of
from onnxlab_db.tables import ModelRow, ReferenceRow, RunRow

_MAX_RUNS = 20
"""How many recent runs are searched for an interleaved measurement."""
_FULLY_INTERLEAVED = ("bench", "tune")
"""The kinds of run in which all the cells of a job share their rounds."""

Key = tuple[object, ...]


@dataclass(frozen=True)
class Choice:
    """What one side of the comparison is. A field that is None matches any result."""

    model: str | None = None
    pool: str | None = None
    setting: str | None = None
    """The hash of a configuration, as the latest results have it."""

    def completed(self, other: "Choice") -> "Choice":
        """Return this side, with what it leaves open taken from the other."""
        return Choice(
            self.model or other.model, self.pool or other.pool, self.setting or other.setting
        )

    def admits(self, result: LatestResult) -> bool:
        """Return whether a result is on this side, and has a time from real hardware."""
        named = all(value in (None, getattr(result, key)) for key, value in vars(self).items())
        return named and result.latency_ms is not None and not result.emulated


def _match_key(base: Choice, candidate: Choice) -> Callable[[LatestResult], Key]:
    """Return a function for what a row's two results share. Two pools meet each at its best."""
    keys = [key for key, value in vars(base).items() if value == getattr(candidate, key)]
    keys = [key for key in keys if key != "setting" or "pool" in keys]
    return lambda each: (each.inputs, each.copies, *(getattr(each, key) for key in keys))


def _matched(
    found: Iterable[LatestResult], base: Choice, candidate: Choice
) -> dict[Key, tuple[LatestResult, LatestResult]]:
    ranked = sorted(found, key=lambda each: (each.counts, -each.p50_ms))
    key = _match_key(base, candidate)
    left, right = ({key(s): s for s in ranked if side.admits(s)} for side in (base, candidate))
    return {each: (left[each], right[each]) for each in left if each in right}


def _runs_of_both(
    lab: Lab, project_id: int, base: Choice, candidate: Choice, run_ids: set[str]
) -> list[Run]:
    """Return the latest runs with both models, and those in `run_ids`, the newest first."""
    with lab.database.read() as session:
        done = select(RunRow).filter_by(project_id=project_id, state="done")
        done = done.order_by(RunRow.created_at.desc())
        if base.model and candidate.model:
            models = [find_model(session, project_id, m) for m in (base.model, candidate.model)]
            latest = done.where(*map(_may_hold, models)).limit(_MAX_RUNS)
            run_ids = run_ids | set(session.scalars(latest.with_only_columns(RunRow.id)))
            run_ids |= {model.origin["run"] for model in models if model.origin}
        rows = session.scalars(done.where(RunRow.id.in_(run_ids))).all()
        return [documents.run(session, row) for row in rows]


def _may_hold(model: ModelRow) -> ColumnElement[bool]:
    """Select runs that may have results of a model. A variant's are in its original's runs."""
    ways = [
        select(RunRow.id).filter_by(model_id=model.id),
        select(ReferenceRow.run_id).filter_by(model_id=model.id),
    ]
    if model.original_id:
        runs = select(RunRow.id).where(RunRow.kind.in_(_FULLY_INTERLEAVED)).join(RunRow.model)
        original = ModelRow.project_id == model.project_id, ModelRow.digest == model.original_id
        ways.append(runs.where(*original))
    return RunRow.id.in_(union_all(*ways))  # With OR, the database would read every run.


def _by_job(run: Run) -> Iterator[Iterator[LatestResult]]:
    """Yield each job's results. A model timed on two sides counts on the one that was judged."""
    judged = {r.model for r in run.results if r.side in ("base", "candidate")}
    kept = [r for r in run.results if r.side not in ("head", "pinned") or r.model not in judged]
    for job in run.jobs:
        if job.inputs and job.environment and job.environment.method_version == METHOD_VERSION:
            results, at = [r for r in kept if r.job == job.id], run.ended_at or run.created_at
            yield latest_results.summarize_results(run.id, results, job.inputs, job.environment, at)


def _shared_rounds(run: Run, ids: tuple[str, str]) -> bool:
    """Return whether two results of one job were timed in the same rounds.

    In a comparison, each of the candidate's cells shares its rounds only with its own references.
    """
    if run.kind in _FULLY_INTERLEAVED:
        return True
    candidate_of = {each.base: each.candidate for each in run.comparisons}
    return len({candidate_of.get(each, each) for each in ids}) == 1


def _stored(run: Run, ids: tuple[str, str]) -> Comparison | None:
    measured = (c for c in run.comparisons if c.metric == "latency_p50" and c.rounds)
    return next((each for each in measured if (each.base, each.candidate) == ids), None)


def _from_samples(lab: Lab, project_id: int, run: Run, ids: tuple[str, str]) -> Comparison | None:
    samples = samples_of(lab, project_id, ids)
    if len(samples) < len(ids):
        return None
    pairs = figures.pairs_ms(*(samples[each].rounds for each in ids))
    return compare_pairs(*ids, pairs, figures.RATIO_CONFIDENCE, run.spec.threshold_pct)


def _interleaved_pair(
    lab: Lab, project_id: int, run: Run, base: LatestResult, candidate: LatestResult
) -> Pair | None:
    """Compare two results as their run did, either way round, or else from their raw timings."""
    ids = base.result, candidate.result
    found, other_way = _stored(run, ids), _stored(run, (candidate.result, base.result))
    if other_way and not found:
        found = with_sides_swapped(other_way)
    elif not found and _shared_rounds(run, ids):
        found = _from_samples(lab, project_id, run, ids)
    if not found:
        return None
    if found.base_value is None and (again := _from_samples(lab, project_id, run, ids)):
        found.base_value, found.candidate_value = again.base_value, again.candidate_value
    took_turns = all(r.evidence and r.evidence.interleaved for r in run.results if r.id in ids)
    return Pair(
        base=base,
        candidate=candidate,
        interleaved=took_turns,
        swapped=other_way is not None,
        comparison=found,
    )


def _on_other_inputs(
    run: Run, found: list[LatestResult], base: Choice, candidate: Choice
) -> dict[Key, tuple[LatestResult, LatestResult]]:
    """Match the results of two models that no inputs suited, so that each was fed its own."""
    left, right = ({s.result: s for s in found if side.admits(s)} for side in (base, candidate))
    key = _match_key(base, candidate)
    compared = [(each.base or "", each.candidate) for each in run.comparisons if each.inputs_differ]
    return {
        (*key(left[one]), right[other].inputs): (left[one], right[other])
        for ids in compared
        for one, other in (ids, ids[::-1])
        if one in left and other in right
    }


def _separately_timed_pair(base: LatestResult, candidate: LatestResult) -> Pair:
    """Compare two results from different runs. Nothing is concluded from a disturbed time."""
    assert base.latency_ms
    assert candidate.latency_ms
    ratio, threshold_pct = (
        ratio_across_runs(base.latency_ms, candidate.latency_ms),
        Spec().threshold_pct,
    )
    found = comparison_of(
        base.result, candidate.result, ratio, 0, figures.P50_CONFIDENCE, threshold_pct
    )
    found.base_value, found.candidate_value = base.p50_ms, candidate.p50_ms
    if base.disturbed or candidate.disturbed:
        found.verdict, found.detectable_pct = "inconclusive", None
        found.change_pct = found.change_low_pct = found.change_high_pct = None
    return Pair(base=base, candidate=candidate, interleaved=False, comparison=found)


def compare_sides(
    lab: Lab, project_id: int, base: Choice, candidate: Choice, known: Iterable[LatestResult]
) -> list[Pair]:
    """Return a row for each pair of like results on the two sides.

    A row comes from the latest run that timed both in the same rounds, or else from the latest
    results in `known`. The two choices must be completed, and must differ.
    """
    latest = _matched(known, base, candidate)
    shared = {one.run for one, other in latest.values() if one.run == other.run}
    pairs: dict[Key, Pair] = {}
    for run in _runs_of_both(lab, project_id, base, candidate, shared):
        for found in map(list, _by_job(run)):
            like = _on_other_inputs(run, found, base, candidate) | _matched(found, base, candidate)
            for key, two in like.items():
                if key not in pairs and (pair := _interleaved_pair(lab, project_id, run, *two)):
                    pairs[key] = pair
    return [
        *pairs.values(),
        *(_separately_timed_pair(*two) for key, two in latest.items() if key not in pairs),
    ]
