"""The confined processes in which the server reads uploads."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from onnxlab.confinement.documents import Confinement
from onnxlab.confinement.proof import prove
from onnxlab.confinement.sandbox import Sandbox
from onnxlab.errors import InputError
from onnxlab.model.sandbox import TIME_LIMIT_S, call_limited
from onnxlab_api.lab.context import Lab
from onnxlab_api.lab.turns import ParserTurns

_TURNS = ParserTurns()


def confinement_of(lab: Lab) -> Confinement:
    return prove(lab.store.incoming)


def parse(
    lab: Lab,
    project_id: int,
    function: str,
    arguments: Mapping[str, Any],
    reads: Iterable[str | Path],
    folder: Path | None = None,
    time_limit_s: int = TIME_LIMIT_S,
) -> Any:
    """Call `module:name` in a process that can read only `reads`, and write only in `folder`."""
    sandbox = Sandbox(
        confinement_of(lab).method,
        reads=tuple(map(Path, reads)),
        writes=(folder,) if folder else (),
        most_bytes=2 * lab.store.max_file_bytes + 2**30,  # Unpacked, and then converted.
        makes_links=True,
    )
    with _TURNS.take(project_id):
        return call_limited(function, sandbox, time_limit_s, **arguments)


def require_made(path: Path, folder: Path) -> Path:
    """A file that a parser says it has written. The server must not be led to any other."""
    if Path(os.path.realpath(path)).is_relative_to(folder.resolve()) and path.is_file():
        return path
    message = "The model's reader named a file that is no part of the upload."
    raise InputError("unreadable_model", message, "Export the model again.")
