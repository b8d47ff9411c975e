"""Finds the best way to confine that really works on this host, by sending in a canary."""

import functools
import os
import secrets
import socket
import tempfile
from pathlib import Path

from onnxlab.confinement import attempts, system_calls
from onnxlab.confinement.documents import Confinement, Level
from onnxlab.confinement.process import ConfinedProcess, EndedError
from onnxlab.confinement.sandbox import Method, Sandbox
from onnxlab.errors import is_disk_full, listing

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


def try_method(
    method: Method, home: Path | None = None, reads: tuple[Path, ...] = ()
) -> Confinement:
    """The canary gets the widest sandbox that is in use, that of a job."""
    sandbox = Sandbox(method, reads, accelerators=True, supervises=True)
    try:
        with tempfile.TemporaryDirectory(prefix="canary-", dir=home) as folder:
            escapes = _escapes(sandbox, Path(folder))
    except EndedError as error:
        return Confinement(level="none", method=None, gaps=[f"With {method}, a process {error}."])
    except OSError as error:
        if is_disk_full(error):
            raise
        return Confinement(level="none", method=None, gaps=[f"Cannot use {method}: {error}."])
    gaps = [f"With {method}, a job can {listing(escapes)}."] if escapes else []
    if not system_calls.can_filter():
        return Confinement(
            level="none", method=method, gaps=["Its system calls cannot be filtered.", *gaps]
        )
    level: Level = "partial" if escapes == [attempts.SIGNALS] else "none" if escapes else "full"
    return Confinement(level=level, method=method, gaps=gaps)


@functools.cache
def prove(home: Path | None = None, reads: tuple[Path, ...] = ()) -> Confinement:
    """`home` is a folder that must stay closed although the paths `reads` are open."""
    tried = []
    for method in METHODS:
        if (found := try_method(method, home, reads)).level == "full":
            return found
        tried.append(found)
    if partial := next((each for each in tried if each.level == "partial"), None):
        return partial
    best_effort = next((each.method for each in tried if each.method), None)
    gaps = dict.fromkeys(gap for each in tried for gap in each.gaps)
    return Confinement(level="none", method=best_effort, gaps=list(gaps))
