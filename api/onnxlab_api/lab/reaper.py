"""Mends what lost messages and dead processes leave behind. Every replica runs it."""

import logging
import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from onnxlab.document import Notice
from onnxlab.errors import UnreachableError, listing
from onnxlab.runs import OPEN_STATES
from onnxlab_api.lab import queue, states
from onnxlab_api.lab.context import Lab
from onnxlab_api.lab.dispatch import dispatch
from onnxlab_api.lab.placement import candidates
from onnxlab_db.database import now
from onnxlab_db.tables import AttemptRow, HostRow, JobRow, RunRow

log = logging.getLogger(__name__)


class Uptime:
    """Workers cannot renew while the API or the database is down, frozen or asleep. Each of those
    shows as a gap between the reaper's rounds, after which they get one lease to report back."""

    def __init__(self, lease: timedelta) -> None:
        self._lease = lease
        self._since = self._last_round = queue.NEVER

    def fair(self, at: datetime) -> bool:
        if abs(at - self._last_round) > self._lease / 2:
            self._since = at
        self._last_round = at
        return at - self._since > self._lease


def recover_home(lab: Lab) -> None:
    """For a home that has just been taken over: its last owner is gone, with its worker."""
    with lab.database.write() as session:
        abandoned = select(RunRow).where(RunRow.transient, RunRow.state.in_(OPEN_STATES))
        for run in session.scalars(abandoned):
            states.cancel(run, now(session))
        session.execute(update(HostRow).values(online_until=now(session)))
        session.execute(update(JobRow).filter_by(state="queued").values(stranded_since=None))


def _expire_leases(session: Session) -> None:
    expired = select(AttemptRow).filter_by(state="running")
    for attempt in session.scalars(expired.where(AttemptRow.lease_expires_at < now(session))):
        states.take_back(attempt, "lost", now(session))


def _fail_stranded(lab: Lab, session: Session, *, fair: bool) -> None:
    """A job may wait behind others for any time, but for offline hosts only until its deadline."""
    waiting = [each for each in queue.in_order(session) if each.transient or not lab.transient]
    hosts = candidates(session) if waiting else []
    for queued in waiting:
        job = queued.job
        if any(map(queued.suits, hosts)):
            job.stranded_since = None
            continue
        job.stranded_since = job.stranded_since or now(session)
        if fair and now(session) > (queue.deadline(job) or now(session)):
            names = [h.row.name for h in hosts if h.fits(queued.project_id, job.pool, queued.wants)]
            wanted = f" that matches {listing(queued.wants.on)}" if queued.wants.on else ""
            message = f"No host{wanted} came to take this job within {job.run.spec['wait_s']:g} s."
            hint = (
                f"Start or resume one of: {listing(names)}."
                if names
                else f"Start a worker{wanted}."
            )
            error = Notice(code="no_host", message=message, hint=f"{hint} --wait sets the time.")
            states.end_job(job, "failed", now(session), error)


def reap(lab: Lab, uptime: Uptime | None = None) -> None:
    with lab.database.write() as session:
        fair = uptime is None or uptime.fair(now(session))
        lapsed = JobRow.offered_at < now(session) - lab.periods.offer
        stale = update(JobRow).where(JobRow.state == "queued", lapsed)
        session.execute(stale.values(offered_to=None, offered_at=None))
        if fair:
            _expire_leases(session)
        _fail_stranded(lab, session, fair=fair)
    dispatch(lab)


@contextmanager
def reaping(lab: Lab) -> Iterator[None]:
    stop, tick_s = threading.Event(), lab.periods.tick_s

    def loop() -> None:
        uptime = Uptime(lab.periods.lease)
        while not stop.wait(random.uniform(tick_s, 1.5 * tick_s)):
            try:
                reap(lab, uptime)
            except UnreachableError as error:
                log.warning("%s", error.message)
            except Exception:
                log.exception("The reaper failed, and will try again")

    thread = threading.Thread(target=loop, name="reaper", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
