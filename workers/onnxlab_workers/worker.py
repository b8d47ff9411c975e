"""A worker's life: enrol with the lab, consume this host's queue, and leave."""

import contextlib
import logging
import os
import shutil
import signal
import tempfile
import threading
import uuid
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from celery import Celery, signals
from celery.exceptions import CPendingDeprecationWarning, SecurityWarning
from kombu.exceptions import KombuError

from onnxlab.connection import Connection
from onnxlab.errors import InputError, OnnxlabError, UnreachableError
from onnxlab.locks import FolderLock
from onnxlab.measure.runtimes import this_host
from onnxlab.protocol import PROTOCOL_VERSION, Enrolment, Errands, Welcome
from onnxlab.survey.logbook import Logbook
from onnxlab_workers.broker import TASK_NAME, is_redis, make_app, with_address, with_login
from onnxlab_workers.cache import ModelCache
from onnxlab_workers.surveyor import Surveyor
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


def _move_in(folder: Path, stack: contextlib.ExitStack) -> str:
    """Takes the folder for as long as `stack` lasts, and gives the host's id."""
    try:
        if not stack.enter_context(FolderLock(folder)).try_acquire():
            message = f"Another worker is already running in {folder}."
            hint = "A host measures one job at a time, so it needs only one."
            raise InputError("worker_running", message, hint)
        _use_scratch_folder(folder / "scratch")
        return _host_id(folder)
    except OSError as error:
        message = f"The worker cannot write to {folder}: {error.strerror}."
        hint = "Give it free space and the right to write there, or set another ONNXLAB_HOME."
        raise InputError("home_unwritable", message, hint) from error


def _stay_present(task: JobTask, every_s: float, sign: Path, refusals: list[OnnxlabError]) -> None:
    """`sign` is for health checks, which can then do without starting Python beside a probe."""
    while not task.stopping.wait(every_s):
        try:
            path = f"/hosts/{task.host_id}/heartbeat"
            if task.lab.ask(Errands, "POST", path, timeout=every_s * 2).survey:
                task.surveyor.plan(everything=True)
            task.surveyor.publish()
            with contextlib.suppress(OSError):  # A full disk must not end the heartbeats.
                sign.touch()
        except InputError as error:  # The lab has forgotten this host, or its token is revoked.
            refusals.append(error)
            os.kill(os.getpid(), signal.SIGTERM)
            return
        except OnnxlabError as error:
            log.warning("%s", error.message)


def _require_broker(app: Celery, url: str) -> None:
    """Celery itself would retry for ever, and say little."""
    if not is_redis(url):
        if not Path(unquote(url.partition(":///")[2])).exists():
            message = "The lab uses its embedded broker, a file that this host cannot see."
            hint = "For workers on other hosts, start the lab with ONNXLAB_BROKER_URL=redis://..."
            raise UnreachableError("broker_unreachable", message, hint)
        return
    try:
        with app.connection_for_read() as connection:
            connection.ensure_connection(max_retries=0)
    except KombuError as error:
        message = f"The lab answers, but its broker at {with_login(url)} does not: {error}"
        hint = (
            "On the server, set ONNXLAB_BROKER_PUBLIC_URL to an address that hosts can reach. "
            "For this host alone, set ONNXLAB_BROKER_ADDRESS=HOST:PORT."
        )
        raise UnreachableError("broker_unreachable", message, hint) from error


def _consume(app: Celery, task: JobTask, welcome: Welcome) -> None:
    def measure_job(job_id: str) -> None:
        task.run(job_id)

    app.task(measure_job, name=TASK_NAME, shared=False)
    signals.worker_shutting_down.connect(lambda **_: task.stopping.set(), weak=False)
    signals.setup_logging.connect(lambda **_: None, weak=False)  # Keeps Celery off the loggers.
    warnings.simplefilter("ignore", SecurityWarning)  # It advises a --uid flag that is not ours.
    warnings.simplefilter("ignore", CPendingDeprecationWarning)  # About late acks, which are off.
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


@dataclass(frozen=True)
class Post:
    """Where a worker serves, and as what."""

    url: str
    folder: Path
    """For this host's id, runtimes, models and scratch files."""
    cache_bytes: int
    name: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    token: str | None = None
    ca_file: Path | None = None
    broker_address: str | None = None
    """Where this host reaches the broker, if not where the lab says."""
    surveys: bool = True
    """On joining, it measures what its survey lacks."""


def _serve(post: Post, task: JobTask, welcome: Welcome) -> None:
    url = welcome.broker_url
    if post.broker_address and is_redis(url):
        url = with_address(url, post.broker_address)
    app = make_app(url, ca_file=post.ca_file)
    _require_broker(app, url)
    log.info("Joined %s as %s", post.url, task.host.name)
    refusals: list[OnnxlabError] = []
    arguments = task, welcome.heartbeat_s, post.folder / "heartbeat", refusals
    threading.Thread(target=_stay_present, args=arguments, daemon=True).start()
    if post.surveys:
        task.surveyor.plan(everything=False)
    threading.Thread(target=task.surveyor.work, args=[task.stopping], daemon=True).start()
    _consume(app, task, welcome)
    if refusals:
        raise refusals[0]


def work(post: Post) -> None:
    """Serve a lab until SIGINT or SIGTERM."""
    folder = post.folder
    with contextlib.ExitStack() as stack:
        host_id = _move_in(folder, stack)
        lab = Connection(post.url, post.token, post.ca_file)
        host = this_host(post.name, folder)
        surveyor = Surveyor(lab, host_id, Logbook(host, folder))
        enrolment = Enrolment(
            protocol=PROTOCOL_VERSION,
            host_id=host_id,
            name=host.name,
            labels=post.labels,
            profile=host.profile,
            runtimes=host.runtime_infos,
            survey=surveyor.logbook.read(),
        )
        welcome = lab.ask(Welcome, "POST", "/hosts", enrolment)
        cache = ModelCache(folder / "models", post.cache_bytes)
        task = JobTask(lab, host_id, host, cache, surveyor, threading.Event())
        try:
            _serve(post, task, welcome)
        finally:
            task.stopping.set()
            with contextlib.suppress(OnnxlabError):
                lab.send("POST", f"/hosts/{host_id}/leave", timeout=5)
