"""Installs published releases of onnxruntime for bisections.

They lie in a folder of their own, so they are none of the host's runtimes: no other job, no pool
and no watch knows of them.
"""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from onnxlab.errors import MeasureError
from onnxlab.runtimes.definitions import added_names, runtime_folder
from onnxlab.runtimes.discovery import Runtime
from onnxlab.runtimes.installer import add_runtime, run_uv_unattended
from onnxlab.runtimes.measuring_host import discover_named
from onnxlab.schema.releases import RELEASE, between, numbers, upper_bound

_PACKAGE = "onnxruntime"
_NONE_OLDER = "No solution found"
_OVERRIDDEN = "uv's settings on this host override the version of onnxruntime that is asked for."
_RESOLVE = ("pip", "compile", "-", "--no-deps", "--no-header", "--only-binary=:all:")
_FOR_ANY_SYSTEM = ("--universal", "--python-version=3.8")
"""A release that has no wheel for this host must be listed too, since it may be the culprit."""


@dataclass(frozen=True)
class ReleaseFolder:
    """Where a host keeps the releases that bisections installed, and how large that may grow."""

    path: Path
    most_bytes: int

    @classmethod
    def of_worker(cls, folder: Path, most_bytes: int) -> "ReleaseFolder | None":
        """Return None for a worker that has no space for releases, and so installs none."""
        return cls(folder / "releases", most_bytes) if most_bytes else None


class ReleaseSource(Protocol):
    """How a job gets published releases. Each method may raise an OnnxlabError."""

    def published(self) -> list[str]:
        """Return the releases in the job's range that the package index has, the oldest first."""

    def installed(self) -> list[str]:
        """Return the releases that are at hand without the index."""

    def install(self, version: str) -> Runtime:
        """Return one of those releases as a runtime, once it is installed."""


def _size_bytes(folder: Path) -> int:
    return sum(path.lstat().st_size for path in folder.rglob("*"))


def _newest_below(bound: tuple[int, ...]) -> str:
    wanted = f"{_PACKAGE}<{'.'.join(map(str, bound))}"
    pins = run_uv_unattended(*_RESOLVE, *_FOR_ANY_SYSTEM, fed=wanted)
    found = re.findall(rf"^{_PACKAGE}==([0-9]+(?:\.[0-9]+)*)", pins, re.MULTILINE)
    if not found or numbers(newest := str(max(found, key=numbers))) >= bound:
        raise MeasureError("install_failed", _OVERRIDDEN)
    return newest


class ReleaseInstaller(ReleaseSource):
    """Serves one job. It installs nothing but the package onnxruntime, in that job's range."""

    def __init__(self, folder: ReleaseFolder, good: str, bad: str) -> None:
        self._folder, self._good, self._bad = folder, good, bad
        self._in_use: set[str] = set()
        folder.path.mkdir(parents=True, exist_ok=True)

    def published(self) -> list[str]:
        # uv has no command that lists versions, so it is asked for one after the other.
        found = [_newest_below(upper_bound(self._bad))]
        while numbers(found[-1]) > (*numbers(self._good), 0)[:3]:
            try:
                found.append(_newest_below(numbers(found[-1])))
            except MeasureError as error:
                if _NONE_OLDER not in error.message:
                    raise
                break
        return [each for each in reversed(found) if between(self._good, self._bad, [each])]

    def installed(self) -> list[str]:
        return added_names(self._folder.path)

    def install(self, version: str) -> Runtime:
        if not (RELEASE.fullmatch(version) and between(self._good, self._bad, [version])):
            message = f"{version[:40]!r} is no release from {self._good} to {self._bad}."
            raise MeasureError("install_failed", message)
        home = self._folder.path
        found = discover_named(home, version) if version in self.installed() else None
        if found is None or found.info.error:
            add_runtime(home, version, [f"{_PACKAGE}=={version}"], replace=True, unattended=True)
            found = discover_named(home, version)
        if found.info.version != version:
            shutil.rmtree(runtime_folder(home, version))
            raise MeasureError("install_failed", f"It gave {found.info.version}. {_OVERRIDDEN}")
        runtime_folder(home, version).touch()
        self._trim(version)
        self._in_use.add(version)
        return found

    def _trim(self, newest: str) -> None:
        """Remove the releases that were used longest ago, until the rest is within the limit."""
        folders = [runtime_folder(self._folder.path, name) for name in self.installed()]
        folders.sort(key=lambda each: (each.name == newest, each.stat().st_mtime_ns))
        sizes = {each: _size_bytes(each) for each in folders}
        for folder in (each for each in folders if each.name not in self._in_use):
            if sum(sizes.values()) <= self._folder.most_bytes:
                return
            shutil.rmtree(folder)
            del sizes[folder]
            if folder.name == newest:
                limit = f"{self._folder.most_bytes >> 20:,} MiB"
                message = f"It does not fit in the {limit} that this host keeps for releases."
                hint = "The host's owner can raise ONNXLAB_RELEASES_MB."
                raise MeasureError("releases_full", message, hint)
