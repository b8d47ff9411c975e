"""What this process has used of the machine."""

import contextlib
import resource
import sys
from pathlib import Path

_SELF = Path("/proc/self")


def volunteer_for_oom_killer() -> None:
    """If the host runs out of memory, the kernel should end this probe and not the worker."""
    with contextlib.suppress(OSError):
        (_SELF / "oom_score_adj").write_text("1000")


def peak_memory_bytes() -> int:
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # Linux's ru_maxrss starts from the size of the parent that forked this process.
    return int((_SELF / "status").read_text().split("VmHWM:")[1].split()[0]) * 1024


def cpu_wait_ns() -> int:
    """How long all threads together have been ready to run with no CPU free; 0 if unknown."""
    total = 0
    for path in _SELF.glob("task/*/schedstat"):
        with contextlib.suppress(OSError):
            total += int(path.read_bytes().split()[1])
    return total
