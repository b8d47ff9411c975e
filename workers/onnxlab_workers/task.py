"""The one Celery task: claim a job, measure it, and hand in what was found."""

import hashlib
import logging
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from onnxlab.client.connection import Connection, patiently
from onnxlab.client.replies import read_reply
from onnxlab.errors import ConflictError, OnnxlabError
from onnxlab.jobs.confined_job import ConfinedJobs, unforeseen
from onnxlab.jobs.job import Job
from onnxlab.model.bundle import Bundle
from onnxlab.runtimes import engines
from onnxlab.runtimes.installed import Host
from onnxlab.schema.document import Notice
from onnxlab.schema.manifest import FileRef, Manifest
from onnxlab.schema.protocol import Assignment, Claim, Completion, Grant
from onnxlab.schema.results import Measurement
from onnxlab.schema.samples import LocalSamples, SampleFiles
from onnxlab.timing.progress import AbandonedError
from onnxlab_workers.cache import Download, ModelCache, fetch
from onnxlab_workers.lease import Lease
from onnxlab_workers.room import require_disk, require_memory
from onnxlab_workers.surveyor import Surveyor

log = logging.getLogger(__name__)

T = TypeVar("T")
_PATIENCE_S = 600


def _about(assignment: Grant, event: str) -> dict[str, object]:
    return {"fields": {"event": event, "run_id": assignment.run_id}}


def _persistently(call: Callable[[], T], lease: Lease) -> T:
    """Outlast a restart of the API, so that it costs no measurement."""
    return patiently(call, _PATIENCE_S, lease.checkpoint, any_failure=True)


def _fetch_samples(files: SampleFiles | None, folder: Path, get: Download) -> LocalSamples | None:
    if files is None:
        return None
    require_disk(folder, sum(ref.size for ref in files.refs.values()))
    for sha256, ref in files.refs.items():
        fetch(folder / sha256, ref, get)
    return LocalSamples(files, {sha256: folder / sha256 for sha256 in files.refs})


@dataclass(frozen=True)
class JobTask:
    lab: Connection
    host_id: str
    host: Host
    cache: ModelCache
    surveyor: Surveyor
    stopping: threading.Event
    jobs: ConfinedJobs

    def run(self, job_id: str) -> bool:
        """Says whether the job was this host's to measure."""
        claim = Claim(host_id=self.host_id)
        try:
            reply = self.lab.send("POST", f"/jobs/{job_id}/claim", claim)
            assignment = read_reply(Grant, reply)
        except OnnxlabError as error:
            log.info("Job %s not claimed: %s", job_id, error.message)
            return False
        log.info("Run claimed", extra=_about(assignment, "claimed"))
        with (
            Lease(self.lab, assignment, self.stopping, self.run) as lease,
            self.surveyor.making_way(),
        ):
            try:
                completion = Completion(outcome=(outcome := self._read_and_measure(reply, lease)))
                if isinstance(outcome, Notice) and outcome.code == "worker_failed":
                    log.error("%s", outcome.message, extra=_about(assignment, "job_failed"))
                path = f"{lease.path}/complete"
                _persistently(
                    lambda: self.lab.send("POST", path, completion, headers=lease.headers), lease
                )
                log.info("Run ended", extra=_about(assignment, "ended"))
            except (AbandonedError, ConflictError):
                log.info("Run abandoned", extra=_about(assignment, "abandoned"))
            except OnnxlabError as error:
                log.error("Run lost. %s", error.message, extra=_about(assignment, "lost"))
        self.jobs.warm_up(self.host.confinement)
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

        def hold(manifest: Manifest) -> Bundle:
            require_memory(manifest.size_bytes)
            bundle = _persistently(lambda: self.cache.get(manifest, download), lease)
            stack.enter_context(self.cache.in_use(bundle))
            return bundle

        try:
            with ExitStack() as stack:
                Path(tempfile.gettempdir()).mkdir(
                    exist_ok=True
                )  # Somebody may have cleared it away.
                bundle = hold(assignment.manifest)
                rivals = {side: hold(manifest) for side, manifest in assignment.rivals.items()}
                folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="onnxlab-")))
                samples = _persistently(
                    lambda: _fetch_samples(assignment.real_samples, folder, download), lease
                )
                self.surveyor.prepare(assignment.order, lease)
                host = replace(
                    self.host,
                    calibrations=self.surveyor.logbook.read().calibrations,
                    engines_folder=self._engines_of(assignment.project),
                )
                job = Job(bundle, assignment.order, host, samples, rivals)
                return self.jobs.measure(job, lease)
        except AbandonedError:
            raise
        except OnnxlabError as error:
            return Notice.of(error)
        except Exception as error:
            return Notice.of(unforeseen(self.host.name, error))

    def _engines_of(self, project: str | None) -> Path | None:
        """An engine is native code and holds weights, so each project has a cache of its own."""
        if not (project and (own := self.host.engines_folder)):
            return None
        root = own.with_name("project-engines")
        engines.trim(own, *root.glob("*/"))
        return root / hashlib.sha256(project.encode()).hexdigest()[:32]
