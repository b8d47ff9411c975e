"""Finds the best way to confine that really works on this host, by sending in a canary."""

import functools
import os
import secrets
import shutil
import socket
import tempfile
from collections.abc import Iterable
from pathlib import Path

import landlockpy

from onnxlab.confinement import attempts, system_calls
from onnxlab.confinement.paths import EXTRA_PATHS
from onnxlab.confinement.process import ConfinedProcess, EndedError
from onnxlab.confinement.sandbox import Method, Sandbox
from onnxlab.errors import is_disk_full, listing
from onnxlab.schema.confinement import Confinement, Level

METHODS: tuple[Method, ...] = ("landlock", "bubblewrap")
_TIMEOUT_S = 120


def _escapes(sandbox: Sandbox, folder: Path) -> list[str]:
    private, given, own = folder / "private", folder / "given", folder / "own"
    private.touch(0o600)
    given.touch()
    own.mkdir()
    name = f"\0onnxlab-{secrets.token_hex(8)}"
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(socket.AF_UNIX) as unix,
        ConfinedProcess(attempts.__name__) as canary,
    ):
        unix.bind(name)
        unix.listen()
        files = {"private": str(private), "given": str(given)}
        request = files | {"port": tcp.getsockname()[1], "name": name, "pid": os.getpid()}
        canary.begin(sandbox.reading(given).writing(own), request)
        found: list[str] = canary.receive(_TIMEOUT_S)
        return found


def try_method(method: Method, folder: Path | None = None) -> Confinement:
    """The canary gets the widest sandbox that is in use, that of a job."""

    def unusable(reason: str) -> Confinement:
        return Confinement(level="none", method=None, gaps=[reason])

    try:
        if method == "landlock" and not landlockpy.supported():
            return unusable("This kernel has no Landlock.")
        if method == "bubblewrap" and not shutil.which("bwrap"):
            return unusable("bubblewrap is not installed: `apt install bubblewrap`.")
        with tempfile.TemporaryDirectory(prefix="canary-", dir=folder) as own:
            escapes = _escapes(Sandbox(method, accelerators=True, supervises=True), Path(own))
    except EndedError as error:
        return unusable(f"With {method}, a process {error}.")
    except OSError as error:
        if is_disk_full(error):
            raise
        return unusable(f"Cannot use {method}: {error}.")
    gaps = [f"With {method}, a job can {listing(escapes)}."] if escapes else []
    if not system_calls.can_filter():
        lack = "System calls cannot be filtered: `apt install libseccomp2`."
        return Confinement(level="none", method=method, gaps=[lack, *gaps])
    level: Level = "partial" if escapes == [attempts.SIGNALS] else "none" if escapes else "full"
    return Confinement(level=level, method=method, gaps=gaps)


@functools.cache
def prove(folder: Path | None = None) -> Confinement:
    """`folder` is for the canary's files. Default: the temporary one."""
    tried = []
    for method in METHODS:
        if (found := try_method(method, folder)).level == "full":
            return found
        tried.append(found)
    if partial := next((each for each in tried if each.level == "partial"), None):
        return partial
    best_effort = next((each.method for each in tried if each.method), None)
    gaps = dict.fromkeys(gap for each in tried for gap in each.gaps)
    return Confinement(level="none", method=best_effort, gaps=list(gaps))


def keeping_closed(
    found: Confinement, private: Iterable[Path], reads: Iterable[Path]
) -> Confinement:
    """The level that is left if the paths that runtimes read include what must stay private."""
    opened = {path.resolve() for path in reads}
    for path in private:
        if covering := opened & {real := path.resolve(), *real.parents}:
            gap = (
                f"A job can read {path}, since a runtime needs {min(covering)}. Move one of them, "
                f"or narrow {EXTRA_PATHS}, LD_LIBRARY_PATH or PYTHONPATH."
            )
            return Confinement(level="none", method=found.method, gaps=[gap])
    return found
