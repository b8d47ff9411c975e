"""The `OperatingSystem` for Linux. Its methods are described there."""

import contextlib
import fcntl
import os
import resource
import select
import signal
import time
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import IO

import psutil

from onnxlab.host.confinement.sandbox import Confiner, Method


def _signal_group(leader: int, number: signal.Signals) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(leader, number)


def _session(leader: int) -> Iterator[psutil.Process]:
    """Yield the live processes of a session. A confined process cannot leave its session."""
    # psutil.pids() fails if it finds no process, as with the stand-in /proc of an emulator.
    for pid in (int(each.name) for each in Path("/proc").iterdir() if each.name.isdigit()):
        with contextlib.suppress(OSError, psutil.Error):
            if os.getsid(pid) == leader and (found := psutil.Process(pid)).status() != "zombie":
                yield found


class Linux:
    @cached_property
    def confiners(self) -> Mapping[Method | None, Confiner]:
        # Finding libseccomp starts a program, which a command that only takes a lock is spared.
        from onnxlab.host.confinement.linux import Bubblewrap, Landlock, LimitsOnly

        return {"landlock": Landlock(), "bubblewrap": Bubblewrap(), None: LimitsOnly()}

    def open_lock(self, folder: Path) -> int:
        # Unlike a lock file, a folder can be locked by users who may not write to it, and leaves
        # nothing to clean up.
        return os.open(folder, os.O_RDONLY)

    def try_lock(self, descriptor: int) -> bool:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def wait_readable(self, pipe: IO[bytes], timeout_s: float) -> bool:
        poll = select.poll()
        poll.register(pipe, select.POLLIN)
        return bool(poll.poll(timeout_s * 1000))

    def suspend(self, leader: int) -> None:
        _signal_group(leader, signal.SIGSTOP)

    def wait_suspended(self, leader: int) -> None:
        os.waitid(os.P_PID, leader, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def resume(self, leader: int) -> None:
        _signal_group(leader, signal.SIGCONT)

    def kill_group(self, leader: int) -> None:
        _signal_group(leader, signal.SIGKILL)

    def kill_session(self, leader: int) -> None:
        while running := list(_session(leader)):
            for process in running:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            time.sleep(0.002)

    def open_files(self, leader: int) -> list[Path]:
        found: list[Path] = []
        for process in _session(leader):
            with contextlib.suppress(OSError):
                found += Path(f"/proc/{process.pid}/fd").iterdir()
        return found

    def describe_exit(self, status: int) -> str:
        if status < 0:
            return f"was ended by signal {-status} ({signal.strsignal(-status)})"
        return f"exited with status {status}"

    def killed_for_memory(self, status: int) -> bool:
        return status == -signal.SIGKILL

    def limit_memory(self, most_bytes: int) -> None:
        resource.setrlimit(resource.RLIMIT_DATA, (most_bytes, most_bytes))
