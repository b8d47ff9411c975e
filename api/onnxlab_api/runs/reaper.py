"""Recovers from lost messages and dead workers. Every replica runs `reap` every few seconds."""

from datetime import datetime, timedelta

from sqlalchemy import select, update
from sqlalchemy.orm import Session, joinedload

from onnxlab.errors import UnreachableError
from onnxlab.schema.runs import OPEN_STATES
from onnxlab_api.context import Lab
from onnxlab_api.runs import queue, states, waits
from onnxlab_api.runs.dispatch import dispatch
from onnxlab_api.runs.placement import known_hosts
from onnxlab_api.runs.queue import Queued
from onnxlab_db.database import now
from onnxlab_db.tables import AttemptRow, HostRow, JobRow, RunRow
from onnxlab_workers.broker import LONGEST_REQUEST_S


class Uptime:
    """Tells whether the lab has been up long enough to blame a worker for an expired lease.

    Workers cannot renew while the API or the database is down, frozen or asleep. Each of those
    shows as a gap between the reaper's rounds, after which workers get one lease to report back.
    """

    def __init__(self, lease: timedelta) -> None:
        self._lease = lease
        self._since = self._last_round = queue.NEVER

    def fair(self, at: datetime, *, broker_up: bool = True) -> bool:
        """Note a round of the reaper, and return whether deadlines may be enforced in it.

        A frozen broker delays a round but keeps no worker away, so that delay is no gap.
        """
        excused = timedelta(seconds=0 if broker_up else LONGEST_REQUEST_S)
        if abs(at - self._last_round) > self._lease / 2 + excused:
            self._since = at
        self._last_round = at
        return at - self._since > self._lease


def recover_home(lab: Lab) -> None:
    """Clean up a data folder that was just taken over, whose last owner and worker are gone."""
    with lab.database.write() as session:
        abandoned = select(RunRow).where(RunRow.transient, RunRow.state.in_(OPEN_STATES))
        for run in session.scalars(abandoned):
            states.cancel(run, now(session))
        session.execute(update(HostRow).values(online_until=now(session)))
        queued = update(JobRow).filter_by(state="queued")
        session.execute(queued.values(stranded_since=None, error=None))


def _expire_leases(session: Session) -> None:
    expired = select(AttemptRow).filter_by(state="running")
    for attempt in session.scalars(expired.where(AttemptRow.lease_expires_at < now(session))):
        states.take_back(attempt, "lost", now(session))


def _broker_answers(lab: Lab) -> bool:
    """Return whether the broker is up. The broker is asked only while a job waits."""
    with lab.database.read_without_snapshot() as session:
        if not session.scalar(select(JobRow.id).filter_by(state="queued").limit(1)):
            return True
    try:
        lab.broker.check()
    except UnreachableError:
        return False
    return True


def _withdraw_lapsed_offers(lab: Lab, session: Session) -> set[str | None]:
    """Withdraw the offers that were not taken in time, and return those hosts' ids."""
    lapsed = (JobRow.state == "queued", JobRow.offered_at < now(session) - lab.periods.offer)
    silent = set(session.scalars(select(JobRow.offered_to).where(*lapsed)))
    session.execute(update(JobRow).where(*lapsed).values(offered_to=None, offered_at=None))
    return silent


def _working_hosts(lab: Lab, session: Session) -> set[str]:
    """Return the ids of the hosts that have a job, or are only between two."""
    running = AttemptRow.state == "running"
    lately = AttemptRow.ended_at > now(session) - lab.periods.offer
    return set(session.scalars(select(AttemptRow.host_id).where(running | lately)))


def _note_obstacles(
    lab: Lab, session: Session, waiting: list[Queued], silent: set[str | None], *, broker_up: bool
) -> None:
    """Record what keeps each waiting job from starting, and since when.

    Only a working host stops a job's clock, since one that merely comes online may never claim.
    """
    working = _working_hosts(lab, session)
    for queued in waiting:
        job, hosts = queued.job, [*filter(queued.suits, known_hosts(session))]
        if queued.blocked_by or (broker_up and any(host.row.id in working for host in hosts)):
            job.error = job.stranded_since = None
            continue
        if not broker_up:
            job.error = waits.BROKER_DOWN.model_dump()
        elif ignoring := [host for host in hosts if host.row.id in silent]:
            job.error = waits.offers_not_taken(ignoring).model_dump()
            job.wants = job.wants | {"avoid": []}
        elif not hosts or (job.error and job.error["code"] == waits.BROKER_DOWN.code):
            job.error = None
        if job.error or not hosts:
            job.stranded_since = job.stranded_since or now(session)


def _fail_overdue(session: Session, waiting: list[Queued]) -> None:
    runs = select(JobRow).filter_by(state="queued").options(joinedload(JobRow.run))
    session.scalars(runs).all()  # All other writers are waiting, so no job gets a query of its own.
    for queued in waiting:
        wait = waits.wait_of(queued, known_hosts(session), now(session))
        if queued.job.state == "queued" and now(session) > wait.deadline:
            states.end_job(queued.job, "failed", now(session), waits.failure(queued, wait))


def reap(lab: Lab, uptime: Uptime | None = None) -> None:
    """Take back expired leases and offers, fail jobs that waited too long, and offer the rest."""
    broker_up = _broker_answers(lab)
    with lab.database.write() as session:
        fair = uptime is None or uptime.fair(now(session), broker_up=broker_up)
        silent = _withdraw_lapsed_offers(lab, session)
        if fair:
            _expire_leases(session)
        if waiting := [q for q in queue.in_order(session) if q.transient or not lab.transient]:
            _note_obstacles(lab, session, waiting, silent, broker_up=broker_up)
        if fair and waiting:
            _fail_overdue(session, waiting)
    if broker_up:
        dispatch(lab)
