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

import psutil
from celery import Celery, signals
from celery.exceptions import CPendingDeprecationWarning, SecurityWarning
from celery.worker import state as celery_state
from kombu.asynchronous import set_event_loop
from kombu.exceptions import KombuError

from onnxlab.client.connection import Connection
from onnxlab.client.trust import pin_of
from onnxlab.confinement.proof import prove
from onnxlab.errors import InputError, OnnxlabError, UnreachableError
from onnxlab.host.locks import FolderLock
from onnxlab.jobs.calibration.logbook import Logbook
from onnxlab.jobs.confined_job import ConfinedJobs
from onnxlab.runtimes.installed import this_host
from onnxlab.schema.protocol import PROTOCOL_VERSION, Enrolment, Errands, Welcome
from onnxlab_workers.broker import TASK_NAME, is_redis, make_app, split_ca, with_address, with_login
from onnxlab_workers.cache import ModelCache
from onnxlab_workers.surveyor import Surveyor
from onnxlab_workers.task import JobTask

log = logging.getLogger(__name__)

_JOIN_AGAIN = os.EX_TEMPFAIL
"""As Celery's reason to stop. No signal gives this one."""
_BUSY_PERCENT = 15
"""Of all CPUs. Above it, the lab puts off the measurements that wait for a quiet host."""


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


def _require_broker(app: Celery, url: str) -> None:
    """Celery itself would retry for ever, and say little."""
    if not is_redis(url):
        if not Path(unquote(url.partition(":///")[2])).exists():
            message = "The lab uses its embedded broker, a file that this host cannot see."
            hint = "For workers on other hosts, start the lab with ONNXLAB_BROKER_URL=rediss://..."
            raise UnreachableError("broker_unreachable", message, hint)
        return
    try:
        with app.connection_for_read() as connection:
            connection.ensure_connection(max_retries=0)
    except KombuError as error:
        where = with_login(split_ca(url)[0])
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            message = f"The lab answers, but its broker at {where} is not trusted: {error}"
            hint = "The server's ONNXLAB_CA_FILE must be Redis's CA. A token with no fingerprint "
            hint += "must also reach Redis by a name that its certificate has."
            raise UnreachableError("broker_unreachable", message, hint) from error
        message = f"The lab answers, but its broker at {where} does not: {error}"
        hint = (
            "On the server, set ONNXLAB_BROKER_PUBLIC_URL to an address that hosts can reach. "
            "For this host alone, set ONNXLAB_BROKER_ADDRESS=HOST:PORT."
        )
        raise UnreachableError("broker_unreachable", message, hint) from error


class _Membership:
    """One enrolment: its heartbeats, and the consuming of the queue that it was given."""

    def __init__(self, task: JobTask, app: Celery, welcome: Welcome, sign: Path) -> None:
        """`sign` is for health checks, which can then do without starting Python beside a probe."""
        self._task, self._app, self._sign = task, app, sign
        self._queue, self.heartbeat_s = welcome.queue, welcome.heartbeat_s
        self._over = threading.Event()
        self._busy = False
        self._beats_unread = 0
        """How many in a row have found offers in the queue, with none taken meanwhile."""
        self._refusal: InputError | None = None

    def _beat(self) -> None:
        task = self._task
        params = {"idle": not self._busy, "cpus_busy": psutil.cpu_percent() > _BUSY_PERCENT}
        path = f"/hosts/{task.host_id}/heartbeat"
        errands = task.lab.ask(Errands, "POST", path, timeout=self.heartbeat_s * 2, params=params)
        self._beats_unread = self._beats_unread + 1 if errands.unread_offers else 0
        if self._beats_unread > 1:
            self._end("The lab's offers do not reach this worker.")
        if errands.survey:
            task.surveyor.plan(everything=True)
        task.surveyor.publish()
        with contextlib.suppress(OSError):  # A full disk must not end the heartbeats.
            self._sign.touch()

    def _stay_present(self) -> None:
        psutil.cpu_percent()  # Each call covers the time since the one before.
        while not (self._over.wait(self.heartbeat_s) or self._task.stopping.is_set()):
            try:
                self._beat()
            except InputError as error:
                if error.code == "unknown_host":  # As after a restore of an older backup.
                    self._end(error.message)
                    continue
                self._refusal = error  # Its token is revoked.
                os.kill(os.getpid(), signal.SIGTERM)
                return
            except OnnxlabError as error:
                log.warning("%s", error.message)

    def _end(self, why: str) -> None:
        """Celery stops once any job that is under way has ended."""
        if celery_state.should_stop is None and not self._over.is_set():
            log.warning("%s It will join again.", why)
            celery_state.should_stop = _JOIN_AGAIN

    def serve(self) -> None:
        """Returns when the worker is stopping, or must join again."""

        def measure_job(job_id: str) -> None:
            self._busy, self._beats_unread = True, 0
            try:
                self._task.run(job_id)
            finally:
                self._busy = False

        self._app.task(measure_job, name=TASK_NAME, shared=False)
        threading.Thread(target=self._stay_present, daemon=True).start()
        # The solo pool runs the task on this thread, which outlives the probes as they require.
        self._app.Worker(
            pool_cls="solo",
            concurrency=1,
            queues=[self._queue],
            quiet=True,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        ).start()
        self._over.set()
        if self._refusal:
            raise self._refusal
        if celery_state.should_stop not in (None, _JOIN_AGAIN):
            self._task.stopping.set()
        celery_state.should_stop = None
        set_event_loop(None)  # Celery has closed it, and would take it up again.


def _prepare_celery(stopping: threading.Event) -> None:
    signals.worker_shutting_down.connect(lambda **_: stopping.set(), weak=False)
    signals.setup_logging.connect(lambda **_: None, weak=False)  # Keeps Celery off the loggers.
    warnings.simplefilter("ignore", SecurityWarning)  # It advises a --uid flag that is not ours.
    warnings.simplefilter("ignore", CPendingDeprecationWarning)  # About late acks, which are off.


@dataclass(frozen=True)
class Post:
    """Where a worker serves, and as what."""

    url: str
    folder: Path
    """For this host's id, runtimes, models and scratch files."""
    cache_bytes: int
    job_disk_bytes: int
    """What a job may write, beside copies of its models."""
    name: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    token: str | None = None
    ca_file: Path | None = None
    broker_address: str | None = None
    """Where this host reaches the broker, if not where the lab says."""
    surveys: bool = True
    """On joining, it measures what its survey lacks."""
    allow_unconfined: bool = False


def _leave(task: JobTask) -> None:
    with contextlib.suppress(OnnxlabError):
        task.lab.send("POST", f"/hosts/{task.host_id}/leave", timeout=5)


def _join(post: Post, task: JobTask) -> _Membership:
    """A host that cannot reach the broker leaves at once, so that it does not pass for idle."""
    enrolment = Enrolment(
        protocol=PROTOCOL_VERSION,
        host_id=task.host_id,
        name=task.host.name,
        labels=post.labels,
        profile=task.host.profile,
        runtimes=task.host.runtime_infos,
        survey=task.surveyor.logbook.read(),
    )
    welcome = task.lab.ask(Welcome, "POST", "/hosts", enrolment)
    url = welcome.broker_url
    if post.broker_address and is_redis(url):
        url = with_address(url, post.broker_address)
    app = make_app(url, ca_file=post.ca_file, pin=pin_of(post.token))
    try:
        _require_broker(app, url)
    except UnreachableError:
        _leave(task)
        raise
    level = task.host.confinement.level
    log.info("Joined %s as %s, with the confinement level %s", post.url, task.host.name, level)
    return _Membership(task, app, welcome, post.folder / "heartbeat")


def _join_again(post: Post, task: JobTask, retry_s: float) -> _Membership | None:
    """Outlasts any outage. None if the worker is stopped meanwhile."""
    pause_s = 0.5
    while not task.stopping.wait(pause_s):
        try:
            return _join(post, task)
        except UnreachableError as error:
            log.warning("%s %s", error.message, error.hint)
            pause_s = retry_s
    return None


def work(post: Post) -> None:
    """Serve a lab until SIGINT or SIGTERM."""
    folder = post.folder
    with contextlib.ExitStack() as stack:
        host_id = _move_in(folder, stack)
        lab = Connection(post.url, post.token, post.ca_file)
        jobs = stack.enter_context(ConfinedJobs(post.job_disk_bytes))
        jobs.warm_up(prove())
        host = this_host(post.name, folder)
        # A lab without tokens is a person's own.
        if host.confinement.level == "none" and post.token and not post.allow_unconfined:
            raise host.confinement.refusal()
        surveyor = Surveyor(lab, host_id, Logbook(host, folder))
        cache = ModelCache(folder / "models", post.cache_bytes)
        task = JobTask(lab, host_id, host, cache, surveyor, threading.Event(), jobs)
        membership: _Membership | None = _join(post, task)
        stack.callback(_leave, task)
        stack.callback(task.stopping.set)
        if post.surveys:
            surveyor.plan(everything=False)
        threading.Thread(target=surveyor.work, args=[task.stopping], daemon=True).start()
        _prepare_celery(task.stopping)
        while membership:
            membership.serve()
            membership = _join_again(post, task, 2 * membership.heartbeat_s)
