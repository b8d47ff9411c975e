"""Measures disturbed results again once a host is quiet.

A result is *disturbed* if other work on its host was in the way. A *repeat* is a run that the lab
submits in place of such a run. All of this follows from rows, and is written by one replica at a
time, so any number of them queue each repeat once.
"""

import logging
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from sqlalchemy import func, select, update
from sqlalchemy.orm import Session

from onnxlab.errors import BusyError, OnnxlabError
from onnxlab.jobs.kinds import KINDS
from onnxlab.schema.latest_results import LatestResult
from onnxlab.schema.runs import OPEN_STATES
from onnxlab.schema.spec import Spec
from onnxlab_api.context import Lab
from onnxlab_api.gate import rechecks
from onnxlab_api.runs import submission
from onnxlab_api.runs.dispatch import dispatching
from onnxlab_api.watch import remeasuring
from onnxlab_db.database import now
from onnxlab_db.tables import JobRow, LatestResultRow, ReferenceRow, RunRow, VersionRow

log = logging.getLogger(__name__)


_REPEAT_PAUSES = (timedelta(seconds=15), timedelta(minutes=10), timedelta(hours=4))
"""The pause before each repeat of a run."""


def _repeats_of(session: Session, run_id: str, pool: str) -> Sequence[RunRow]:
    query = select(RunRow).filter_by(repeat_of_id=run_id).where(RunRow.jobs.any(pool=pool))
    return session.scalars(query).all()


def _next_repeat_at(session: Session, run_id: str, pool: str) -> datetime | None:
    """Return when to repeat a run next, or None if its tries are used up or one was cancelled."""
    repeats = _repeats_of(session, run_id, pool)
    if len(repeats) >= len(_REPEAT_PAUSES) or any(run.state == "cancelled" for run in repeats):
        return None
    return now(session) + _REPEAT_PAUSES[len(repeats)]


def plan_repeat(
    session: Session, run: RunRow, pool: str, disturbed: Sequence[LatestResultRow]
) -> None:
    """Schedule a repeat after a job has ended, given the rows of its disturbed results."""
    first_id = run.repeat_of_id or run.id
    if run.repeat_of_id:  # A repeat settles the cells that it left out too: finalists vary.
        waiting = update(LatestResultRow).filter_by(disturbed_run_id=first_id, pool=pool)
        session.execute(waiting.values(disturbed_run_id=None, repeat_at=None))
    if disturbed and (at := _next_repeat_at(session, first_id, pool)):
        for row in disturbed:
            row.disturbed_run_id, row.repeat_at = first_id, at


class _Due(NamedTuple):
    job: JobRow
    """The job that was disturbed first."""
    pool: str
    busy_host_ids: list[str]


def _hosts_to_avoid(session: Session, job: JobRow, due_at: datetime) -> list[str] | None:
    """Return the ids of the busy hosts, or None if the repeat must wait for a quiet one.

    A host is quiet if its last heartbeat, sent since the repeat fell due, says so.
    """
    hosts = [each.row for each in rechecks.hosts_for(session, job)]
    busy = [host.id for host in hosts if host.busy or host.last_seen_at < due_at]
    if len(busy) < len(hosts):
        return busy
    return [] if hosts and rechecks.is_overdue(session, due_at) else None


def _due(session: Session) -> Iterator[_Due]:
    """Yield the repeat that has waited longest, for each pool that has no other work."""
    due_at = func.min(LatestResultRow.repeat_at)
    query = select(LatestResultRow.disturbed_run_id, LatestResultRow.pool, due_at)
    query = query.where(LatestResultRow.repeat_at <= now(session))
    query = query.where(
        ~select(JobRow.id)
        .where(JobRow.state.in_(OPEN_STATES), JobRow.pool == LatestResultRow.pool)
        .exists()
    )
    query = query.group_by(LatestResultRow.disturbed_run_id, LatestResultRow.pool).order_by(due_at)
    served = set()
    for run_id, pool, at in session.execute(query).all():
        job = session.scalar(select(JobRow).filter_by(run_id=run_id, pool=pool))
        if (
            job
            and at
            and pool not in served
            and (busy := _hosts_to_avoid(session, job, at)) is not None
        ):
            served.add(pool)
            yield _Due(job, pool, busy)


def _same_run(lab: Lab, session: Session, due: _Due) -> RunRow:
    """Queue a benchmark, comparison or tuning again as it was asked for, on the one pool."""
    first = due.job.run
    spec = Spec.model_validate(first.spec)
    spec.on, spec.advisory, spec.priority = [f"pool={due.pool}"], [], "sweep"
    request = submission.request_again(first, first.kind, spec)
    for reference in first.rivals:
        request.rivals.append(
            ReferenceRow(side=reference.side, model=reference.model, file_name=reference.file_name)
        )
    run = submission.enqueue(lab, session, request)
    for job in run.jobs:
        job.wants = due.job.wants | {"avoid": due.busy_host_ids}
    return run


def _baseline_run(lab: Lab, session: Session, rows: list[LatestResultRow]) -> RunRow | None:
    """Queue a watch run in place of a disturbed check or watch run, if one is needed.

    Of those runs' models, the Lab page shows only baselines. Checks come all day, so a baseline is
    measured only if it has no clean result.
    """
    lacking = [row.model_id for row in rows if LatestResult.model_validate(row.document).disturbed]
    query = select(VersionRow).filter_by(is_baseline=True).join(VersionRow.run)
    version = session.scalar(query.where(RunRow.model_id.in_(lacking)).limit(1))
    return remeasuring.enqueue_watch_run(lab, session, version) if version else None


def _repeat(lab: Lab, session: Session, due: _Due) -> None:
    first, run = due.job.run, None
    query = select(LatestResultRow).filter_by(disturbed_run_id=first.id, pool=due.pool)
    rows = [*session.scalars(query)]
    try:
        if _next_repeat_at(session, first.id, due.pool):
            named = KINDS[first.kind].of_version
            run = _baseline_run(lab, session, rows) if named else _same_run(lab, session, due)
    except BusyError:
        return
    except OnnxlabError as error:
        log.warning("The disturbed run %s cannot be repeated. %s", first.id, error.message)
    if run:
        run.repeat_of_id = first.id
    # The rows stay planned, so that a repeat that fails is followed by the next.
    at = (_next_repeat_at(session, first.id, due.pool) or now(session)) if run else None
    for row in rows:
        row.disturbed_run_id, row.repeat_at = first.id if run else None, at


def queue_due(lab: Lab) -> None:
    """Queue the repeats that are due. A command's own lab leaves them to the next server."""
    if lab.transient or not lab.repeat_disturbed:
        return
    with lab.database.read() as session:
        if not any(_due(session)):
            return
    with dispatching(lab) as session:
        for due in [*_due(session)]:
            _repeat(lab, session, due)
