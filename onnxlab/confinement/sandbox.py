"""What one process may do, and the means by which the kernel holds it to that."""

import contextlib
import os
import resource
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

from landlockpy import AccessFS, Ruleset, Scope

from onnxlab.confinement import paths, system_calls
from onnxlab.probe.usage import volunteer_for_oom_killer

Method = Literal["landlock", "bubblewrap"]

WRAPPED_PARENT = 1
"""The pid of a process's parent, as it appears under bubblewrap."""

_READ = AccessFS.READ_FILE | AccessFS.READ_DIR | AccessFS.EXECUTE
_CHANGE = AccessFS.WRITE_FILE | AccessFS.TRUNCATE
_WRITE = (
    _READ
    | _CHANGE
    | AccessFS.MAKE_REG
    | AccessFS.MAKE_DIR
    | AccessFS.MAKE_SYM
    | AccessFS.REMOVE_FILE
    | AccessFS.REMOVE_DIR
    | AccessFS.REFER
)
_DEVICE = AccessFS.READ_FILE | AccessFS.READ_DIR | _CHANGE | AccessFS.IOCTL_DEV
_FOR_FILES = AccessFS.READ_FILE | AccessFS.EXECUTE | _CHANGE | AccessFS.IOCTL_DEV
_HARDWARE_DESCRIPTIONS = (Path("/proc"), Path("/sys"))
"""Without them, onnxruntime quietly does without some of the processor's instructions."""
_KERNEL_SETTINGS = (Path("/sys"), Path("/proc/sys"), Path("/proc/sysrq-trigger"))
"""Root could write to them with no capability."""
_entered: list["Sandbox"] = []
"""Those that bind this process."""


@dataclass(frozen=True)
class Sandbox:
    """It has no network, and may open only what is named here. Its children are bound too."""

    method: Method | None
    """None on a host that has neither, where only the limits hold."""
    reads: tuple[Path, ...] = ()
    writes: tuple[Path, ...] = ()
    most_bytes: int | None = None
    """How much it may write."""
    accelerators: bool = False
    supervises: bool = False
    """It starts and suspends probes, each of which enters a narrower sandbox."""
    makes_links: bool = False

    def reading(self, *more: Path) -> Self:
        return replace(self, reads=(*self.reads, *more))

    def writing(self, *more: Path) -> Self:
        return replace(self, writes=(*self.writes, *more))

    def to_json(self) -> dict[str, Any]:
        lists = {"reads": self.reads, "writes": self.writes}
        return asdict(self) | {key: list(map(str, each)) for key, each in lists.items()}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        lists: dict[str, Any] = {key: tuple(map(Path, fields[key])) for key in ("reads", "writes")}
        return cls(**fields | lists)

    @property
    def needs_wrapper(self) -> bool:
        """A process cannot apply bubblewrap to itself. A job's probes have the job's namespaces."""
        return self.method == "bubblewrap" and not _entered

    def start(self, command: Sequence[str | Path], **options: Any) -> "subprocess.Popen[bytes]":
        """A program that knows nothing of sandboxes. Its last argument is its parent's pid."""
        if not self.needs_wrapper:
            return subprocess.Popen([*command, str(os.getpid())], preexec_fn=self.enter, **options)
        with tempfile.TemporaryFile() as rules:
            more = ["--cap-drop", "ALL"]
            if system_calls.can_filter():  # In its namespace, there is nobody else to signal.
                system_calls.make_filter(signals=True, links=self.makes_links).export_bpf(rules)
                rules.seek(0)
                more += ["--seccomp", str(rules.fileno())]
            wrapped = [*self.wrapper(), *more, "--", *command, str(WRAPPED_PARENT)]
            return subprocess.Popen(wrapped, pass_fds=[rules.fileno()], **options)

    def wrapper(self) -> list[str]:
        """The start of a command under bubblewrap."""
        command = ["bwrap", "--unshare-user-try", "--unshare-pid", "--unshare-net", "--unshare-ipc"]
        command += ["--die-with-parent", "--proc", "/proc", "--dev", "/dev"]
        readable = {path.absolute() for path in (*self.reads, *_KERNEL_SETTINGS)}
        readable |= {path.resolve() for path in readable}
        for option, granted in (
            ("--ro-bind-try", [path for path in readable if readable.isdisjoint(path.parents)]),
            ("--dev-bind-try", paths.devices(accelerators=self.accelerators)),
            ("--bind", {*self.writes, *(path.resolve() for path in self.writes)}),
        ):
            for path in sorted(granted):
                command += [option, str(path), str(path.absolute())]
        return [*command, "--remount-ro", "/dev", "--remount-ro", "/"]

    def enter(self) -> None:
        """Bind the calling process for good. It must have only one thread.

        This imports nothing and takes no lock, so that it can run between fork and exec."""
        volunteer_for_oom_killer()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if self.most_bytes is not None:
            with contextlib.suppress(ValueError):  # It has a lower limit already.
                resource.setrlimit(resource.RLIMIT_FSIZE, (self.most_bytes, self.most_bytes))
        if not self.method:
            return
        if len(list(Path("/proc/self/task").iterdir())) > 1:
            raise RuntimeError("The other threads of this process would stay unconfined.")
        _entered.append(self)
        system_calls.drop_privileges()
        if self.method == "landlock":
            self._enter_landlock()
        if system_calls.can_filter():
            system_calls.make_filter(signals=self.supervises, links=self.makes_links).load()

    def _enter_landlock(self) -> None:
        devices, clone = paths.devices(accelerators=self.accelerators), paths.checkout()
        # CUDA fails unless it can name its threads. A rule for one pid would not cover probes.
        names_threads = self.supervises and Path("/dev/nvidiactl") in devices
        grants = {
            _READ: [*self.reads, *_HARDWARE_DESCRIPTIONS],
            _WRITE: self.writes,
            _DEVICE: devices,
            _CHANGE: [Path("/proc" if names_threads else "/proc/self")],
            AccessFS.READ_DIR: [clone] if clone else [],
        }
        with Ruleset(scoped=Scope.SIGNAL | Scope.ABSTRACT_UNIX_SOCKET) as ruleset:
            for rights, granted in grants.items():
                for path in granted:
                    # What cannot be opened here, the process could not have opened anyway.
                    with contextlib.suppress(
                        FileNotFoundError, NotADirectoryError, PermissionError
                    ):
                        ruleset.allow_path(path, rights if path.is_dir() else rights & _FOR_FILES)
            ruleset.restrict()
