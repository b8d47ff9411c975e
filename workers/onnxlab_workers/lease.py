"""Keeps an attempt's lease alive from a thread, and carries progress up and cancellation down."""

import logging
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from onnxlab.client.connection import Connection, patiently
from onnxlab.errors import ConflictError, OnnxlabError
from onnxlab.schema.manifest import FileRef, file_ref
from onnxlab.schema.protocol import LEASE_HEADER, AttemptLease, Heartbeat, UrgentJob
from onnxlab.schema.results import Progress, Result
from onnxlab.schema.tuning import Trial
from onnxlab.timing.progress import AbandonedError, Observer

log = logging.getLogger(__name__)

_UPLOAD_PATIENCE_S = 60


class Lease(Observer):
    """A worker's right to one attempt at a job, which a thread renews within the `with` block.

    As the job's observer, it collects the progress that goes to the lab with each renewal.
    """

    def __init__(
        self,
        lab: Connection,
        assignment: AttemptLease,
        stopping: threading.Event,
        run_job: Callable[[str], bool],
    ) -> None:
        """`run_job` measures an urgent job while this one pauses, and says if it claimed it."""
        self._run_job = run_job
        self._renew_every_s, self._yields = assignment.renew_every_s, assignment.yields
        self.path = f"/attempts/{assignment.attempt_id}"
        self.headers = {LEASE_HEADER: assignment.lease}
        self._lab = lab
        self._stopping = stopping
        self._progress = Progress(stage="fetching the model")
        self._provisional: list[Result] | None = None
        self._trials: list[Trial] | None = None
        self._over = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._renew, name="lease", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()

    def progress(self, progress: Progress) -> None:
        self._progress = progress

    def provisional(self, results: list[Result]) -> None:
        self._provisional = results

    def searched(self, trials: list[Trial]) -> None:
        self._trials = trials

    def intermission(self) -> None:
        """Measure the gate jobs that are waiting for this host, before the job goes on."""
        while self._yields and (job_id := self._urgent_job()):
            before = self._progress
            self._progress = Progress(stage="yielding to a gate", fraction=before.fraction)
            measured = self._run_job(job_id)
            self._progress = before
            self.checkpoint()
            if not measured:
                return

    def _urgent_job(self) -> str | None:
        try:
            path = f"{self.path}/urgent"
            return self._lab.ask(UrgentJob, "GET", path, headers=self.headers, timeout=5).job_id
        except OnnxlabError:
            return None  # This job goes on. If its lease is gone, the next renewal says so.

    def keep(self, path: Path) -> FileRef:
        """Upload a file to the lab, with retries that outlast a restart of the API."""
        ref = file_ref(path)

        def send() -> None:
            with path.open("rb") as file:
                route = f"{self.path}/files/{ref.sha256}"
                self._lab.send("PUT", route, content=file, headers=self.headers)

        patiently(send, _UPLOAD_PATIENCE_S, self.checkpoint)
        return ref

    def checkpoint(self) -> None:
        """Raise if the attempt was cancelled or given to another host, or the worker stops."""
        if self._over.is_set() or self._stopping.is_set():
            raise AbandonedError

    def _renew(self) -> None:
        sent_results, sent_trials = None, None
        # A request that hangs must not use up the lease.
        options: dict[str, Any] = {"headers": self.headers, "timeout": 4 * self._renew_every_s}
        while not self._over.wait(self._renew_every_s):
            results, trials = self._provisional, self._trials
            beat = Heartbeat(
                progress=self._progress,
                provisional_results=None if results is sent_results else results,
                provisional_trials=None if trials is sent_trials else trials,
            )
            try:
                self._lab.send("POST", f"{self.path}/heartbeat", beat, **options)
                sent_results, sent_trials = results, trials
            except ConflictError:
                self._over.set()
            except OnnxlabError as error:
                # The API may be restarting. It leaves leases alone for a while afterwards.
                log.warning("Could not renew the lease: %s", error.message)
