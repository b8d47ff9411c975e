"""The tasks that every replica of the server runs by itself, and how often."""

import logging
import random
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, count, repeat

from onnxlab.errors import UnreachableError
from onnxlab_api.access import tokens
from onnxlab_api.alerts import outbox
from onnxlab_api.context import Lab
from onnxlab_api.gate import service as gate_service
from onnxlab_api.hosts import enrolment
from onnxlab_api.models import retention
from onnxlab_api.monitoring import latencies
from onnxlab_api.runs import reaper, repeats
from onnxlab_api.watch import remeasuring

log = logging.getLogger(__name__)

_SWEEP_EVERY_S = 3600
_SAVE_USES_EVERY_S = 10


def _every(period_s: float, *, at_once: bool = False) -> Iterable[float]:
    """Return the pauses before each run of a task."""
    return chain([0] * at_once, repeat(period_s))


@contextmanager
def running_periodic_tasks(lab: Lab) -> Iterator[None]:
    """Run each task in a thread of its own, so that a slow one holds up no other."""
    stop = threading.Event()

    def start(task: Callable[[Lab], None], pauses_s: Iterable[float]) -> threading.Thread:
        def loop() -> None:
            for pause_s in pauses_s:
                if stop.wait(pause_s):
                    return
                try:
                    task(lab)
                except UnreachableError as error:
                    log.warning("%s", error.message)
                except Exception:
                    log.exception("A periodic task failed, and will be tried again")

        thread = threading.Thread(target=loop, name="periodic task", daemon=True)
        thread.start()
        return thread

    lease_s, tick_s = lab.periods.lease.total_seconds(), lab.periods.tick_s
    reap = partial(reaper.reap, uptime=reaper.Uptime(lab.periods.lease))
    reaping = start(reap, (random.uniform(tick_s, 1.5 * tick_s) for _ in count()))
    # Some run at once, since a command's own lab may last for only seconds.
    start(retention.sweep, _every(_SWEEP_EVERY_S, at_once=True))
    start(latencies.forget_old, _every(_SWEEP_EVERY_S))
    start(tokens.forget_ended, _every(_SWEEP_EVERY_S))
    start(tokens.end_expired, _every(lease_s / 6, at_once=True))
    start(outbox.send_due, _every(outbox.POLL_S, at_once=True))
    start(tokens.save_uses, _every(_SAVE_USES_EVERY_S))
    for task in (tokens.withdraw_stale_logins, enrolment.withdraw_revoked_logins):
        start(task, _every(lease_s))
    for task in (gate_service.queue_rechecks, repeats.queue_due, remeasuring.queue_due):
        start(task, _every(lease_s / 6))
    try:
        yield
    finally:
        stop.set()
        reaping.join()
