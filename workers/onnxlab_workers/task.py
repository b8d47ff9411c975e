"""A worker's one task: claim a job, measure it, and hand in what was found."""

import hashlib
import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from onnxlab.client.connection import Connection, patiently
from onnxlab.client.replies import read_reply
from onnxlab.errors import ConflictError, OnnxlabError
from onnxlab.jobs.confined_job import ConfinedJobs, unexpected_failure
from onnxlab.jobs.job import JobToMeasure
from onnxlab.model.bundle import Bundle
from onnxlab.runtimes import engines
from onnxlab.runtimes.measuring_host import Host
from onnxlab.runtimes.releases import ReleaseFolder
from onnxlab.schema.document import Notice
from onnxlab.schema.manifest import FileRef, Manifest
from onnxlab.schema.protocol import Assignment, AttemptLease, Claim, Completion
from onnxlab.schema.results import Measurement
from onnxlab.schema.samples import LocalSamples, SampleFiles
from onnxlab.timing.progress import AbandonedError
from onnxlab_workers.cache import ModelCache, require_memory
from onnxlab_workers.idle_calibration import IdleCalibrator
from onnxlab_workers.lease import Lease

log = logging.getLogger(__name__)

T = TypeVar("T")
_PATIENCE_S = 600


def _log_fields(assignment: AttemptLease, event: str) -> dict[str, object]:
    """Return the `extra` of a log record about a run."""
    return {"fields": {"event": event, "run_id": assignment.run_id}}


def _with_retries(call: Callable[[], T], lease: Lease) -> T:
    """Retry a call for long enough that a restart of the API costs no measurement."""
    return patiently(call, _PATIENCE_S, lease.checkpoint, any_failure=True)


def _as_manifest(samples: SampleFiles) -> Manifest:
    """List sample files as a model's are, so that a data set stays in the same cache."""
    refs = {key: FileRef(sha256=key, size=each.size) for key, each in samples.refs.items()}
    return Manifest.model_construct(graph=min(refs), files=refs)


@dataclass(frozen=True)
class JobTask:
    """All that a worker needs to run the jobs that it is offered."""

    lab: Connection
    host_id: str
    host: Host
    cache: ModelCache
    calibrator: IdleCalibrator
    stopping: threading.Event
    jobs: ConfinedJobs
    releases: ReleaseFolder | None = None

    def run(self, job_id: str) -> bool:
        """Claim, measure and complete a job. Return False if the claim was refused."""
        claim = Claim(host_id=self.host_id)
        try:
            reply = self.lab.send("POST", f"/jobs/{job_id}/claim", claim)
            assignment = read_reply(AttemptLease, reply)
        except OnnxlabError as error:
            log.info("Job %s not claimed: %s", job_id, error.message)
            return False
        log.info("Run claimed", extra=_log_fields(assignment, "claimed"))
        with (
            Lease(self.lab, assignment, self.stopping, self.run) as lease,
            self.calibrator.paused(),
        ):
            try:
                completion = Completion(outcome=(outcome := self._read_and_measure(reply, lease)))
                if isinstance(outcome, Notice) and outcome.code == "worker_failed":
                    log.error("%s", outcome.message, extra=_log_fields(assignment, "job_failed"))
                path = f"{lease.path}/complete"
                _with_retries(
                    lambda: self.lab.send("POST", path, completion, headers=lease.headers), lease
                )
                log.info("Run ended", extra=_log_fields(assignment, "ended"))
            except (AbandonedError, ConflictError):
                log.info("Run abandoned", extra=_log_fields(assignment, "abandoned"))
            except OnnxlabError as error:
                log.error("Run lost. %s", error.message, extra=_log_fields(assignment, "lost"))
        return True

    def _read_and_measure(self, reply: bytes, lease: Lease) -> Measurement | Notice:
        try:
            assignment = read_reply(Assignment, reply, exact_values=True)
        except OnnxlabError as error:
            message = f"The worker on {self.host.name} is too old for this job. {error.message}"
            hint = "Upgrade onnxlab on that host."
            return Notice(code="worker_outdated", message=message, hint=hint)
        return self._measure(assignment, lease)

    def _measure(self, assignment: Assignment, lease: Lease) -> Measurement | Notice:
        def download(ref: FileRef) -> Iterator[bytes]:
            path = f"{lease.path}/files/{ref.sha256}"
            with self.lab.stream("GET", path, headers=lease.headers) as response:
                for chunk in response.iter_bytes(2**20):
                    lease.checkpoint()
                    yield chunk

        def fetch_files(manifest: Manifest) -> Bundle:
            bundle = _with_retries(lambda: self.cache.get(manifest, download), lease)
            stack.enter_context(self.cache.in_use(bundle))
            return bundle

        def fetch_model(manifest: Manifest) -> Bundle:
            require_memory(manifest.size_bytes)
            return fetch_files(manifest)

        try:
            with ExitStack() as stack:
                bundle = fetch_model(assignment.manifest)
                references = {
                    side: fetch_model(manifest) for side, manifest in assignment.rivals.items()
                }
                samples = None
                if (files := assignment.real_samples) and files.refs:
                    folder = fetch_files(_as_manifest(files)).folder
                    samples = LocalSamples(files, {key: folder / key for key in files.refs})
                self.calibrator.calibrate_for(assignment.order, lease)
                host = replace(
                    self.host,
                    calibrations=self.calibrator.store.read().calibrations,
                    engines_folder=self._engines_folder(assignment.project),
                )
                job = JobToMeasure(
                    bundle, assignment.order, host, samples, references, self.releases
                )
                return self.jobs.measure(job, lease)
        except AbandonedError:
            raise
        except OnnxlabError as error:
            return Notice.of(error)
        except Exception as error:
            return Notice.of(unexpected_failure(self.host.name, error))

    def _engines_folder(self, project: str | None) -> Path | None:
        """Return a project's cache of engines. They hold code and weights, so none is shared."""
        if not (project and (own := self.host.engines_folder)):
            return None
        root = own.with_name("project-engines")
        engines.trim(own, *root.glob("*/"))
        return root / hashlib.sha256(project.encode()).hexdigest()[:32]
