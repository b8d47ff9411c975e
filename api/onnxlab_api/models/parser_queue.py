"""Limits how many parsers run at once, and shares them fairly among projects."""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from anyio import from_thread, to_thread

from onnxlab.host.confinement.process import ConfinedProcess
from onnxlab.host.resources import total_memory_bytes, usable_cpus
from onnxlab.model.sandbox import MEMORY_LIMIT_BYTES
from onnxlab_api.access.rates import TooOftenError

MAX_WAITING = 100
"""The most uploads of one project that may wait for a parser."""
_PATIENCE_S = 120
_RETRY_AFTER_S = 10


def _default_count() -> int:
    return max(2, min(usable_cpus(), total_memory_bytes() // MEMORY_LIMIT_BYTES))


@contextmanager
def _extra_request_thread() -> Iterator[None]:
    """Add a thread to the server's pool while this one waits.

    The server has 40 threads for requests. If uploads waited on those, heartbeats would stop.
    """

    def add(count: int) -> None:
        to_thread.current_default_thread_limiter().total_tokens += count

    def change(count: int) -> None:
        with suppress(RuntimeError):  # This thread serves no request.
            from_thread.run_sync(add, count)

    change(1)
    try:
        yield
    finally:
        change(-1)


class _OrderedSemaphore:
    """Serves its waiters in order. Python's own lets a newcomer pass one that is still waking."""

    def __init__(self, count: int) -> None:
        self._free, self._changed = count, threading.Condition()
        self.waiting: deque[object] = deque()

    def acquire(self, timeout: float) -> bool:
        with self._changed:
            self.waiting.append(me := object())
            served = self._changed.wait_for(
                lambda: self._free > 0 and self.waiting[0] is me, timeout
            )
            self.waiting.remove(me)
            self._free -= served
            self._changed.notify_all()
            return served

    def release(self) -> None:
        with self._changed:
            self._free += 1
            self._changed.notify_all()


class ParserQueue:
    """Lets at most `count` parsers run at once.

    A project's uploads first queue among themselves, so that a hundred of them put no more than
    `count` ahead of another project's one.
    """

    def __init__(self, count: int | None = None) -> None:
        count = count or _default_count()
        self._all = _OrderedSemaphore(count)
        self._lock = threading.Lock()
        self.spares: list[ConfinedProcess] = []
        """Parsers that were started early. Only a temporary lab knows that uploads are coming."""
        self._projects: dict[int, tuple[threading.Semaphore, threading.Semaphore]] = defaultdict(
            lambda: (threading.Semaphore(count + MAX_WAITING), threading.Semaphore(count))
        )

    def spare(self) -> ConfinedProcess | None:
        """Hand over a parser that was started early, if one is left."""
        with self._lock:
            return self.spares.pop(0) if self.spares else None

    @contextmanager
    def take(self, project_id: int) -> Iterator[None]:
        """Wait for a free parser. Raise TooOftenError if too many wait, or the wait is too long."""
        with self._lock:
            admitted, own = self._projects[project_id]
        deadline = time.monotonic() + _PATIENCE_S
        with _extra_request_thread(), ExitStack() as held:
            for semaphore in (admitted, own, self._all):
                patience_s = 0 if semaphore is admitted else deadline - time.monotonic()
                if not semaphore.acquire(timeout=max(0, patience_s)):
                    message = "The lab is reading as many models as it can."
                    hint = "Try again shortly. An admin can raise ONNXLAB_MAX_PARSERS."
                    raise TooOftenError("parsers_busy", message, hint, _RETRY_AFTER_S)
                held.callback(semaphore.release)
            yield
