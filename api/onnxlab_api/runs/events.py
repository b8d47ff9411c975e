"""Logs what happens to a run, with its id as a field, once that is committed."""

import asyncio
import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import event
from sqlalchemy.orm import object_session

from onnxlab_db.tables import RunRow

log = logging.getLogger(__name__)


def record(run: RunRow, name: str, level: int = logging.INFO, **fields: object) -> None:
    fields = {"event": name, "run_id": run.id, "project": run.project.name, **fields}

    def write(_: object) -> None:
        log.log(level, "Run %s", name.replace("_", " "), extra={"fields": fields})

    event.listen(object_session(run), "after_commit", write, once=True)


class RunWaiters:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: set[tuple[str, asyncio.AbstractEventLoop, asyncio.Event]] = set()

    @contextmanager
    def watch(self, run_id: str) -> Iterator[asyncio.Event]:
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
        """From any thread, after the commit."""
        with self._lock:
            for wanted, loop, ended in self._waiting:
                if wanted == run_id:
                    loop.call_soon_threadsafe(ended.set)
