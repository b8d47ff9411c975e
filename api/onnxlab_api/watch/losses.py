"""Finds the cells in which a baseline used to run, and now fails or gives wrong outputs."""

from collections.abc import Iterator

from sqlalchemy import select
from sqlalchemy.orm import Session

from onnxlab.schema.results import Result
from onnxlab.schema.runs import Job, Run
from onnxlab.schema.series import UNSETTLED, Conditions
from onnxlab_api.runs import waits
from onnxlab_api.watch import alerting, identity, reading, review
from onnxlab_db.database import now
from onnxlab_db.tables import JobRow, VersionRow
from onnxlab_db.tables.series import ChangePointRow, PointRow, SeriesRow

_Cell = tuple[object, ...]
_STOPPED_OR_WRONG = ChangePointRow.finding.is_distinct_from("quality_lost")


def _cell(run: Run, of: Conditions) -> _Cell:
    """Return a looser key than a series has, so that one series replacing another is no loss."""
    axes = of.columns if run.spec.runtimes else of.columns | {"runtime": None}
    return *axes.values(), of.scenario


def _results(run: Run, job: Job, *sides: str | None) -> dict[_Cell, Result]:
    own = (result for result in run.results if result.job == job.id and result.side in sides)
    return {_cell(run, identity.conditions_of(result)): result for result in own}


def _works(result: Result | None) -> bool:
    return result is not None and result.state == "ok" and not result.wrong


def _series(session: Session, version: VersionRow, job: Job) -> list[SeriesRow]:
    query = select(SeriesRow).filter_by(name_id=version.name_id, pool=job.pool)
    return [*session.scalars(query.filter_by(target_branch=version.target_branch))]


def _is_expected(series: SeriesRow, run: Run, job: Job) -> bool:
    fed = not job.inputs or series.configuration["scenario"] in [
        s.name for s in job.inputs.scenarios
    ]
    return (
        fed and series.asked == identity.spec_digest(run) and not series.configuration["emulated"]
    )


def stop_expecting_lost_cells(session: Session, version: VersionRow, run: Run) -> None:
    """Stop expecting the cells that a new baseline had already lost in its own check."""
    for job in run.jobs:
        ran = {cell for cell, result in _results(run, job, "base").items() if result.state == "ok"}
        lost = {c for c, result in _results(run, job, "candidate").items() if result.state != "ok"}
        for series in _series(session, version, job) if ran & lost else ():
            if _cell(run, Conditions(**series.configuration)) in ran & lost:
                series.asked = ""


def note_recoveries(session: Session, version: VersionRow, run: Run) -> None:
    """Close the losses of cells that run again, or that the policy no longer asks for."""
    query = select(ChangePointRow).filter_by(direction="stopped")
    query = query.where(ChangePointRow.state.in_(UNSETTLED), _STOPPED_OR_WRONG)
    query = query.join(ChangePointRow.series).filter_by(
        name_id=version.name_id, target_branch=version.target_branch
    )
    jobs = {job.pool: job for job in run.jobs if job.state == "done"}
    for change in session.scalars(query).all():
        alerting.adopt_acceptance(change)
        if not (job := jobs.get(change.series.pool)) or change.state == "accepted":
            continue
        cell = _cell(run, Conditions(**change.series.configuration))
        runs = _works(_results(run, job, None, "candidate").get(cell))
        if not runs and (run.kind != "watch" or _is_expected(change.series, run, job)):
            continue
        if change.state == "suspected":
            change.state, change.due_at = "dismissed", None
        else:
            why = "It runs again." if runs else "The name's policy no longer asks for it."
            alerting.resolve(session, change, why)


def _missing(
    session: Session, version: VersionRow, run: Run, job: Job
) -> Iterator[tuple[SeriesRow, Result | None]]:
    results = _results(run, job, None, "candidate")
    ran = {cell for cell, result in results.items() if _works(result)}
    cells = {
        series: _cell(run, Conditions(**series.configuration))
        for series in _series(session, version, job)
    }
    absent = [series for series, cell in cells.items() if cell not in ran]
    absent.sort(key=lambda series: reading.last_point(session, series.id).id)
    for cell, series in {cells[series]: series for series in absent}.items():
        if _is_expected(series, run, job):
            yield series, results.get(cell)


def _last_right_point(session: Session, series: SeriesRow, version: VersionRow) -> PointRow | None:
    """Return a version's latest point in a series' cell, in either timing, with right outputs."""
    query = select(PointRow).filter_by(version_id=version.id).order_by(PointRow.id.desc())
    query = query.where(PointRow.series_id.in_(identity.cell_series_ids(session, series)))
    return session.scalar(query.where(PointRow.flaw.is_distinct_from("wrong_outputs")).limit(1))


def _reason(job: Job, result: Result | None, of: Conditions) -> str:
    if error := job.error or (result and result.error):
        return error.message
    runtimes = job.environment.runtimes if job.environment else []
    runtime = next((each for each in runtimes if each.name == of.runtime), None)
    if runtime is None:
        return f"The host no longer has the runtime {of.runtime}."
    said = runtime.error or runtime.broken_providers.get(of.provider)
    return said or f"The runtime {of.runtime} no longer has this provider."


def find(session: Session, version: VersionRow, run: Run) -> list[ChangePointRow]:
    """Suspect the losses that a watch run shows first, and return those that it confirms."""
    confirmed = []
    for job in run.jobs:
        if job.state == "cancelled" or (job.error and job.error.code in waits.GAVE_UP):
            continue
        for series, result in _missing(session, version, run, job):
            conditions = Conditions(**series.configuration)
            attempt = session.get_one(JobRow, job.id).attempts[-1]
            present = identity.host_setup(attempt, job.environment, conditions)
            latest = reading.last_point(session, series.id)
            wrong = result and result.wrong
            if not (point := _last_right_point(session, series, version) if wrong else latest):
                continue
            if wrong and point.series is series:  # Its wrong points have taken in what changed.
                changed = reading.net_changes(session, point, latest)
            else:
                changed = identity.setup_changes(point.series.circumstances, present)
            if not (result or job.error) and any(change.kind == "host" for change in changed):
                continue  # Hosts of one pool need not have the same providers.
            query = select(ChangePointRow).filter_by(point=point, direction="stopped")
            query = query.where(_STOPPED_OR_WRONG)
            change = session.scalar(
                query.where(ChangePointRow.state.not_in(("dismissed", "resolved")))
            )
            if change is None:
                change = ChangePointRow(series=point.series, point=point, direction="stopped")
                change.state, change.due_at = "suspected", now(session) + review.PAUSE
            elif change.state == "suspected":
                change.state, change.due_at = "recorded", None
                confirmed.append(change)
            else:
                continue
            change.changed = [each.model_dump() for each in changed]
            change.finding = "wrong_outputs" if wrong else None
            change.note = "" if wrong else _reason(job, result, conditions)
            session.add(change)
    return confirmed
