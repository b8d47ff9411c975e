"""Measures a job in a confined process, so that the worker itself never parses a model.

The worker holds the token and the host's lock. The job's process (`job_process.py`) plans,
supervises the probes and explains, and asks the worker for whatever it needs of the lab.
"""

import logging
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter

from onnxlab.errors import MeasureError, OnnxlabError, is_disk_full
from onnxlab.host.child_process import NoAnswerError
from onnxlab.host.confinement.paths import is_file_within, runtime_paths
from onnxlab.host.confinement.process import ConfinedProcess, WroteTooMuchError
from onnxlab.host.confinement.sandbox import Sandbox
from onnxlab.host.operating_system import SYSTEM
from onnxlab.jobs.job import JobToMeasure
from onnxlab.jobs.spare_process import JOB_MODULE, spare_process
from onnxlab.runtimes.discovery import Runtime
from onnxlab.runtimes.releases import ReleaseSource
from onnxlab.schema.confinement import Confinement
from onnxlab.schema.document import Notice
from onnxlab.schema.results import Measurement, Progress, Result
from onnxlab.schema.tuning import Trial
from onnxlab.timing.host_lock import host_lock
from onnxlab.timing.progress import Observer

log = logging.getLogger(__name__)

_MODEL_COPIES = 16
"""How many times its models' size a job may write beyond its limit, for variants and engines."""
JOB = TypeAdapter(JobToMeasure)
RUNTIME = TypeAdapter(Runtime)
RESULTS = TypeAdapter(list[Result], config={"defer_build": True})
TRIALS = TypeAdapter(list[Trial], config={"defer_build": True})


def _sandbox(job: JobToMeasure, folder: Path, disk_bytes: int) -> Sandbox:
    host = job.host
    runtimes = (path for runtime in host.runtimes.values() for path in runtime.paths)
    samples = job.samples.paths.values() if job.samples else ()
    releases: tuple[Path, ...] = ()
    if job.release_folder and job.request.bisection:  # They are built on the worker's Python.
        releases = job.release_folder.path, *runtime_paths(Path(sys.executable))
    return Sandbox(
        host.confinement.method,
        reads=(*runtimes, *releases, *(bundle.folder for bundle in job.bundles), *samples),
        writes=(folder, *filter(None, [host.engines_folder])),
        most_bytes=disk_bytes
        + _MODEL_COPIES * sum(each.manifest.size_bytes for each in job.bundles),
        accelerators=True,
        supervises=True,
    )


def _keep(observer: Observer, path: Path, folder: Path) -> dict[str, Any]:
    """Upload a file that the job has made, and return the answer for the job's process."""
    if not is_file_within(path, folder):
        raise NoAnswerError("asked to keep a file that is not its own")
    return _answer(lambda: (ref := observer.keep(path)) and ref.model_dump())


def _answer(call: Callable[[], Any]) -> dict[str, Any]:
    """Return what a call gives or its error, as the answer for the job's process."""
    try:
        return {"value": call()}
    except OnnxlabError as error:
        return {"error": Notice.of(error).model_dump()}


def _serve_releases(releases: ReleaseSource, asked: list[Any]) -> dict[str, Any]:
    match asked:
        case ["published"]:
            return _answer(releases.published)
        case ["installed"]:
            return _answer(releases.installed)
        case ["install", str(version)]:
            return _answer(lambda: RUNTIME.dump_python(releases.install(version), mode="json"))
    raise NoAnswerError("asked about releases in a way that has no meaning")


def _relay_messages(
    process: ConfinedProcess, observer: Observer, folder: Path, releases: ReleaseSource | None
) -> Measurement:
    """Pass the process's messages to the observer, until one holds the measurement.

    The process waits for every answer, so that nothing here runs beside a timed probe.
    """
    while True:
        answer = None
        match process.receive(checkpoint=observer.checkpoint):
            case ["progress", progress]:
                observer.progress(Progress.model_validate(progress))
            case ["provisional", results]:
                observer.provisional(RESULTS.validate_python(results))
            case ["searched", trials]:
                observer.searched(TRIALS.validate_python(trials))
            case ["intermission"]:
                observer.intermission()
            case ["keep", str(path)]:
                answer = _keep(observer, Path(path), folder)
            case ["releases", *asked] if releases:
                answer = _serve_releases(releases, asked)
            case ["log", int(level), str(text)]:
                log.log(level, "%s", text)
            case ["measured", measurement]:
                return Measurement.model_validate(measurement)
            case ["failed", notice]:
                failure = Notice.model_validate(notice)
                raise MeasureError(failure.code, failure.message, failure.hint)
            case _:
                raise NoAnswerError("sent a message that has no meaning")
        process.send(answer)


class ConfinedJobs:
    """Measures each job in a process of its own. Use it from one thread, which must outlive it."""

    def __init__(
        self, disk_bytes: int, scratch: Path | None = None, spare: ConfinedProcess | None = None
    ) -> None:
        """`scratch` takes the place of the temporary folder. `spare` is from `spare_process`."""
        self._disk_bytes, self._scratch, self._spare = disk_bytes, scratch, spare

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._spare:
            self._spare.close()

    def warm_up(self, confinement: Confinement) -> None:
        """Start the next job's process now, since its imports take a second."""
        if not self._spare and not SYSTEM.confiners[confinement.method].wrapper_processes:
            self._spare = spare_process()

    @contextmanager
    def _temporary_folder(self) -> Iterator[Path]:
        scratch = self._scratch or Path(tempfile.gettempdir())
        scratch.mkdir(exist_ok=True)  # Somebody may have cleared it away.
        with tempfile.TemporaryDirectory(prefix="onnxlab-", dir=scratch) as folder:
            yield Path(folder)

    def measure(self, job: JobToMeasure, observer: Observer) -> Measurement:
        """Measure a job under the host's lock, as `measure_job` does in the calling process."""
        if job.host.engines_folder:
            job.host.engines_folder.mkdir(parents=True, exist_ok=True)
        process, self._spare = self._spare or ConfinedProcess(JOB_MODULE), None
        with (
            process,
            host_lock(observer, job.request.wait_s),
            self._temporary_folder() as folder,
        ):
            installer, sandbox = job.installer(), _sandbox(job, folder, self._disk_bytes)
            try:
                process.begin(sandbox, JOB.dump_python(job, mode="json"))
                return _relay_messages(process, observer, folder, installer)
            except WroteTooMuchError as error:
                raise too_much_written(sandbox) from error
            except NoAnswerError as error:
                message = f"The process that read the model on {job.host.name} {error}."
                hint = "The model may be damaged, or too large for the host's memory."
                raise MeasureError("worker_failed", message, hint) from error
            finally:
                process.close()  # Before its folder is deleted and the host is let go.


def too_much_written(sandbox: Sandbox) -> MeasureError:
    """Return the error of a job that wrote more than its sandbox allows."""
    assert sandbox.most_bytes is not None
    message = f"The job wrote more than its limit of {sandbox.most_bytes >> 20:,} MiB."
    hint = "Use smaller shapes, or have the host's owner raise ONNXLAB_JOB_DISK_MB."
    return MeasureError("disk_limit", message, hint)


def unexpected_failure(host_name: str, error: Exception) -> MeasureError:
    """Return what to tell the lab of an unexpected exception that is being handled, and log it."""
    if is_disk_full(error):
        message = f"The disk of {host_name} filled up during the job."
        return MeasureError("disk_full", message, "Free some space on it.")
    log.exception("The worker failed")
    message = f"The worker on {host_name} failed: {error!r}"
    return MeasureError("worker_failed", message, "Its log has the details.")
