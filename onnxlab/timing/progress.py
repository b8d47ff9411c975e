"""How a job tells its caller where it stands."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from onnxlab.schema.manifest import FileRef
from onnxlab.schema.results import Progress, Result
from onnxlab.schema.tuning import Trial


class AbandonedError(Exception):
    """The job is no longer wanted."""


class Observer:
    """Override what is of interest. Every method is called on the measuring thread."""

    def progress(self, progress: Progress) -> None:
        """Called while every probe is suspended, so it cannot disturb a timing."""

    def provisional(self, results: list[Result]) -> None:
        """The results so far, after each round but the last."""

    def searched(self, trials: list[Trial]) -> None:
        """What a tuning has tried so far, the best first, after each round of its search."""

    def intermission(self) -> None:
        """Before each round, while no probe exists. Another job may be measured from here."""

    def checkpoint(self) -> None:
        """Called at least five times a second while a probe works. Raise AbandonedError to end
        the job."""

    def keep(self, path: Path) -> FileRef | None:
        """A file of a profile or a variant, which is deleted later. Gives its hash if kept."""


class Tracker:
    """Turns the pilot's estimates of work into a fraction and an ETA."""

    def __init__(self, observer: Observer, total_s: float) -> None:
        self._observer = observer
        self._total_s = total_s
        self._done_s = 0.0
        self._start = time.monotonic()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """What happens meanwhile says nothing about the job's speed."""
        since = time.monotonic()
        yield
        self._start += time.monotonic() - since

    def extend(self, estimated_s: float) -> None:
        """More work has turned out to be needed."""
        self._total_s += estimated_s

    def advance(self, stage: str, estimated_s: float) -> None:
        self._done_s = min(self._total_s, self._done_s + estimated_s)
        # Leans on the estimate at first, and on the clock as evidence builds up.
        prior_s = self._total_s / 10
        slowness = (time.monotonic() - self._start + prior_s) / (self._done_s + prior_s)
        eta_s = round((self._total_s - self._done_s) * slowness, 1)
        fraction = round(self._done_s / self._total_s, 3)
        self._observer.progress(Progress(stage=stage, fraction=fraction, eta_s=eta_s))
