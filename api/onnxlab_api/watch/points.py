"""Adds the results of landed checks and of watch runs to their series, as points."""

from collections import defaultdict
from collections.abc import Iterator

from sqlalchemy import select
from sqlalchemy.orm import Session

from onnxlab.report.lab.hardware import hardware_label
from onnxlab.schema.metrics import TRACKED_METRICS
from onnxlab.schema.quality import by_labels
from onnxlab.schema.results import LATENCY, Environment, Result
from onnxlab.schema.runs import Job, Run
from onnxlab.schema.targets import matches
from onnxlab_api.gate import names
from onnxlab_api.runs import documents
from onnxlab_api.runs.placement import HostSnapshot
from onnxlab_api.watch import (
    alerting,
    identity,
    losses,
    quality_drops,
    reading,
    review,
    runtime_changes,
)
from onnxlab_db.database import now
from onnxlab_db.tables import HostRow, JobRow, Json, RunRow, VersionRow
from onnxlab_db.tables.series import PointRow, SeriesRow, WatchRunRow


def _is_baseline(session: Session, version: VersionRow) -> bool:
    return names.baseline(session, version.name, version.target_branch) is version


def _series(
    session: Session,
    version: VersionRow,
    run: Run,
    job: Job,
    untimed_digest: str,
    environment: Environment,
) -> SeriesRow:
    place = {"target_branch": version.target_branch, "pool": job.pool}
    query = select(SeriesRow).filter_by(name_id=version.name_id, **place)
    if mixed := session.scalar(query.filter_by(digest=untimed_digest)):
        identity.assign_timing(session, mixed)
    digest = identity.timed_digest(untimed_digest, identity.timing_of_run(run))
    if known := session.scalar(query.filter_by(digest=digest)):
        return known
    # An onnxruntime that is new since the other timing's last point must be compared too.
    other = session.scalar(query.where(SeriesRow.digest.startswith(untimed_digest)))
    runtime = other and other.circumstances.get("runtime")
    return SeriesRow(
        **place,
        digest=digest,
        name=version.name,
        hardware=hardware_label(environment.host),
        method_version=environment.method_version,
        circumstances={"runtime": runtime} if runtime else {},
    )


def _is_advisory(session: Session, run: Run, job: Job, host_id: str) -> bool:
    """Return whether a job's host is advisory. A watch run has no gate, so no job is marked."""
    if run.kind != "watch" or run.spec.on:
        return job.advisory
    host = HostSnapshot(session.get_one(HostRow, host_id), now(session))
    return any(matches(target, host.traits) for target in run.spec.advisory)


def _figures(run: Run, result: Result) -> Json:
    """Return a result's figures for the tracked metrics."""
    own = {key: each for key, each in TRACKED_METRICS.items() if each.is_own_in(result.loop)}
    found = {key: metric.of_result(result, run.model) for key, metric in own.items()}
    return {key: each._asdict() for key, each in found.items() if each and each.value > 0}


def _record(session: Session, version: VersionRow, run: Run, job: Job) -> Iterator[PointRow]:
    if not (job.inputs and (environment := job.environment)):
        return
    attempt = session.get_one(JobRow, job.id).attempts[-1]
    advisory = _is_advisory(session, run, job, attempt.host_id)
    comparisons: dict[str, Json] = defaultdict(dict)
    for each in (each for each in run.comparisons if each.against == "base"):
        comparisons[each.candidate][each.metric] = each.model_dump()
    measured = {
        identity.series_digest(result, job.inputs, environment.method_version): (
            result,
            result.latency_ms,
        )
        for result in run.results
        if result.job == job.id and result.side in (None, "candidate") and result.latency_ms
    }
    for digest, (result, latency) in measured.items():
        series = _series(session, version, run, job, digest, environment)
        configuration = identity.conditions_of(result)
        present = identity.host_setup(attempt, environment, configuration)
        events = identity.setup_changes(series.circumstances, present)
        series.circumstances, series.asked = present, identity.spec_digest(run)
        series.configuration, series.advisory = configuration.model_dump(), advisory
        point = PointRow(
            series=series,
            run_id=run.id,
            result_id=result.id,
            version=version,
            at=attempt.ended_at or now(session),
            host=attempt.host_name,
            p50_ms=latency.p50,
            p50_low_ms=latency.p50_low,
            p50_high_ms=latency.p50_high,
            flaw=identity.exclusion_of(result),
            usable=False,
            events=[event.model_dump() for event in events],
            comparison=comparisons[result.id].pop(LATENCY, None),
            comparisons=comparisons[result.id],
            figures=_figures(run, result),
            backfilled=result.memory is None,  # A worker of 0.1.0 sends none.
            quality=quality.model_dump() if (quality := by_labels(result.quality)) else None,
        )
        session.add(point)
        session.flush()
        runtime_changes.note_event(session, point)
        yield point


def after_run(session: Session, row: RunRow, run: Run) -> None:
    """Add an ended run's points. If they are the baseline's, find changes and alert on them."""
    watch = session.get(WatchRunRow, row.id)
    version = watch.version if watch else row.version
    if version is None or not version.landed:
        return
    if run.old_runtime:  # It has compared two onnxruntimes, and adds no point.
        decided = [*runtime_changes.read_verdicts(session, run)]
        slower = [step for each in decided for step in review.apply_runtime_verdict(session, *each)]
        alerting.raise_alerts(session, version, run, slower)
        return
    points = [point for job in run.jobs for point in _record(session, version, run, job)]
    if not _is_baseline(session, version):
        return
    base_id = next((reference.version_id for reference in row.rivals), None) if watch else None
    # A check's own lab could confirm nothing, and would spend a second importing the search.
    search = bool(watch) or not row.transient
    confirmed = [
        change
        for point in points
        for change in review.review_point(session, point, run.spec, base_id, search=search)
    ]
    losses.note_recoveries(session, version, run)
    confirmed += quality_drops.review_points(session, points, run.spec.max_loss)
    if not watch:
        losses.stop_expecting_lost_cells(session, version, run)
    elif not row.rivals:
        confirmed += losses.find(session, version, run)
    alerting.raise_alerts(session, version, run, confirmed)


def after_promotion(session: Session, version: VersionRow) -> None:
    """Review the points of a version that became the baseline some time after its check.

    Where the old baseline has been measured since, the new level starts with the next run.
    """
    run = documents.run(session, version.run)
    confirmed = []
    for point in session.scalars(select(PointRow).filter_by(run_id=run.id)).all():
        latest = reading.usable_points(session, point.series_id, 1)
        if all(other.id < point.id for other in latest):
            confirmed += review.review_point(session, point, run.spec, None, search=False)
    alerting.raise_alerts(session, version, run, confirmed)
    losses.stop_expecting_lost_cells(session, version, run)
