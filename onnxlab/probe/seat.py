"""Which CPU the calling thread is on.

CPUs differ in speed from moment to moment, above all in a virtual machine, and a process tends to
stay on its own. Probes that are compared therefore take over each other's."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import Iterator

_LAST_CPU_FIELD = 36
"""Of `stat`, counted from the one after the command's name."""


def current() -> int | None:
    try:
        stat = Path("/proc/thread-self/stat").read_bytes()
    except OSError:
        return None
    return int(stat.rpartition(b")")[2].split()[_LAST_CPU_FIELD])


@contextlib.contextmanager
def held_on(cpu: int | None) -> Iterator[None]:
    """Afterwards the thread is free again, and the kernel moves it only for a reason."""
    if cpu is None or cpu not in (allowed := os.sched_getaffinity(0)):
        yield
        return
    os.sched_setaffinity(0, {cpu})
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)
