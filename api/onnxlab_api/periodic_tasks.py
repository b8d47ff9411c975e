"""What every replica does now and then, apart from the reaper, which these would hold up."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from onnxlab.errors import UnreachableError
from onnxlab_api.access import tokens
from onnxlab_api.alerts import outbox
from onnxlab_api.context import Lab
from onnxlab_api.gate import checks
from onnxlab_api.hosts import enrolment
from onnxlab_api.models import retention
from onnxlab_api.runs import repeats
from onnxlab_api.watch import remeasuring

log = logging.getLogger(__name__)

_SWEEP_EVERY_S = 3600
_SAVE_USES_EVERY_S = 10


@contextmanager
def running_periodic_tasks(lab: Lab) -> Iterator[None]:
    stop = threading.Event()

    def repeat(chore: Callable[[Lab], None], first_s: float, every_s: float) -> None:
        pause_s = first_s
        while not stop.wait(pause_s):
            pause_s = every_s
            try:
                chore(lab)
            except UnreachableError as error:
                log.warning("%s", error.message)
            except Exception:
                log.exception("A chore failed, and will be tried again")

    lease_s = lab.periods.lease.total_seconds()
    # The sweep is at once, since a command's own lab may last for only seconds.
    for plan in (
        (retention.sweep, 0, _SWEEP_EVERY_S),
        (tokens.end_expired, 0, lease_s / 6),
        (tokens.save_uses, _SAVE_USES_EVERY_S, _SAVE_USES_EVERY_S),
        (tokens.expel_left_behind, lease_s, lease_s),
        (enrolment.expel_dismissed, lease_s, lease_s),
        (outbox.send_due, 0, outbox.POLL_S),
        (checks.queue_rechecks, lease_s / 6, lease_s / 6),
        (repeats.queue_due, lease_s / 6, lease_s / 6),
        (remeasuring.queue_due, lease_s / 6, lease_s / 6),
    ):
        threading.Thread(target=repeat, args=plan, name="chores", daemon=True).start()
    try:
        yield
    finally:
        stop.set()
