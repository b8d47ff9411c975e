"""Keeps an attempt's lease alive from a thread, and carries progress up and cancellation down."""

import logging
import threading
from typing import Self

from onnxlab.connection import Connection
from onnxlab.errors import ConflictError, OnnxlabError
from onnxlab.measure.progress import Observer
from onnxlab.protocol import LEASE_HEADER, Assignment, Heartbeat
from onnxlab.results import Progress, Result

log = logging.getLogger(__name__)

_RENEW_EVERY_S = 3


class AbandonedError(Exception):
    """The attempt is no longer wanted: cancelled, given to another host, or the worker stops."""


class Lease(Observer):
    def __init__(self, lab: Connection, assignment: Assignment, stopping: threading.Event) -> None:
        self.path = f"/attempts/{assignment.attempt_id}"
        self.headers = {LEASE_HEADER: assignment.lease}
        self._lab = lab
        self._stopping = stopping
        self._progress = Progress(stage="fetching the model")
        self._provisional: list[Result] | None = None
        self._over = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._keep, name="lease", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()

    def progress(self, progress: Progress) -> None:
        self._progress = progress

    def provisional(self, results: list[Result]) -> None:
        self._provisional = results

    def checkpoint(self) -> None:
        if self._over.is_set() or self._stopping.is_set():
            raise AbandonedError

    def _keep(self) -> None:
        sent = None
        while not self._over.wait(_RENEW_EVERY_S):
            latest = self._provisional
            news = None if latest is sent else latest
            beat = Heartbeat(progress=self._progress, provisional_results=news)
            try:
                self._lab.send("POST", f"{self.path}/heartbeat", beat, headers=self.headers)
                sent = latest
            except ConflictError:
                self._over.set()
            except OnnxlabError as error:
                # The API may be restarting. It leaves leases alone for a while afterwards.
                log.warning("Could not renew the lease: %s", error.message)
