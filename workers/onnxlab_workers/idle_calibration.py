"""Calibrates the host and runs the reference suite while it has no job."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from onnxlab.client.connection import Connection
from onnxlab.errors import OnnxlabError
from onnxlab.jobs.calibration.store import CalibrationStep, CalibrationStore
from onnxlab.schema.job_request import JobRequest
from onnxlab.schema.results import Progress
from onnxlab.timing.progress import AbandonedError, Observer

log = logging.getLogger(__name__)

_IDLE_S = 3
"""How long to wait after a job. Jobs come in bursts, and the next would abort a step."""


class IdleCalibrator(Observer):
    """Takes the steps of the host's calibration between jobs, and sends the results to the lab.

    It is the observer of its own steps, so that it can abandon one when a job arrives.
    """

    def __init__(self, lab: Connection, host_id: str, store: CalibrationStore) -> None:
        self._lab, self._path, self.store = lab, f"/hosts/{host_id}/survey", store
        self._published = store.read()
        self._steps: list[CalibrationStep] = []
        self._lock = threading.RLock()
        self._jobs = 0
        """How many jobs are under way: two while one pauses for a gate."""
        self._idle_since = time.monotonic()

    def plan(self, *, everything: bool) -> None:
        """Schedule every step anew, or only those that have no result yet."""
        self._steps = list(self.store.steps()) if everything else self.store.missing()

    def publish(self) -> None:
        """Send the results to the lab, if they have changed."""
        if (calibration := self.store.read()) != self._published:
            self._lab.send("PUT", self._path, calibration, timeout=10)
            self._published = calibration

    def checkpoint(self) -> None:
        if self._jobs:
            raise AbandonedError

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Take no step within the block. One that is under way is ended, and retaken later."""
        self._jobs += 1
        try:
            with self._lock:
                yield
        finally:
            self._jobs, self._idle_since = self._jobs - 1, time.monotonic()

    def _take(self, step: CalibrationStep, observer: Observer) -> None:
        try:
            self.store.take(step, observer)
            self.publish()
        except (OnnxlabError, OSError) as error:
            log.warning("Could not finish %s: %s", step, error)
        self._steps = [each for each in self._steps if each != step]

    def calibrate_for(self, order: JobRequest, observer: Observer) -> None:
        """Measure the missing peaks that a profiling job needs, unless it interrupts another."""
        needed = {CalibrationStep(each.runtime, each.provider) for each in order.settings}
        for step in self.store.missing() if order.profile and self._jobs == 1 else ():
            if step in needed:
                observer.progress(Progress(stage=str(step)))
                self._take(step, observer)

    def run_while_idle(self, stopping: threading.Event) -> None:
        """Take steps until `stopping` is set. The thread must outlive the probes it starts."""
        # The pause between steps lets in whoever else waits for the host's lock.
        while not stopping.wait(0.5):
            with self._lock, suppress(AbandonedError):
                self.checkpoint()
                if self._steps and time.monotonic() > self._idle_since + _IDLE_S:
                    step = self._steps[0]
                    log.info("Idle, so %s", step)
                    self._take(step, self)
