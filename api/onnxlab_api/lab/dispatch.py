"""Offers waiting jobs to idle hosts, through their Celery queues."""

import logging

from sqlalchemy import or_, select
from sqlalchemy.orm import Session

from onnxlab_api.lab.context import Lab
from onnxlab_db.database import now
from onnxlab_db.tables import AttemptRow, HostRow, JobRow, RunRow

log = logging.getLogger(__name__)


def _idle_hosts(session: Session) -> list[HostRow]:
    busy = select(AttemptRow.host_id).filter_by(state="running")
    asked = select(JobRow.offered_to).where(
        JobRow.state == "queued", JobRow.offered_to.is_not(None)
    )
    query = select(HostRow).where(
        HostRow.online_until > now(session), HostRow.id.not_in(busy), HostRow.id.not_in(asked)
    )
    return list(session.scalars(query))


def _next_job(lab: Lab, session: Session, host: HostRow) -> JobRow | None:
    query = (
        select(JobRow)
        .join(JobRow.run)
        .where(JobRow.state == "queued", JobRow.offered_to.is_(None))
        .where(or_(JobRow.pool == host.pool, JobRow.pool.is_(None)))
        .order_by(RunRow.created_at)
    )
    if lab.transient:
        query = query.where(RunRow.transient)
    return session.scalar(query.limit(1))


def dispatch(lab: Lab) -> None:
    """Call it after any commit that queues a job or frees a host."""
    offers = []
    with lab.database.write() as session:
        for host in _idle_hosts(session):
            if job := _next_job(lab, session, host):
                job.offered_to, job.offered_at = host.id, now(session)
                offers.append((job.id, host.id))
    for job_id, host_id in offers:
        try:
            lab.broker.offer(job_id, host_id)
        except Exception:
            # The job is safe in the database: its offer will expire and be made again.
            log.exception("Could not send job %s to the broker", job_id)
