"""Which CPUs the probe's threads are on.

CPUs differ in speed from moment to moment, above all in a virtual machine, and a process tends to
stay on its own. Probes that are compared therefore take over each other's."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import Iterator, Sequence

_TASKS = Path("/proc/self/task")
_LAST_CPU_FIELD = 36
"""Of `stat`, counted from the one after the command's name."""


def _threads() -> list[int]:
    """The calling thread, which is the first, and then the others by age."""
    return sorted(
        (int(path.name) for path in _TASKS.glob("*")), key=lambda t: (t != os.getpid(), t)
    )


def current() -> list[int]:
    """For each thread. Empty where the system does not say."""
    found = []
    for thread in _threads():
        with contextlib.suppress(OSError):
            stat = (_TASKS / str(thread) / "stat").read_bytes()
            found.append(int(stat.rpartition(b")")[2].split()[_LAST_CPU_FIELD]))
    return found


@contextlib.contextmanager
def held_on(cpus: Sequence[int]) -> Iterator[None]:
    """The first threads, each on its CPU. Afterwards the kernel moves them only for a reason."""
    before = {thread: os.sched_getaffinity(thread) for thread in _threads()[: len(cpus)]}
    for (thread, allowed), cpu in zip(before.items(), cpus):
        os.sched_setaffinity(thread, allowed & {cpu} or allowed)
    try:
        yield
    finally:
        for thread, allowed in before.items():
            os.sched_setaffinity(thread, allowed)
