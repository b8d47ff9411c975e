"""What every worker does to join a lab and to stay online, however its offers reach it."""

import contextlib
import shutil
import threading
import uuid
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from onnxlab.client.connection import Connection
from onnxlab.errors import InputError
from onnxlab.host.locks import FolderLock
from onnxlab.jobs.calibration.store import CalibrationStore
from onnxlab.jobs.confined_job import ConfinedJobs
from onnxlab.runtimes.measuring_host import Host
from onnxlab.runtimes.releases import ReleaseFolder
from onnxlab.schema.protocol import PROTOCOL_VERSION, Enrolment, EnrolmentReply, HeartbeatReply
from onnxlab_workers.cache import ModelCache
from onnxlab_workers.idle_calibration import IdleCalibrator
from onnxlab_workers.task import JobTask

_BUSY_PERCENT = 15
"""The use of all CPUs above which the lab puts off measurements that wait for a quiet host."""


@dataclass(frozen=True)
class WorkerOptions:
    """The settings of a worker: which lab it serves, under what name, and with how much disk."""

    url: str
    folder: Path
    """The folder for this host's id, runtimes, models and scratch files."""
    cache_bytes: int
    job_disk_bytes: int
    """What a job may write, beside copies of its models."""
    name: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    token: str | None = None
    ca_file: Path | None = None
    broker_address: str | None = None
    """Where this host reaches the broker, if not where the lab says."""
    calibrates_on_joining: bool = True
    """Whether the worker, once it has joined, takes the calibration steps that it lacks."""
    allow_unconfined: bool = False
    release_bytes: int = 0
    """The space for the releases of onnxruntime that bisections install. 0 allows none."""

    @property
    def scratch(self) -> Path:
        """The folder for temporary files, which is emptied whenever a worker starts."""
        return self.folder / "scratch"


def _host_id(folder: Path) -> str:
    """Return the host's id, which is made once so that it survives renames and reinstalls."""
    path = folder / "host-id"
    if not path.exists():
        path.with_suffix(".new").write_text(uuid.uuid4().hex)
        path.with_suffix(".new").replace(path)
    return path.read_text().strip()


def claim_folder(options: WorkerOptions, stack: contextlib.ExitStack) -> str:
    """Lock the worker's folder for as long as `stack` lasts, and return the host's id."""
    folder = options.folder
    try:
        if not stack.enter_context(FolderLock(folder)).try_acquire():
            message = f"Another worker is already running in {folder}."
            hint = "A host measures one job at a time, so it needs only one."
            raise InputError("worker_running", message, hint)
        shutil.rmtree(options.scratch, ignore_errors=True)  # What a killed worker left.
        options.scratch.mkdir()
        return _host_id(folder)
    except OSError as error:
        message = f"The worker cannot write to {folder}: {error.strerror}."
        hint = "Give it free space and the right to write there, or set another ONNXLAB_HOME."
        raise InputError("home_unwritable", message, hint) from error


def make_task(
    options: WorkerOptions, host: Host, host_id: str, lab: Connection, jobs: ConfinedJobs
) -> JobTask:
    """Put together what a host needs to run jobs, unless it cannot confine them and must."""
    # A lab without tokens is a person's own.
    if host.confinement.level == "none" and options.token and not options.allow_unconfined:
        raise host.confinement.refusal()
    calibrator = IdleCalibrator(lab, host_id, CalibrationStore(host, options.folder))
    cache = ModelCache(options.folder / "models", options.cache_bytes)
    releases = ReleaseFolder.of_worker(options.folder, options.release_bytes)
    return JobTask(lab, host_id, host, cache, calibrator, threading.Event(), jobs, releases)


def enrol(options: WorkerOptions, task: JobTask) -> EnrolmentReply:
    enrolment = Enrolment(
        protocol=PROTOCOL_VERSION,
        host_id=task.host_id,
        name=task.host.name,
        labels=options.labels,
        profile=task.host.profile,
        runtimes=task.host.runtime_infos,
        survey=task.calibrator.store.read(),
    )
    return task.lab.ask(EnrolmentReply, "POST", "/hosts", enrolment)


def send_heartbeat(task: JobTask, every_s: float, *, idle: bool) -> HeartbeatReply:
    """Keep the host online, and tell the lab how busy its CPUs were since the last call."""
    params = {"idle": idle, "cpus_busy": psutil.cpu_percent() > _BUSY_PERCENT}
    path = f"/hosts/{task.host_id}/heartbeat"
    reply = task.lab.ask(HeartbeatReply, "POST", path, timeout=every_s * 2, params=params)
    if reply.survey:
        task.calibrator.plan(everything=True)
    task.calibrator.publish()
    return reply
