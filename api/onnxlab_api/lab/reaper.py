"""Mends what lost messages and dead processes leave behind."""

import logging
import random
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from sqlalchemy import select, update

from onnxlab.runs import OPEN_STATES
from onnxlab_api.lab import states
from onnxlab_api.lab.attempts import LEASE
from onnxlab_api.lab.context import Lab
from onnxlab_api.lab.dispatch import dispatch
from onnxlab_db.database import now
from onnxlab_db.tables import AttemptRow, HostRow, JobRow, RunRow

log = logging.getLogger(__name__)

_OFFER_LASTS = timedelta(seconds=10)
_EVERY_S = (3, 5)


def recover_home(lab: Lab) -> None:
    """For a home that has just been taken over: its last owner is gone, with its worker."""
    with lab.database.write() as session:
        abandoned = select(RunRow).where(RunRow.transient, RunRow.state.in_(OPEN_STATES))
        for run in session.scalars(abandoned):
            states.cancel(run, now(session))
        session.execute(update(HostRow).values(online_until=now(session)))


def reap(lab: Lab, *, leases: bool = True) -> None:
    with lab.database.write() as session:
        at = now(session)
        stale = update(JobRow).where(
            JobRow.state == "queued", JobRow.offered_at < at - _OFFER_LASTS
        )
        session.execute(stale.values(offered_to=None, offered_at=None))
        expired = (
            select(AttemptRow).filter_by(state="running").where(AttemptRow.lease_expires_at < at)
        )
        for attempt in session.scalars(expired) if leases else ():
            log.warning("Run %s: lost the worker on %s", attempt.job.run_id, attempt.host_name)
            states.take_back(attempt, "lost", at)
    dispatch(lab)


@contextmanager
def reaping(lab: Lab) -> Iterator[None]:
    stop = threading.Event()

    def loop() -> None:
        # Workers could not renew while the API was down, so they get one lease to catch up.
        fair_from = time.monotonic() + LEASE.total_seconds()
        while not stop.wait(random.uniform(*_EVERY_S)):
            try:
                reap(lab, leases=time.monotonic() > fair_from)
            except Exception:
                log.exception("The reaper failed, and will try again")

    thread = threading.Thread(target=loop, name="reaper", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
