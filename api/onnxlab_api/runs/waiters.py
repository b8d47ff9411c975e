"""Wakes the clients that wait for a run. Only a hint: they then read the run from the database."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Endings:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: set[tuple[str, asyncio.AbstractEventLoop, asyncio.Event]] = set()

    @contextmanager
    def watch(self, run_id: str) -> Iterator[asyncio.Event]:
        event = asyncio.Event()
        entry = (run_id, asyncio.get_running_loop(), event)
        with self._lock:
            self._waiting.add(entry)
        try:
            yield event
        finally:
            with self._lock:
                self._waiting.discard(entry)

    def announce(self, run_id: str) -> None:
        """From any thread, after the commit."""
        with self._lock:
            for wanted, loop, event in self._waiting:
                if wanted == run_id:
                    loop.call_soon_threadsafe(event.set)
