"""The embedded lab's Celery worker, as a child process that is restarted if it dies."""

import contextlib
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from typing import Self

import psutil

from onnxlab.errors import MeasureError
from onnxlab.host.confinement.sandbox import UNCONFINED
from onnxlab.host.operating_system import SYSTEM
from onnxlab_cli.settings import Settings

_MAX_QUICK_DEATHS = 5
_QUICK_S = 60


class LocalWorker:
    """Runs the worker as a child process, and restarts it if it dies.

    If it keeps dying, `give_up` is called, and leaving the context raises the reason.
    """

    def __init__(
        self,
        settings: Settings,
        url: str,
        token: str,
        give_up: Callable[[], None],
        *,
        exposed: bool = True,
    ) -> None:
        """`exposed` says that the lab listens beyond loopback, so that others may submit jobs."""
        is_own = not (
            exposed or settings.public_url or settings.database_url or settings.broker_url
        )
        self._log = settings.home / "worker.log"
        arguments = [url, settings.home / "worker", settings.cache_mb * 2**20]
        arguments += [settings.job_disk_mb * 2**20, settings.release_bytes(own_machine=is_own)]
        arguments += [settings.calibrate_on_joining]
        self._command = [sys.executable, "-P", "-m", "onnxlab_workers", *map(str, arguments)]
        shown = {k: v for k, v in os.environ.items() if not k.startswith(("ONNXLAB_S3_", "AWS_"))}
        self._environment = shown | {"ONNXLAB_TOKEN": token}
        self._give_up = give_up
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._stopping = self._gave_up = False
        # The worker dies with the thread that starts it, so one thread does so throughout.
        self._thread = threading.Thread(target=self._keep_running, name="worker", daemon=True)

    def __enter__(self) -> Self:
        self._log.write_bytes(b"")
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._stopping = True
        if self._process and self._process.returncode is None:
            self._kill_with_probes(self._process.pid)
        self._thread.join()
        if self._gave_up:
            last_line = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
            message = f"The local worker keeps stopping. {last_line}"
            raise MeasureError("worker_failed", message, f"Its log is {self._log}.")

    @staticmethod
    def _kill_with_probes(pid: int) -> None:
        """Kill the worker and its children: nothing needs saving, and Celery is slow to stop."""
        with contextlib.suppress(psutil.NoSuchProcess):
            worker = psutil.Process(pid)
            worker.suspend()
            probes = worker.children(recursive=True)
            for process in (*probes, worker):
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            psutil.wait_procs(probes, timeout=1)

    def _keep_running(self) -> None:
        quick_deaths = 0
        while quick_deaths < _MAX_QUICK_DEATHS:
            started = time.monotonic()
            with self._lock, self._log.open("ab") as log:
                if self._stopping:
                    return
                # Like any module that is started so, it gets no Ctrl-C: only the launcher does.
                self._process = SYSTEM.confiners[None].start_module(
                    UNCONFINED,
                    self._command,
                    env=self._environment,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                )
            self._process.wait()
            quick_deaths = quick_deaths + 1 if time.monotonic() - started < _QUICK_S else 0
        if not self._stopping:
            self._gave_up = True
            self._give_up()
