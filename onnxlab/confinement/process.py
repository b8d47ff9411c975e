"""Starts one of onnxlab's modules as a confined process, and talks to it in lines of JSON."""

import contextlib
import json
import math
import os
import select
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import psutil

from onnxlab.confinement import paths
from onnxlab.confinement.sandbox import WRAPPED_PARENT, Sandbox

_WATCH_EVERY_S = 0.2
_LONGEST_MESSAGE = 256 * 2**20


class EndedError(Exception):
    """The process gave no answer. The text says why, and completes "It ..."."""


class WroteTooMuchError(EndedError):
    pass


def how_it_ended(status: int) -> str:
    if status < 0:
        return f"was ended by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}"


def _session(leader: int) -> Iterator[psutil.Process]:
    """A confined process cannot leave its session, so these are all that it has started."""
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):  # noqa: PTH208
        with contextlib.suppress(OSError, psutil.Error):
            if os.getsid(pid) == leader and (found := psutil.Process(pid)).status() != "zombie":
                yield found


class _DiskWatch:
    """Files are counted only once the disk has lost enough room, as that would disturb a timing."""

    def __init__(self, folders: tuple[Path, ...], most_bytes: int, leader: int) -> None:
        self._folders, self._leader = folders, leader
        self._most_bytes = most_bytes + self._used()
        self._last_free, self._surely_left = self._free(), most_bytes

    def _free(self) -> int:
        return shutil.disk_usage(self._folders[0]).free

    def _used(self) -> int:
        """With the files that it has deleted and still holds open."""
        named = [path for folder in self._folders for path in folder.rglob("*")]
        held = [path for each in _session(self._leader) for path in _descriptors(each.pid)]
        sizes = {}
        for path in (*named, *held):
            with contextlib.suppress(OSError):
                found = path.stat()
                deleted = stat.S_ISREG(found.st_mode) and not found.st_nlink
                if deleted or not path.is_relative_to("/proc"):
                    sizes[found.st_dev, found.st_ino] = found.st_blocks * 512
        return sum(sizes.values())

    def exceeded(self) -> bool:
        free = self._free()
        self._surely_left -= max(0, self._last_free - free)  # Room that others free is not its own.
        self._last_free = free
        if self._surely_left < 0:
            self._surely_left = self._most_bytes - self._used()
        return self._surely_left < 0


def _descriptors(pid: int) -> list[Path]:
    try:
        return list(Path(f"/proc/{pid}/fd").iterdir())
    except OSError:
        return []


class ConfinedProcess:
    """The module makes an `inside.Parent` before it touches a model. The process dies with the
    thread that started it, so that thread must outlive it."""

    def __init__(self, module: str) -> None:
        self._module = module
        self._process: subprocess.Popen[bytes] | None = None
        self._watch: _DiskWatch | None = None
        self._unread = bytearray()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def warm_up(self, wrapper: list[str] | None = None) -> None:
        """Let it import its libraries before its work is known. Not for a method with a wrapper."""
        parent = WRAPPED_PARENT if wrapper else os.getpid()
        self._process = subprocess.Popen(
            [*(wrapper or ()), sys.executable, "-P", "-m", self._module, str(parent)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=paths.environment(Path(sys.executable)),
            start_new_session=True,
        )

    def begin(self, sandbox: Sandbox, request: Any) -> None:
        own = paths.runtime_paths(Path(sys.executable))
        sandbox = replace(sandbox, reads=tuple(dict.fromkeys([*own, *sandbox.reads])))
        if not self._process or self._process.poll() is not None:
            self.warm_up([*sandbox.wrapper(), "--"] if sandbox.needs_wrapper else None)
        assert self._process
        if sandbox.writes and sandbox.most_bytes is not None:
            self._watch = _DiskWatch(sandbox.writes, sandbox.most_bytes, self._process.pid)
        self.send([sandbox.to_json(), request])

    def send(self, message: Any) -> None:
        assert self._process
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):  # Its end is noticed when reading.
            self._process.stdin.write(json.dumps(message).encode() + b"\n")
            self._process.stdin.flush()

    def receive(
        self, timeout_s: float = math.inf, checkpoint: Callable[[], None] = lambda: None
    ) -> Any:
        """Raises an EndedError, a TimeoutError, or whatever `checkpoint` raises."""
        assert self._process
        assert self._process.stdout
        deadline, poll, searched = time.monotonic() + timeout_s, select.poll(), 0
        poll.register(pipe := self._process.stdout.fileno(), select.POLLIN)
        while (end := self._unread.find(b"\n", searched)) < 0:
            checkpoint()
            if time.monotonic() > deadline:
                raise TimeoutError
            if self._watch and self._watch.exceeded():
                raise WroteTooMuchError("wrote more than its limit")
            if (searched := len(self._unread)) > _LONGEST_MESSAGE:
                raise EndedError(f"sent a message of over {_LONGEST_MESSAGE >> 20} MiB")
            if poll.poll(_WATCH_EVERY_S * 1000):
                if not (chunk := os.read(pipe, 2**20)):
                    raise EndedError(self._last_words())
                self._unread += chunk
        line, self._unread = self._unread[:end], self._unread[end + 1 :]
        try:
            return json.loads(line)
        except ValueError as error:
            raise EndedError(f"printed {bytes(line[:200])!r} in place of an answer") from error

    def _last_words(self) -> str:
        assert self._process
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        size = os.fstat(self._log.fileno()).st_size
        tail = os.pread(self._log.fileno(), 2000, max(0, size - 2000)).decode(errors="replace")
        said = tail.strip().rpartition("\n")[2][:300]
        return how_it_ended(self._process.poll() or 0) + (f" ({said})" if said else "")

    def close(self) -> None:
        """Ends it, with everything that it has started."""
        if process := self._process:
            process.kill()
            while running := list(_session(process.pid)):
                for each in running:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        each.kill()
                time.sleep(0.002)
            with contextlib.suppress(BrokenPipeError), process:
                self._process = None
        self._log.close()
