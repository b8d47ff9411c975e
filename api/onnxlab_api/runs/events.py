"""Tells the log and waiting clients what has happened to a run, once that is committed."""

import asyncio
import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import event
from sqlalchemy.orm import object_session

from onnxlab_db.tables import RunRow

log = logging.getLogger(__name__)

_TROUBLES = {
    "lost": "A job of the run {} lost its worker",
    "job_failed": "A job of the run {} failed",
    "passed_on": "A job of the run {} goes to another host",
}
"""A command's own lab prints these without their fields, so they must say enough alone."""


def record(run: RunRow, name: str, level: int = logging.INFO, **fields: object) -> None:
    """Log an event with the run's id as a field, when the current transaction commits."""
    fields = {"event": name, "run_id": run.id, "project": run.project.name, **fields}
    message = _TROUBLES.get(name, f"Run {name}").format(run.id)

    def write(_: object) -> None:
        log.log(level, "%s", message, extra={"fields": fields})

    event.listen(object_session(run), "after_commit", write, once=True)


class RunWaiters:
    """The requests that wait for a run to end. Waking is a hint: they then read the database."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: set[tuple[str, asyncio.AbstractEventLoop, asyncio.Event]] = set()

    @contextmanager
    def watch(self, run_id: str) -> Iterator[asyncio.Event]:
        """Yield an event that is set whenever this replica announces the run."""
        ended = asyncio.Event()
        entry = (run_id, asyncio.get_running_loop(), ended)
        with self._lock:
            self._waiting.add(entry)
        try:
            yield ended
        finally:
            with self._lock:
                self._waiting.discard(entry)

    def announce(self, run_id: str) -> None:
        """Wake those who wait for a run. Call this after the commit, from any thread."""
        with self._lock:
            for wanted, loop, ended in self._waiting:
                if wanted == run_id:
                    loop.call_soon_threadsafe(ended.set)
