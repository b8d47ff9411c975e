"""The worker of a command's temporary lab: a thread of that command, with no Celery."""

import logging
import threading
from concurrent.futures import Future
from contextlib import ExitStack
from queue import SimpleQueue
from typing import Self

import psutil

from onnxlab.client.connection import Connection
from onnxlab.errors import OnnxlabError
from onnxlab.host.confinement.process import ConfinedProcess
from onnxlab.jobs.confined_job import ConfinedJobs
from onnxlab.runtimes.measuring_host import Host, this_host
from onnxlab_workers.joining import WorkerOptions, claim_folder, enrol, make_task, send_heartbeat
from onnxlab_workers.task import JobTask

log = logging.getLogger(__name__)

_STOP_PATIENCE_S = 5
"""How long to wait for a thread. Its children die with the command in any case."""


class ThreadWorker:
    """Examines the host from the start of the `with` block, and runs jobs once it has joined."""

    def __init__(self, options: WorkerOptions, spare: ConfinedProcess) -> None:
        self.offers: SimpleQueue[str | None] = SimpleQueue()
        """The ids of the jobs that it is offered. None stops it."""
        self._options = options
        self._jobs = ConfinedJobs(options.job_disk_bytes, options.scratch, spare)
        self._host: Future[Host] = Future()
        self._task: JobTask | None = None
        self._busy = False
        self._held = ExitStack()
        # Children die with the thread that starts them, so one thread does so throughout.
        self._thread = threading.Thread(target=self._work, name="worker", daemon=True)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._host_id = claim_folder(self._options, stack)
            self._thread.start()
            self._held = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with self._held:
            self.stop()

    def stop(self) -> None:
        """Abandon any job, and end its processes."""
        if self._task:
            self._task.stopping.set()
        self.offers.put(None)
        self._thread.join(_STOP_PATIENCE_S)

    def join(self, lab: Connection) -> None:
        """Wait until the host is examined, and enrol it. Raise if it cannot measure."""
        self._task = make_task(self._options, self._host.result(), self._host_id, lab, self._jobs)
        heartbeats = [self._task, enrol(self._options, self._task).heartbeat_s]
        threading.Thread(target=self._keep_online, args=heartbeats, daemon=True).start()

    def _keep_online(self, task: JobTask, every_s: float) -> None:
        psutil.cpu_percent()  # Each call covers the time since the one before.
        while not task.stopping.wait(every_s):
            try:
                send_heartbeat(task, every_s, idle=not self._busy)
            except OnnxlabError as error:
                log.warning("%s", error.message)

    def _work(self) -> None:
        try:
            self._host.set_result(this_host(self._options.name, self._options.folder, keep=True))
        except Exception as error:
            self._host.set_exception(error)
        while (job_id := self.offers.get()) and self._task and not self._task.stopping.is_set():
            self._busy = True
            try:
                self._task.run(job_id)
            except Exception:  # Its lease will run out, and the lab then decides what follows.
                log.exception("The worker failed")
            self._busy = False
