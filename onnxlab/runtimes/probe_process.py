"""Starts, talks to, suspends and ends one probe process."""

import contextlib
import functools
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import psutil

import onnxlab.probe
from onnxlab.errors import MeasureError, is_disk_full
from onnxlab.host.child_process import CHECK_EVERY_S, ChildProcess, NoAnswerError, Process
from onnxlab.host.confinement import paths
from onnxlab.host.confinement.sandbox import UNCONFINED, Sandbox
from onnxlab.host.operating_system import SYSTEM
from onnxlab.providers.catalog import DRIVERS
from onnxlab.runtimes.error_messages import allocation_error, clean_message, load_error, run_error

START_TIMEOUT_S = 120
_START_SCRIPT = Path(onnxlab.probe.__file__).with_name("start.py")
_LOG_NOISE = re.compile(
    r"\x1b\[[\d;]*m|\d{4}-\d\d-\d\d [\d:.]+ \[[A-Z]:onnxruntime:[^\]]*\] "
    r"|Traceback \(most recent call last\):\n(  .*\n)*|(?<= )/\S*/site-packages/"
)
_ACTIVITIES = {"describe": "starting", "load": "loading the model"}


class UnavailableError(MeasureError):
    """A configuration cannot be had on this host, such as one whose provider is missing."""


@dataclass(frozen=True)
class ProbeBounds:
    """The folder, the limits and the sandbox that all probes of a job share."""

    folder: Path
    """The probes' working directory, which is deleted with the job."""
    timeout_s: float
    """How long one command may take, unless its caller says otherwise."""
    memory_bytes: int
    checkpoint: Callable[[], None]
    """Called while waiting for a probe. It raises to abandon the job."""
    sandbox: Sandbox = UNCONFINED
    """What probes may open beside their runtime's files, `folder` and `cache_folder`.

    A job names its own folder here too, so that it stays writable for a probe in a subfolder.
    """
    cache_folder: Path | None = None
    """Where engines and the drivers' compiled kernels are kept, for all of a job's probes."""


def _environment(python: Path, bounds: ProbeBounds) -> dict[str, str]:
    """Return a probe's environment, which sends temporary files and caches where it may write."""
    caches = ("XDG_CACHE_HOME", *(name for driver in DRIVERS for name in driver.cache_variables))
    cache = (bounds.cache_folder or bounds.folder) / "drivers"
    temporary = dict.fromkeys(("TMPDIR", "TMP", "TEMP"), str(bounds.folder))
    return paths.environment(python) | temporary | dict.fromkeys(caches, str(cache))


def _sandbox(python: Path, bounds: ProbeBounds, custom_ops: Sequence[str]) -> Sandbox:
    sandbox = bounds.sandbox.writing(bounds.folder, *filter(None, [bounds.cache_folder]))
    if not sandbox.method:  # Then there is no need to ask the interpreter for its paths.
        return sandbox
    return replace(sandbox.reading(*paths.runtime_paths(python, custom_ops)), accelerators=True)


class Probe:
    """A child process that loads a model into onnxruntime and times it, as its parent sees it.

    The process runs only while it answers a command, since onnxruntime's idle threads spin and
    would disturb the other probes. It dies with the thread that made it, so that thread must
    outlive it.
    """

    start: tuple[str, ...] = (str(_START_SCRIPT),)
    """The interpreter's arguments. A subclass can name another program that takes commands."""
    noun = "probe"
    usual_activity = "running the model"
    """What a message calls the process, and what it says that the process was doing."""

    def __init__(self, python: Path, bounds: ProbeBounds, custom_ops: Sequence[str] = ()) -> None:
        self._bounds = bounds
        self._version = ""
        self.cpu_s = 0.0
        """The processor time that it had used by its last reply. Not told on Linux."""
        self._watcher: Callable[[], None] = lambda: None
        start = functools.partial(
            self._start,
            python,
            _sandbox(python, bounds, custom_ops),
            cwd=bounds.folder,
            env=_environment(python, bounds),
        )
        try:
            self._child = ChildProcess(start, bounds.folder)
        except OSError as error:
            if is_disk_full(error):
                raise
            hint = "If the runtime was moved or removed, add it again and restart the worker."
            message = f"Cannot start {python}: {error.strerror}."
            raise UnavailableError("runtime_broken", message, hint) from error
        self._innermost = psutil.Process(self._child.popen.pid)
        self._wrappers_left = SYSTEM.confiners[bounds.sandbox.method].wrapper_processes

    def _start(self, python: Path, sandbox: Sandbox, **options: Any) -> Process:
        """Start the process, with Popen's options."""
        confiner = SYSTEM.confiners[sandbox.method]
        return confiner.start_program(sandbox, [python, *self.start], **options)

    def _wait_suspended(self, pid: int) -> None:
        SYSTEM.wait_suspended(pid)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def alive(self) -> bool:
        return self._child.popen.returncode is None

    @property
    def pid(self) -> int:
        return self._python().pid

    def _python(self) -> psutil.Process:
        return SYSTEM.interpreter(self._unwrapped())

    def _unwrapped(self) -> psutil.Process:
        """Return the process that lies below any that the confiner has added."""
        while self._wrappers_left and (children := self._innermost.children()):
            self._innermost, self._wrappers_left = children[0], self._wrappers_left - 1
        return self._innermost

    def resident_bytes(self) -> int:
        try:
            return self._python().memory_info().rss
        except psutil.NoSuchProcess:  # The probe's end is noticed when reading.
            return 0

    @contextlib.contextmanager
    def watched(self, watcher: Callable[[], None]) -> Iterator[None]:
        """Within the block, call `watcher` five times a second while the probe works."""
        self._watcher = watcher
        try:
            yield
        finally:
            self._watcher = lambda: None

    def keep_to(self, cpus: set[int]) -> None:
        """Let the probe run only on these CPUs. This must come before it starts any thread."""
        with contextlib.suppress(psutil.NoSuchProcess):  # The probe's end is noticed when reading.
            SYSTEM.keep_to(self._unwrapped(), cpus)

    def close(self) -> None:
        self._kill()
        self._child.close()

    def ask(self, command: str, timeout_s: float | None = None, **arguments: Any) -> dict[str, Any]:
        """Run one of `probe.commands.Commands`, or raise a MeasureError that says what happened."""
        self._if_alive(SYSTEM.resume)  # The pipe may not hold a long command: Windows' has 4 KiB.
        self.send(command, **arguments)
        return self.receive(command, timeout_s)

    def send(self, command: str, **arguments: Any) -> None:
        """Queue a command, and leave the probe suspended."""
        self._child.send({"command": command, **arguments})

    def run_for(self, seconds: float) -> bool:
        """Let the probe work on its command for this long, and return whether it has answered."""
        self._if_alive(SYSTEM.resume)
        answered = self._child.wait_for_output(seconds)
        self._if_alive(SYSTEM.suspend)
        # Else its threads would queue behind the next probe's, only to stop.
        self._if_alive(self._wait_suspended)
        return answered

    def receive(self, command: str, timeout_s: float | None = None) -> dict[str, Any]:
        """Let the probe finish the command that it was sent, and return its reply."""
        activity = _ACTIVITIES.get(command, self.usual_activity)
        self._if_alive(SYSTEM.resume)
        try:
            line = self._wait_for_line(activity, timeout_s or self._bounds.timeout_s)
        except (EOFError, NoAnswerError):
            raise self._crashed(activity) from None
        self._if_alive(SYSTEM.suspend)
        if not line.startswith(b'{"') and line != b"{}":
            self._kill()
            message = f"The runtime printed {line[:200].decode(errors='replace').strip()!r}"
            hint = "A runtime must be a Python that prints nothing as it starts."
            raise MeasureError("runtime_broken", f"{message} in place of an answer.", hint)
        reply: dict[str, Any] = json.loads(line)
        self._version = reply.get("version", self._version)
        self.cpu_s = reply.pop("process_ns", 0) / 1e9
        if "error" in reply:
            raise self._reported_error(command, reply)
        if reply.get("peak_memory_bytes", 0) > self._bounds.memory_bytes:
            raise self._out_of_memory(activity)
        return reply

    def _wait_for_line(self, activity: str, timeout_s: float) -> bytes:
        waited_s = 0.0
        while True:
            self._bounds.checkpoint()
            if (line := self._child.read_line()) is not None:
                return line
            self._watcher()
            # Counted, not read off a clock, so that a host's sleep is not taken for a hang.
            waited_s += CHECK_EVERY_S
            if self.resident_bytes() > self._bounds.memory_bytes:
                raise self._out_of_memory(activity)
            if waited_s > timeout_s:
                self._kill()
                message = f"The {self.noun} was still {activity} after {timeout_s:.3g} s."
                hint = "If the model is just that slow, raise --timeout or use smaller shapes."
                raise MeasureError("timeout", message, hint)

    def _reported_error(self, command: str, reply: dict[str, Any]) -> MeasureError:
        """Return the error that a reply reports, reworded for users."""
        said = reply["error"]
        if reply["unavailable"]:
            said = f"{said[0].upper()}{said[1:].rstrip().rstrip('.')}. {self._log_tail()}"
            return UnavailableError("unavailable", clean_message(said))
        if command == "load":
            return allocation_error(said) or load_error(said, self._version)
        return allocation_error(said) or run_error(said)

    def _out_of_memory(self, activity: str) -> MeasureError:
        self._kill()
        limit_mib = self._bounds.memory_bytes >> 20
        message = f"The {self.noun} passed its {limit_mib} MiB while {activity}."
        hint = "Use smaller shapes, or raise --memory-limit if the host has the room."
        return MeasureError("out_of_memory", message, hint)

    def _crashed(self, activity: str) -> MeasureError:
        status = self._kill()
        hint = "This is usually a fault in onnxruntime or the provider; try another level."
        if SYSTEM.killed_for_memory(status):
            hint = "The kernel does this when the host runs out of memory."
        ending = SYSTEM.describe_exit(status)
        message = f"The {self.noun} {ending} while {activity}. {self._log_tail()}"
        return MeasureError("crashed", message.strip(), hint)

    def _log_tail(self) -> str:
        """Return the last that the probe printed, without onnxruntime's log prefixes."""
        return clean_message(_LOG_NOISE.sub("", self._child.log_tail(8000))[-3000:])[-1500:]

    def _if_alive(self, action: Callable[[int], None]) -> None:
        """Apply an action to the probe's pid. Once the probe has ended, that may be another's."""
        if self.alive:
            action(self._child.popen.pid)

    def _kill(self) -> int:
        self._if_alive(SYSTEM.kill_group)
        return self._child.popen.wait()
