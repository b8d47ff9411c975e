"""What onnxlab needs of an operating system. `SYSTEM` is the one that this process runs on.

A probe cannot import this, so what a child process does for itself (dying with its parent, and
reading its CPU waits and peak memory) is in `onnxlab/probe/this_process.py`.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import IO, Protocol

from onnxlab.host.confinement.sandbox import Confiner, Method
from onnxlab.host.linux import Linux


class OperatingSystem(Protocol):
    """The calls that differ from system to system. Each system is one class with these methods."""

    @property
    def confiners(self) -> Mapping[Method | None, Confiner]:
        """The ways to confine a process, the best first. The last, None, only sets limits."""

    def open_lock(self, folder: Path) -> int:
        """Return a descriptor that stands for the folder's lock. Closing it releases the lock."""

    def try_lock(self, descriptor: int) -> bool:
        """Take the lock unless another process holds it, and return whether that worked."""

    def wait_readable(self, pipe: IO[bytes], timeout_s: float) -> bool:
        """Return whether the pipe has data or has been closed, as soon as that is so."""

    def suspend(self, leader: int) -> None:
        """Suspend a process that `Confiner.start_program` started, and its children."""

    def wait_suspended(self, leader: int) -> None:
        """Wait until a child process has really stopped, or has ended."""

    def resume(self, leader: int) -> None:
        """Undo `suspend`."""

    def kill_group(self, leader: int) -> None:
        """Kill a process that `Confiner.start_program` started, and its children."""

    def kill_session(self, leader: int) -> None:
        """Kill all that a process from `Confiner.start_module` has started, and wait for that."""

    def open_files(self, leader: int) -> list[Path]:
        """Return a path to each file that those processes hold open, even if it is deleted."""

    def describe_exit(self, status: int) -> str:
        """Return what a `Popen.returncode` means, in words that complete "The process ..."."""

    def killed_for_memory(self, status: int) -> bool:
        """Return whether a `Popen.returncode` is the one that running out of memory gives."""

    def limit_memory(self, most_bytes: int) -> None:
        """Make the calling process's allocations fail beyond this size."""


SYSTEM: OperatingSystem = Linux()
