"""One measurement at a time per machine, whichever user, home or lab it belongs to."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from onnxlab.locks import FolderLock
from onnxlab.measure.progress import Observer
from onnxlab.results import Progress

# Not the temporary folder that Python would choose, since that can differ from user to user.
_DEFAULT_FOLDER = "/tmp/onnxlab-host.lock"
_held = ContextVar("held", default=False)


@contextmanager
def host_lock(observer: Observer) -> Iterator[None]:
    """A job that is measured in another's intermission has the lock already."""
    if _held.get():
        yield
        return
    with FolderLock(Path(os.environ.get("ONNXLAB_HOST_LOCK") or _DEFAULT_FOLDER)) as lock:
        while not lock.try_acquire():
            observer.progress(Progress(stage="waiting for another measurement on this host"))
            observer.checkpoint()
            time.sleep(0.25)
        token = _held.set(True)
        try:
            yield
        finally:
            _held.reset(token)
