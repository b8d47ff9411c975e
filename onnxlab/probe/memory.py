"""Readings of the probe's own memory, from which its peak is split into parts.

They are taken between the timed steps, and change nothing. They need Linux and glibc 2.33, which
tells how much of the heap is free. Elsewhere each is None.
"""

from __future__ import annotations

import ctypes
import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from . import this_process


class _HeapTotals(ctypes.Structure):
    """glibc's `struct mallinfo2`, of which only the fields that are read have names."""

    _fields_ = (
        ("_before", ctypes.c_size_t * 4),
        ("used_in_own_mappings", ctypes.c_size_t),
        ("_between", ctypes.c_size_t * 2),
        ("used", ctypes.c_size_t),
        ("free", ctypes.c_size_t),
        ("_after", ctypes.c_size_t),
    )


_heap_totals = getattr(ctypes.CDLL(None), "mallinfo2", None) if sys.platform == "linux" else None
if _heap_totals:
    _heap_totals.restype = _HeapTotals


def allocated_bytes() -> int | None:
    """Return the bytes that `malloc` has handed out and not got back, touched or not."""
    totals = _heap_totals and _heap_totals()
    return totals.used + totals.used_in_own_mappings if totals else None


class Reading(NamedTuple):
    """The process's memory at one moment, in bytes."""

    used: int
    """Resident, backed by no file, and not free."""
    free: int
    """Freed, but kept by `malloc`."""
    peak: int


def read() -> Reading | None:
    if not _heap_totals:
        return None
    _, found, rest = Path("/proc/self/status").read_text().partition("RssAnon:")
    if not found:  # Some sandboxes have a /proc of their own making.
        return None
    free = _heap_totals().free
    return Reading(int(rest.split()[0]) * 1024 - free, free, this_process.peak_memory_bytes())


def resident_file_bytes() -> tuple[int, int]:
    """Return how much is resident of the files that hold code, and of all other mapped files."""
    resident: Counter[bytes] = Counter()
    with_code, file = set(), b""
    with Path("/proc/self/smaps").open("rb") as lines:
        for line in lines:
            if line.startswith(b"Rss:"):
                resident[file] += int(line.split()[1]) * 1024
            elif line.startswith(b"Anonymous:"):  # Pages that were written to, and so copied.
                resident[file] -= int(line.split()[1]) * 1024
            elif not line[:1].isupper():
                _, rights, _, device, inode = line.split()[:5]
                file = device + b" " + inode
                if b"x" in rights:
                    with_code.add(file)
    code = sum(resident[each] for each in with_code)
    return code, sum(resident.values()) - code


class Milestones:
    """The readings before the first session is opened, after the last, and after feeding them."""

    before: Reading | None = None
    loaded: Reading | None = None
    fed: Reading | None = None

    def until_now(self) -> dict[str, int] | None:
        """Return the fields of `onnxlab.schema.timings.MemoryReadings`."""
        if not (self.before and self.loaded and self.fed and (now := read())):
            return None
        code, mapped = resident_file_bytes()
        return {
            "before_bytes": self.before.used,
            "loaded_bytes": self.loaded.used,
            "fed_bytes": self.fed.used,
            "ended_bytes": now.used,
            "freed_bytes": min(self.loaded.free, now.free),
            "code_bytes": code,
            "mapped_bytes": mapped,
            "load_peak_bytes": self.loaded.peak,
            "peak_bytes": now.peak,
        }
