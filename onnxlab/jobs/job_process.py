"""The confined process that measures one job. `confined_job.py` is the other side."""

import errno
import gc
import logging
import pkgutil
import sys
from pathlib import Path
from typing import Any

from onnxlab.errors import OnnxlabError
from onnxlab.host.confinement.paths import runtime_paths
from onnxlab.host.confinement.process import Parent
from onnxlab.host.operating_system import SYSTEM
from onnxlab.jobs.confined_job import (
    JOB,
    RESULTS,
    RUNTIME,
    TRIALS,
    too_much_written,
    unexpected_failure,
)
from onnxlab.jobs.job import measure_in
from onnxlab.jobs.kinds import METHODS
from onnxlab.runtimes.discovery import Runtime
from onnxlab.runtimes.releases import ReleaseSource
from onnxlab.schema.document import Notice
from onnxlab.schema.input_plan import InputPlan
from onnxlab.schema.manifest import FileRef
from onnxlab.schema.results import Measurement, Progress, Result
from onnxlab.schema.tuning import Trial
from onnxlab.timing.progress import Observer


def _ask(worker: Parent, *message: str) -> Any:
    """Return the worker's answer, or raise the error that it met."""
    answer = worker.ask([*message])
    if "error" in answer:
        raise OnnxlabError(**answer["error"])
    return answer["value"]


class _WorkersReleases(ReleaseSource):
    """Has the worker install releases, since this process has no network."""

    def __init__(self, worker: Parent) -> None:
        self._worker = worker

    def published(self) -> list[str]:
        return [*_ask(self._worker, "releases", "published")]

    def installed(self) -> list[str]:
        return [*_ask(self._worker, "releases", "installed")]

    def install(self, version: str) -> Runtime:
        return RUNTIME.validate_python(_ask(self._worker, "releases", "install", version))


class _Relay(Observer, logging.Handler):
    """Passes the job's progress, files and log records on to the worker.

    There is no checkpoint here: the worker ends the process of a job that is no longer wanted.
    """

    def __init__(self, worker: Parent) -> None:
        super().__init__(logging.WARNING)
        self._worker = worker

    def progress(self, progress: Progress) -> None:
        self._worker.ask(["progress", progress.model_dump(mode="json")])

    def provisional(self, results: list[Result]) -> None:
        self._worker.ask(["provisional", RESULTS.dump_python(results, mode="json")])

    def searched(self, trials: list[Trial]) -> None:
        self._worker.ask(["searched", TRIALS.dump_python(trials, mode="json")])

    def intermission(self) -> None:
        self._worker.ask(["intermission"])

    def keep(self, path: Path) -> FileRef | None:
        ref = _ask(self._worker, "keep", str(path))
        return FileRef.model_validate(ref) if ref else None

    def emit(self, record: logging.LogRecord) -> None:
        self._worker.ask(["log", record.levelno, self.format(record)])


def _outcome(worker: Parent) -> list[Any]:
    """Measure the job that the worker sent, and return the last message to the worker."""
    job, relay = JOB.validate_python(worker.request), _Relay(worker)
    logging.getLogger().addHandler(relay)
    try:
        releases = _WorkersReleases(worker) if job.release_folder else None
        found = measure_in(worker.sandbox.writes[0], job, relay, releases=releases)
        return ["measured", found.model_dump(mode="json")]
    except OnnxlabError as error:
        failure = error
    except Exception as error:
        too_large = isinstance(error, OSError) and error.errno == errno.EFBIG
        name = job.host.name
        failure = too_much_written(worker.sandbox) if too_large else unexpected_failure(name, error)
    return ["failed", Notice.of(failure).model_dump()]


def _get_ready() -> None:
    """Do now what every job needs, since this process is usually started before its job."""
    for method in METHODS:
        pkgutil.resolve_name(method.measure)
    if not SYSTEM.has_input(sys.stdin.buffer):  # The job may not need all of these.
        runtime_paths(Path(sys.executable))
        for document in (Result, Measurement, Progress, InputPlan):
            document.model_rebuild()
        RESULTS.rebuild()


if __name__ == "__main__":
    gc.disable()  # Importing makes many objects and hardly any garbage.
    _get_ready()
    gc.freeze()
    gc.enable()
    parent = Parent()
    parent.tell(_outcome(parent))
