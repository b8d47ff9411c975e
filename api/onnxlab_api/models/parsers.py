"""The confined processes in which the server reads uploads."""

import functools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from onnxlab.errors import InputError
from onnxlab.host.confinement.paths import is_file_within
from onnxlab.host.confinement.proof import confinement_of
from onnxlab.host.confinement.sandbox import Sandbox
from onnxlab.model.sandbox import TIME_LIMIT_S, call_limited
from onnxlab.schema.confinement import Confinement
from onnxlab_api.access.permissions import has_tokens
from onnxlab_api.context import Lab


@functools.cache
def _confinement(private: tuple[Path, ...], canary_folder: Path) -> Confinement:
    """Return what holds for a lab's paths. Every upload asks, and the answer does not change."""
    return confinement_of(private, folder=canary_folder)


def check_confinement(lab: Lab, *, exposed: bool = False) -> Confinement:
    """Return how parsers are confined, and refuse to go on if they are not.

    A lab on loopback with no tokens is one person's own, and works without confinement.
    """
    private = [lab.store.folder, lab.keys.folder]
    private += [] if lab.database.shared else [Path(lab.database.url.database or "")]
    found = _confinement(tuple(private), lab.store.incoming)
    if found.level == "none" and not lab.allow_unconfined:
        with lab.database.read() as session:
            if exposed or has_tokens(session):
                raise found.refusal()
    return found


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
        check_confinement(lab).method,
        reads=tuple(map(Path, reads)),
        writes=(folder,) if folder else (),
        most_bytes=2 * lab.store.max_file_bytes + 2**30,  # Unpacked, and then converted.
        makes_links=True,
    )
    with lab.parser_queue.take(project_id):
        return call_limited(function, sandbox, time_limit_s, lab.parser_queue.spare(), **arguments)


def require_made(path: Path, folder: Path) -> Path:
    """Return a file that a parser says it wrote, and refuse one outside the parser's folder."""
    if is_file_within(path, folder):
        return path
    message = "The model's reader named a file that is no part of the upload."
    raise InputError("unreadable_model", message, "Export the model again.")
