"""Copies a lab's files from one store into another. The first is only read."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import select, update

from onnxlab.errors import InputError, OnnxlabError
from onnxlab_db import migrate
from onnxlab_db.backup import BESIDE_SERVER, Loss, describe_losses
from onnxlab_db.database import Database
from onnxlab_db.store import FileFaultError, Store
from onnxlab_db.tables import FileRow

_JOURNAL = "moved.txt"
"""Lists the copies that were read back whole, so that a later pass need not read them again."""


class Moved(NamedTuple):
    """What a pass over a lab's files came to."""

    copied: int
    there_before: int
    losses: list[Loss]


def _whole_version(store: Store, sha256: str) -> str | None:
    """Read a file back, and return its version if it is there and whole."""
    try:
        if version := store.version(sha256):
            store.open_verified(sha256).close()
    except FileFaultError:
        return None
    return version


def _copy(source: Store, target: Store, sha256: str) -> str:
    with source.open_verified(sha256) as stored, target.scratch() as scratch:
        with (path := scratch / sha256).open("wb") as file:
            shutil.copyfileobj(stored, file, 2**20)
        target.stage(sha256, path)
        if not target.remote:
            target.keep({sha256: path}, [sha256])
    if version := _whole_version(target, sha256):
        return version
    message = f"{target.location} did not give back the file {sha256} as it was written."
    raise OnnxlabError("move_failed", message, "Check that store, and run the command again.")


def _read_journal(path: Path) -> set[str]:
    return set(path.read_text(errors="replace").splitlines()) if path.exists() else set()


def _copy_files(
    database: Database, source: Store, target: Store, progress: Callable[[int, int], None]
) -> Moved:
    with database.read() as session:
        if migrate.current_revision(session.connection()) != migrate.latest_revision():
            message = "The database holds no lab of this version of onnxlab."
            raise InputError("no_lab", message, f"Start the lab once first. {BESIDE_SERVER}")
        wanted = sorted(set(session.scalars(select(FileRow.sha256))))
    verified = _read_journal(target.folder / _JOURNAL)
    copied, faults = 0, {}
    with (target.folder / _JOURNAL).open("a", buffering=1) as journal:
        for done, sha256 in enumerate(wanted):
            progress(done, len(wanted))
            if f"{target.location} {sha256} {target.version(sha256)}" in verified:
                continue
            try:
                if not (version := _whole_version(target, sha256)):
                    version, copied = _copy(source, target, sha256), copied + 1
                journal.write(f"{target.location} {sha256} {version}\n")
            except FileFaultError as fault:
                faults[sha256] = f"{fault} in {source.location}"
    with database.read() as session:  # What retention has removed meanwhile is no loss.
        losses = describe_losses(session, faults)
    return Moved(copied, len(wanted) - copied - len(faults), losses)


def _note_mended(database: Database, store: Store) -> None:
    """Take back into use the files that were found lost, and that the store now has whole."""
    with database.read() as session:
        lost = set(session.scalars(select(FileRow.sha256).where(FileRow.fault.is_not(None))))
    for sha256 in lost:
        if _whole_version(store, sha256):
            with database.write() as session:
                session.execute(update(FileRow).filter_by(sha256=sha256).values(fault=None))


def move(
    database: Database,
    source: Store,
    target: Store,
    progress: Callable[[int, int], None],
    *,
    accept_losses: bool = False,
) -> Moved:
    """Copy each file that the database names and `target` lacks, and read it back.

    This may be stopped at any point, and run beside a lab that is at work. A new bucket is marked
    last, so that no server takes the files that are still to come for lost.
    """
    try:
        moved = _copy_files(database, source, target, progress)
    except OSError as error:
        message = f"Cannot copy the files through {target.folder}: {error.strerror}."
        hint = "It needs room for twice the largest file. Then run the command again."
        raise OnnxlabError("move_failed", message, hint) from error
    if accept_losses or not moved.losses:
        target.mark()
    _note_mended(database, target)
    return moved
