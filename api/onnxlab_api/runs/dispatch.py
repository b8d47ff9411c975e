"""Offers waiting jobs to idle hosts, through their Celery queues."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import select
from sqlalchemy.orm import Session

from onnxlab.errors import UnreachableError
from onnxlab_api.context import Lab
from onnxlab_api.runs.placement import known_hosts
from onnxlab_api.runs.queue import NEVER, in_order
from onnxlab_db.database import now
from onnxlab_db.tables import AttemptRow, JobRow

log = logging.getLogger(__name__)


def _make_offers(lab: Lab, session: Session) -> list[tuple[str, str]]:
    queue = in_order(session)
    if not queue:
        return []
    taken = set(session.scalars(select(AttemptRow.host_id).filter_by(state="running")))
    taken.update(each.job.offered_to for each in queue if each.job.offered_to)
    idle = [host for host in known_hosts(session) if host.available and host.row.id not in taken]
    # A host that has let an offer lapse may be cut off from the broker, so it is asked last.
    idle.sort(key=lambda host: host.row.offered_at or NEVER)
    offers = []
    for queued in queue:
        if queued.job.offered_to or (lab.transient and not queued.transient):
            continue
        if host := next(filter(queued.suits, idle), None):
            idle.remove(host)
            queued.job.offered_to = host.row.id
            queued.job.offered_at = host.row.offered_at = now(session)
            offers.append((queued.job.id, host.row.id))
    return offers


def _put_off(error: UnreachableError) -> None:
    """Log that offers failed. The jobs stay in the database, and the reaper offers them again."""
    log.warning("Could not offer jobs. %s", error.message)


@contextmanager
def dispatching(lab: Lab) -> Iterator[Session]:
    """Open a write that queues a job. Offers are recorded in it, and sent after its commit."""
    with lab.database.write() as session:
        yield session
        offers = _make_offers(lab, session)
    try:
        for job_id, host_id in offers:
            lab.broker.offer(job_id, host_id)
    except UnreachableError as error:
        _put_off(error)


def dispatch(lab: Lab) -> None:
    """Offer waiting jobs. Call this after any other commit that queues a job or frees a host."""
    unoffered = select(JobRow.id).filter_by(state="queued", offered_to=None).limit(1)
    try:
        with lab.database.read_without_snapshot() as session:
            if not session.scalar(unoffered):
                return
        with dispatching(lab):
            pass
    except UnreachableError as error:
        _put_off(error)
