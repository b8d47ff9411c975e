"""Starts, talks to, suspends and ends one probe process."""

import contextlib
import json
import os
import re
import select
import signal
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import psutil

import onnxlab.probe
from onnxlab.confinement import paths
from onnxlab.confinement.process import how_it_ended
from onnxlab.confinement.sandbox import Sandbox
from onnxlab.errors import MeasureError
from onnxlab.runtimes.error_messages import allocation_error, load_error, plain, run_error

START_TIMEOUT_S = 120
_START_SCRIPT = Path(onnxlab.probe.__file__).with_name("start.py")
_WATCH_EVERY_S = 0.2
_LOG_NOISE = re.compile(
    r"\x1b\[[\d;]*m|\d{4}-\d\d-\d\d [\d:.]+ \[[A-Z]:onnxruntime:[^\]]*\] "
    r"|Traceback \(most recent call last\):\n(  .*\n)*|(?<= )/\S*/site-packages/"
)
_ACTIVITIES = {"describe": "starting", "load": "loading the model"}


class UnavailableError(MeasureError):
    """The provider or level cannot be had here."""


@dataclass(frozen=True)
class Bounds:
    """What holds for every probe of a job."""

    folder: Path
    """The probes' working directory, which is deleted with the job."""
    timeout_s: float
    memory_bytes: int
    checkpoint: Callable[[], None]
    """Called while waiting for a probe. It raises to abandon the job."""
    sandbox: Sandbox | None = None
    """What they may open beside their runtime and their folder. None: they are not confined."""


def _environment(python: Path, bounds: Bounds) -> dict[str, str]:
    """Drivers keep what they compile in the last folder that the probe may write to: the cache of
    engines, where there is one."""
    if not bounds.sandbox:
        return paths.environment(python)
    cache = (bounds.folder, *bounds.sandbox.writes)[-1] / "drivers"
    places = {"TMPDIR": bounds.folder, "XDG_CACHE_HOME": cache, "CUDA_CACHE_PATH": cache}
    return paths.environment(python) | {name: str(path) for name, path in places.items()}


def _sandbox(python: Path, bounds: Bounds, custom_ops: Sequence[str]) -> Sandbox:
    if not bounds.sandbox:
        return Sandbox(None)
    own = bounds.sandbox.reading(*paths.runtime_paths(python, custom_ops)).writing(bounds.folder)
    return replace(own, accelerators=True)


class Probe:
    """It runs only while it answers a command: onnxruntime's idle threads spin, and would disturb
    the other probes. It dies with the thread that made it, so that thread must outlive it."""

    start: tuple[str, ...] = (str(_START_SCRIPT),)
    """The interpreter's arguments."""

    def __init__(self, python: Path, bounds: Bounds, custom_ops: Sequence[str] = ()) -> None:
        sandbox = _sandbox(python, bounds, custom_ops)
        self._bounds = bounds
        self._version = ""
        self._look: Callable[[], None] = lambda: None
        self._log = tempfile.TemporaryFile(dir=bounds.folder)  # noqa: SIM115
        try:
            self._process = sandbox.start(
                [python, *self.start],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                bufsize=0,
                cwd=bounds.folder,
                env=_environment(python, bounds),
                process_group=0,
            )
        except OSError as error:
            self._log.close()
            hint = "If the runtime was moved or removed, add it again and restart the worker."
            message = f"Cannot start {python}: {error.strerror}."
            raise UnavailableError("runtime_broken", message, hint) from error
        assert self._process.stdin
        assert self._process.stdout
        self._requests, self._replies = self._process.stdin, self._process.stdout
        self._stats, self._wrappers = psutil.Process(self._process.pid), 2 * sandbox.needs_wrapper
        self._poll = select.poll()
        self._poll.register(self._replies, select.POLLIN)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def alive(self) -> bool:
        return self._process.returncode is None

    @property
    def pid(self) -> int:
        return self._python().pid

    def _python(self) -> psutil.Process:
        """bubblewrap puts two processes of its own above it."""
        while self._wrappers and (children := self._stats.children()):
            self._stats, self._wrappers = children[0], self._wrappers - 1
        return self._stats

    def _resident_bytes(self) -> int:
        try:
            return self._python().memory_info().rss
        except psutil.NoSuchProcess:  # Its end is noticed when reading.
            return 0

    @contextlib.contextmanager
    def watched(self, look: Callable[[], None]) -> Iterator[None]:
        """Meanwhile, `look` is called five times a second while the probe works."""
        self._look = look
        try:
            yield
        finally:
            self._look = lambda: None

    def close(self) -> None:
        self._kill()
        for file in (self._requests, self._replies, self._log):
            file.close()

    def ask(self, command: str, timeout_s: float | None = None, **arguments: Any) -> dict[str, Any]:
        """Run one of `probe.commands.Commands`, or raise a MeasureError that says what happened."""
        self.send(command, **arguments)
        return self.receive(command, timeout_s)

    def send(self, command: str, **arguments: Any) -> None:
        """The probe stays suspended."""
        with contextlib.suppress(BrokenPipeError):  # The probe's end is noticed when reading.
            self._requests.write(json.dumps({"command": command, **arguments}).encode() + b"\n")

    def run_for(self, seconds: float) -> bool:
        """Let it work on what it was sent, and say whether it has answered."""
        self._signal(signal.SIGCONT)
        answered = bool(self._poll.poll(seconds * 1000))
        self._signal(signal.SIGSTOP)
        if self.alive:  # Else its threads would queue behind the next probe's, only to stop.
            os.waitid(os.P_PID, self._process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        return answered

    def receive(self, command: str, timeout_s: float | None = None) -> dict[str, Any]:
        activity = _ACTIVITIES.get(command, "running the model")
        self._signal(signal.SIGCONT)
        line = self._read_line(activity, timeout_s or self._bounds.timeout_s)
        self._signal(signal.SIGSTOP)
        if not line.startswith(b'{"') and line != b"{}\n":
            self._kill()
            message = f"The runtime printed {line[:200].decode(errors='replace').strip()!r}"
            hint = "It must be a Python that prints nothing as it starts."
            raise MeasureError("runtime_broken", f"{message} in place of an answer.", hint)
        reply: dict[str, Any] = json.loads(line)
        self._version = reply.get("version", self._version)
        if "error" in reply:
            raise self._reported(command, reply)
        if reply.get("peak_memory_bytes", 0) > self._bounds.memory_bytes:
            raise self._out_of_memory(activity)
        return reply

    def _read_line(self, activity: str, timeout_s: float) -> bytes:
        line, waited_s = b"", 0.0
        while not line.endswith(b"\n"):
            self._bounds.checkpoint()
            if self._poll.poll(_WATCH_EVERY_S * 1000):
                chunk = self._replies.read(2**16)
                if not chunk:
                    raise self._crashed(activity)
                line += chunk
                continue
            self._look()
            # Counted, not read off a clock, so that a host's sleep is not taken for a hang.
            waited_s += _WATCH_EVERY_S
            if self._resident_bytes() > self._bounds.memory_bytes:
                raise self._out_of_memory(activity)
            if waited_s > timeout_s:
                self._kill()
                message = f"The probe was still {activity} after {timeout_s:.3g} s."
                hint = "If the model is just that slow, raise --timeout or use smaller shapes."
                raise MeasureError("timeout", message, hint)
        return line

    def _reported(self, command: str, reply: dict[str, Any]) -> MeasureError:
        said = reply["error"]
        if reply["unavailable"]:
            said = f"{said[0].upper()}{said[1:].rstrip().rstrip('.')}. {self._last_words()}"
            return UnavailableError("unavailable", plain(said))
        if command == "load":
            return allocation_error(said) or load_error(said, self._version)
        return allocation_error(said) or run_error(said)

    def _out_of_memory(self, activity: str) -> MeasureError:
        self._kill()
        message = f"The probe passed its {self._bounds.memory_bytes >> 20} MiB while {activity}."
        hint = "Use smaller shapes, or raise --memory-limit if the host has the room."
        return MeasureError("out_of_memory", message, hint)

    def _crashed(self, activity: str) -> MeasureError:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        status = self._kill()
        hint = "This is usually a fault in onnxruntime or the provider; try another level."
        if status == -signal.SIGKILL:
            hint = "The kernel does this when the host runs out of memory."
        message = f"The probe {how_it_ended(status)} while {activity}. {self._last_words()}".strip()
        return MeasureError("crashed", message, hint)

    def _last_words(self) -> str:
        size = os.fstat(self._log.fileno()).st_size
        text = os.pread(self._log.fileno(), 8000, max(0, size - 8000)).decode(errors="replace")
        return plain(_LOG_NOISE.sub("", text)[-3000:])[-1500:]

    def _signal(self, number: signal.Signals) -> None:
        if self.alive:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, number)

    def _kill(self) -> int:
        self._signal(signal.SIGKILL)
        return self._process.wait()
