"""Offers waiting jobs to idle hosts, through their Celery queues."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from onnxlab.errors import UnreachableError
from onnxlab_api.context import Lab
from onnxlab_api.runs import locks
from onnxlab_api.runs.placement import HostSnapshot
from onnxlab_api.runs.queue import NEVER, in_order
from onnxlab_db.database import now
from onnxlab_db.tables import AttemptRow, HostRow, JobRow, VersionRow

log = logging.getLogger(__name__)

_UNOFFERED = select(JobRow.id).filter_by(state="queued", offered_to=None)


def _idle_hosts(session: Session) -> list[HostSnapshot]:
    """Return the available hosts that have neither a job nor an offer, in the order to ask them.

    This is one statement, so a claim that turns an offer into a job cannot fall between two.
    """
    working = select(AttemptRow.id).filter_by(state="running", host_id=HostRow.id)
    offered = select(JobRow.id).filter_by(state="queued", offered_to=HostRow.id)
    query = select(HostRow).filter_by(removed=False).where(~working.exists(), ~offered.exists())
    rows = session.scalars(query.order_by(HostRow.name))
    hosts = (HostSnapshot(row, now(session)) for row in rows)
    # A host that has let an offer lapse may be cut off from the broker, so it is asked last.
    return sorted((h for h in hosts if h.available), key=lambda h: h.row.offered_at or NEVER)


def _record_offer(session: Session, job_id: str, host_id: str) -> bool:
    """Record an offer, unless another writer has taken or held back the job since it was read."""
    held_back = select(VersionRow.id).where(
        VersionRow.run_id == JobRow.run_id, VersionRow.waits_for_id.is_not(None)
    )
    free = _UNOFFERED.filter_by(id=job_id).where(~held_back.exists()).correlate(None)
    free = free.with_for_update(key_share=True, skip_locked=True)
    offer = update(JobRow).where(JobRow.id.in_(free))
    offer = offer.values(offered_to=host_id, offered_at=now(session))
    return bool(session.connection().execute(offer).rowcount)


def _make_offers(lab: Lab, session: Session) -> list[tuple[str, str]]:
    idle, offers = _idle_hosts(session), []
    for queued in in_order(session) if idle else ():
        if queued.job.offered_to or (lab.transient and not queued.transient):
            continue
        host = next(filter(queued.suits, idle), None)
        if host and _record_offer(session, queued.job.id, host.row.id):
            idle.remove(host)
            host.row.offered_at = now(session)
            offers.append((queued.job.id, host.row.id))
    return offers


def _offer_waiting_jobs(lab: Lab) -> list[tuple[str, str]]:
    with lab.database.read_without_snapshot() as session:
        if not session.scalar(_UNOFFERED.limit(1)):
            return []
    with lab.database.write(locks.OFFERS) as session:
        return _make_offers(lab, session)


def dispatch(lab: Lab) -> None:
    """Offer waiting jobs. Call this after any commit that queues a job or frees a host."""
    try:
        with lab.offer_rounds.joined() as leading:
            offers = _offer_waiting_jobs(lab) if leading else []
        for job_id, host_id in offers:
            lab.broker.offer(job_id, host_id)
    except UnreachableError as error:  # The jobs stay queued, and the reaper offers them again.
        log.warning("Could not offer jobs. %s", error.message)


@contextmanager
def dispatching(lab: Lab, find_locks: locks.Finder | None = None) -> Iterator[Session]:
    """Open a write that queues a job, and offer the waiting jobs after its commit."""
    with locks.writing(lab, find_locks) if find_locks else lab.database.write() as session:
        yield session
    dispatch(lab)
