"""How a job reports its progress to whoever runs it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from onnxlab.schema.manifest import FileRef
from onnxlab.schema.results import Progress, Result
from onnxlab.schema.tuning import Trial


class AbandonedError(Exception):
    """The job is no longer wanted: it was cancelled, or its worker is stopping."""


class Observer:
    """The callbacks of a running job, which do nothing unless they are overridden.

    Every method is called on the measuring thread.
    """

    def progress(self, progress: Progress) -> None:
        """Receive the job's stage. Every probe is suspended meanwhile, so no timing is hurt."""

    def waiting_for_host(self, progress: Progress) -> None:
        """Called again and again while another measurement holds the host's lock."""
        self.progress(progress)

    def provisional(self, results: list[Result]) -> None:
        """Receive the results so far, between rounds, and at most once a second."""

    def searched(self, trials: list[Trial]) -> None:
        """Receive what a tuning has tried so far, the best first, after each round of search."""

    def intermission(self) -> None:
        """Called before each round, while no probe exists. Another job may be measured here."""

    def checkpoint(self) -> None:
        """Raise AbandonedError to end the job. Called five times a second while a probe works."""

    def keep(self, path: Path) -> FileRef | None:
        """Keep a file of a profile or a variant, before the job deletes it.

        Return the file's hash and size, or None if it was not kept.
        """


class ProgressTracker:
    """Turns the pilot's estimates of work into a fraction done and a time left.

    Rounds that are only one `step` of a search report that name and no fraction, since the length
    of a search is not known beforehand.
    """

    def __init__(self, observer: Observer, step: str | None = None) -> None:
        self._observer = observer
        self._step = step
        self._total_s = 0.0
        self._done_s = 0.0
        self._start = time.monotonic()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave out the time that passes meanwhile, which says nothing about the job's speed."""
        since = time.monotonic()
        yield
        self._start += time.monotonic() - since

    def expect(self, estimated_s: float) -> None:
        """Add to the work that lies ahead."""
        self._total_s += estimated_s

    def advance(self, stage: str, estimated_s: float) -> None:
        """Report that work which was estimated at so many seconds is done."""
        if self._step:
            self._observer.progress(Progress(stage=f"{self._step}, {stage}"))
            return
        self._done_s = min(self._total_s, self._done_s + estimated_s)
        # The time left leans on the estimate at first, and on the clock as evidence builds up.
        prior_s = self._total_s / 10
        slowness = (time.monotonic() - self._start + prior_s) / (self._done_s + prior_s)
        eta_s = round((self._total_s - self._done_s) * slowness, 1)
        fraction = round(self._done_s / self._total_s, 3)
        self._observer.progress(Progress(stage=stage, fraction=fraction, eta_s=eta_s))
