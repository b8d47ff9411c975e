"""A worker's life: enrol with the lab, consume this host's queue, and leave."""

import contextlib
import logging
import shutil
import tempfile
import threading
import uuid
import warnings
from pathlib import Path

from celery import signals
from celery.exceptions import SecurityWarning

from onnxlab.connection import Connection
from onnxlab.errors import InputError, OnnxlabError
from onnxlab.locks import FolderLock
from onnxlab.measure.runtimes import this_host
from onnxlab.protocol import PROTOCOL_VERSION, Enrolment, Welcome
from onnxlab_workers.broker import TASK_NAME, make_app
from onnxlab_workers.cache import ModelCache
from onnxlab_workers.task import JobTask

log = logging.getLogger(__name__)


def _host_id(folder: Path) -> str:
    """Made once, so that a host stays the same through renames and reinstalls."""
    path = folder / "host-id"
    if not path.exists():
        path.with_suffix(".new").write_text(uuid.uuid4().hex)
        path.with_suffix(".new").replace(path)
    return path.read_text().strip()


def _use_scratch_folder(folder: Path) -> None:
    """A killed worker cannot clear up, so the next one does."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    tempfile.tempdir = str(folder)


def _stay_present(task: JobTask, every_s: float) -> None:
    while not task.stopping.wait(every_s):
        try:
            task.lab.send("POST", f"/hosts/{task.host_id}/heartbeat")
        except OnnxlabError as error:
            log.warning("%s", error.message)


def _consume(task: JobTask, welcome: Welcome) -> None:
    app = make_app(welcome.broker_url)

    def measure_job(job_id: str) -> None:
        task.run(job_id)

    app.task(measure_job, name=TASK_NAME, shared=False)
    signals.worker_shutting_down.connect(lambda **_: task.stopping.set(), weak=False)
    signals.setup_logging.connect(lambda **_: None, weak=False)  # Keeps Celery off the loggers.
    warnings.simplefilter("ignore", SecurityWarning)  # It advises a --uid flag that is not ours.
    # The solo pool runs the task on this thread, which outlives the probes as they require.
    app.Worker(
        pool_cls="solo",
        concurrency=1,
        queues=[welcome.queue],
        quiet=True,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    ).start()


def work(url: str, folder: Path, cache_bytes: int, name: str | None = None) -> None:
    """Serve the lab at `url` until SIGINT or SIGTERM, keeping this host's files in `folder`."""
    with FolderLock(folder) as lock:
        if not lock.try_acquire():
            message = f"Another worker is already running in {folder}."
            hint = "A host measures one job at a time, so it needs only one."
            raise InputError("worker_running", message, hint)
        _use_scratch_folder(folder / "scratch")
        lab, host_id, host = Connection(url), _host_id(folder), this_host(name)
        enrolment = Enrolment(
            protocol=PROTOCOL_VERSION,
            host_id=host_id,
            name=host.name,
            profile=host.profile,
            runtimes=host.runtime_infos,
        )
        welcome = lab.ask(Welcome, "POST", "/hosts", enrolment)
        log.info("Joined %s as %s", url, host.name)
        cache = ModelCache(folder / "models", cache_bytes)
        task = JobTask(lab, host_id, host, cache, threading.Event())
        threading.Thread(
            target=_stay_present, args=(task, welcome.heartbeat_s), daemon=True
        ).start()
        try:
            _consume(task, welcome)
        finally:
            task.stopping.set()
            with contextlib.suppress(OnnxlabError):
                lab.send("POST", f"/hosts/{host_id}/leave", timeout=5)
