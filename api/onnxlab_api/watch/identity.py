"""Decides which series a result belongs to, and notices when a series' host or runtime changes.

The two ways of timing a model get separate series. A comparison times short turns, or slices of one
inference, between another model's. A plain watch run times longer turns of one model. Their medians
can differ with nothing changed.

The hashes that this module makes are stored, so their inputs must never change.
"""

import hashlib
import json
from typing import cast

from sqlalchemy import ColumnElement, exists, func, select
from sqlalchemy.orm import Session

from onnxlab.providers.catalog import CPU
from onnxlab.schema.config import AXES
from onnxlab.schema.input_plan import InputPlan, Scenario
from onnxlab.schema.results import LATENCY, THROTTLING, ComparedMetric, Environment, Result
from onnxlab.schema.runs import Run
from onnxlab.schema.series import Conditions, Exclusion, SetupChange, SetupPart, Timing
from onnxlab_db.tables import AttemptRow, Json, ReferenceRow, VersionRow
from onnxlab_db.tables.series import PointRow, SeriesRow, WatchRunRow

_FED = {"name", "dtype", "shape", "length", "keys", "values"}
_CHOOSING_CELLS = {
    *(axis.spec_key for axis in AXES),
    *("provider_options", "dims", "shapes", "values"),
    *("prompt_tokens", "new_tokens", "batches"),
}
_KINDS: tuple[SetupPart, ...] = ("runtime", "driver", "kernel", "host")


def hashed(*parts: object) -> str:
    """Return a short hash of JSON values, for use as a stored key."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def conditions_of(result: Result) -> Conditions:
    """Return a result's configuration, with what it was fed."""
    return Conditions.model_validate(dict(result) | {"runtime": result.runtime.name})


def fed_inputs(scenario: Scenario) -> Json:
    """Return what identifies a scenario's inputs: their types, shapes and kinds of values."""
    found = {}
    for each in scenario.inputs:
        found[each.name] = each.model_dump(mode="json", include=_FED, exclude_defaults=True)
        if each.values.kind == "splits":  # They follow the thresholds, which every training moves.
            found[each.name]["values"] = {"kind": "splits"}
    if loop := scenario.loop:  # No input has an empty name.
        found[""] = loop.model_dump(include={"kind", "prompt_tokens", "new_tokens"})
    return found


def series_digest(result: Result, plan: InputPlan, method_version: int) -> str:
    """Return the key of a result's series, without its timing."""
    scenario = next(each for each in plan.scenarios if each.name == result.scenario)
    conditions = result.model_dump(include={"emulated", "shapes", "real_samples"})
    return hashed(result.config.identity | conditions, fed_inputs(scenario), method_version)


def spec_digest(run: Run) -> str:
    """Return a hash of the parts of a run's spec that decide which cells are measured."""
    choices = run.spec.model_dump(mode="json", include=_CHOOSING_CELLS, exclude_defaults=True)
    return hashed(choices, run.real_samples and run.real_samples.id)


def exclusion_of(result: Result) -> Exclusion | None:
    """Return why a result cannot be used to find steps, or None if it can."""
    if result.emulated:
        return "emulated"
    if result.wrong:
        return "wrong_outputs"
    throttled = any(each.code in THROTTLING for each in result.warnings)
    return "disturbed" if result.disturbed or throttled else None


def figure_at(point: PointRow, metric: ComparedMetric) -> float:
    """Return a point's figure for the latency, or for a tracked metric that it has."""
    return point.p50_ms if metric == LATENCY else float((point.figures or {})[metric]["value"])


def sensitivity(series: SeriesRow, metric: ComparedMetric) -> tuple[float | None, int]:
    """Return a series' threshold for a metric, and how many usable points that comes from."""
    if metric == LATENCY:
        return series.threshold_pct, series.usable_points
    threshold_pct, points = (series.metrics or {}).get(metric, (None, 0))
    return threshold_pct, points


def note_sensitivity(
    series: SeriesRow, metric: ComparedMetric, threshold_pct: float | None, points: int
) -> None:
    if metric == LATENCY:
        series.threshold_pct, series.usable_points = threshold_pct, points
    else:
        series.metrics = (series.metrics or {}) | {metric: [threshold_pct, points]}


def host_setup(attempt: AttemptRow, environment: Environment | None, of: Conditions) -> Json:
    """Return the host, runtime, kernel and driver of an attempt, each as an id and a label.

    Only the ids are compared, so a host that is renamed is the same host.
    """
    found = {"host": [attempt.host_id, attempt.host_name]}
    if environment:
        versions = {runtime.name: runtime.version for runtime in environment.runtimes}
        labels = {"runtime": versions.get(of.runtime) or "none", "kernel": environment.host.system}
        if of.provider != CPU:
            drivers = sorted({gpu.driver for gpu in environment.host.gpus if gpu.driver})
            labels["driver"] = ", ".join(drivers) or "none"
        found |= {kind: [label, label] for kind, label in labels.items()}
    return found


def setup_changes(before: Json, after: Json) -> list[SetupChange]:
    """Return the differences between two values of `host_setup`."""
    return [
        SetupChange(kind=kind, before=before[kind][1], after=after[kind][1])
        for kind in _KINDS
        if kind in before and kind in after and before[kind][0] != after[kind][0]
    ]


def _model_label(version: VersionRow) -> str:
    label = version.run.model.digest.removeprefix("sha256:")[:8]
    return f"{label} (commit {version.commit[:12]})" if version.commit else label


def model_change(before: VersionRow, after: VersionRow) -> list[SetupChange]:
    """Return the change of model between two versions, as a list of one or none."""
    if before.run.model_id == after.run.model_id:
        return []
    return [SetupChange(kind="model", before=_model_label(before), after=_model_label(after))]


def timing_of_run(run: Run) -> Timing:
    return "alone" if run.kind == "watch" and not run.rivals else "interleaved"


def points_timed(timing: Timing) -> ColumnElement[bool]:
    """Return `timing_of_run` as an SQL condition on points."""
    watched = exists().where(WatchRunRow.run_id == PointRow.run_id)
    alone = watched & ~exists().where(ReferenceRow.run_id == PointRow.run_id)
    return alone if timing == "alone" else ~alone


def timed_digest(untimed_digest: str, timing: Timing) -> str:
    """Return a series' whole key, from `series_digest` and its timing."""
    return f"{untimed_digest}/{timing}"


def timing_of_series(series: SeriesRow) -> Timing | None:
    """Return a series' timing, or None if it was stored with both and has had no point since."""
    return cast(Timing, series.digest.partition("/")[2]) or None


def assign_timing(session: Session, mixed: SeriesRow) -> None:
    """Give a series with both timings the one that most of its usable points have."""
    count = select(func.count(PointRow.id)).filter_by(series_id=mixed.id, usable=True)
    alone, total = (session.scalars(q).one() for q in (count.where(points_timed("alone")), count))
    mixed.digest = timed_digest(mixed.digest, "alone" if 2 * alone > total else "interleaved")


def cell_series_ids(session: Session, series: SeriesRow) -> list[int]:
    """Return a series' id, and that of the one which differs only in its timing if there is one."""
    other: Timing = "interleaved" if timing_of_series(series) == "alone" else "alone"
    query = select(SeriesRow.id).filter_by(
        name_id=series.name_id,
        target_branch=series.target_branch,
        pool=series.pool,
        digest=timed_digest(series.digest.partition("/")[0], other),
    )
    return [series.id, *session.scalars(query)]
