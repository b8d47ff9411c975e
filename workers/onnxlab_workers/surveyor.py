"""Calibrates the host and runs the reference suite while it has no job."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from onnxlab.client.connection import Connection
from onnxlab.errors import OnnxlabError
from onnxlab.jobs.calibration.logbook import Logbook, Step
from onnxlab.schema.job_request import Order
from onnxlab.schema.results import Progress
from onnxlab.timing.progress import AbandonedError, Observer

log = logging.getLogger(__name__)

_IDLE_S = 3
"""Jobs come in bursts, and each would throw away the step that it interrupts."""


class Surveyor(Observer):
    def __init__(self, lab: Connection, host_id: str, logbook: Logbook) -> None:
        self._lab, self._path, self.logbook = lab, f"/hosts/{host_id}/survey", logbook
        self._published = logbook.read()
        self._steps: list[Step] = []
        self._turn = threading.RLock()
        self._jobs = 0
        """Two while a sweep yields to a gate."""
        self._idle_since = time.monotonic()

    def plan(self, *, everything: bool) -> None:
        self._steps = list(self.logbook.steps()) if everything else self.logbook.missing()

    def publish(self) -> None:
        if (survey := self.logbook.read()) != self._published:
            self._lab.send("PUT", self._path, survey, timeout=10)
            self._published = survey

    def checkpoint(self) -> None:
        if self._jobs:
            raise AbandonedError

    @contextmanager
    def making_way(self) -> Iterator[None]:
        """Ends the step that is under way, which is taken again later."""
        self._jobs += 1
        try:
            with self._turn:
                yield
        finally:
            self._jobs, self._idle_since = self._jobs - 1, time.monotonic()

    def _take(self, step: Step, observer: Observer) -> None:
        try:
            self.logbook.take(step, observer)
            self.publish()
        except (OnnxlabError, OSError) as error:
            log.warning("Could not finish %s: %s", step, error)
        self._steps = [each for each in self._steps if each != step]

    def prepare(self, order: Order, observer: Observer) -> None:
        """A job that asks for a roofline waits for its calibration, unless another has begun."""
        needed = {Step(each.runtime, each.provider) for each in order.settings}
        for step in self.logbook.missing() if order.profile and self._jobs == 1 else ():
            if step in needed:
                observer.progress(Progress(stage=str(step)))
                self._take(step, observer)

    def work(self, stopping: threading.Event) -> None:
        """On a thread of its own, which outlives the probes that it starts."""
        # The pause between steps lets in whoever else waits for the host's lock.
        while not stopping.wait(0.5):
            with self._turn, suppress(AbandonedError):
                self.checkpoint()
                for step in (
                    self._steps[:1] if time.monotonic() > self._idle_since + _IDLE_S else ()
                ):
                    log.info("Idle, so %s", step)
                    self._take(step, self)
