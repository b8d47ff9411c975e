"""Backs up a lab's database and store as one tar file, and restores them.

The tar's last member is an index of the others. A backup keeps the schema that its lab had, and a
restore migrates it.
"""

import copy
import io
import lzma
import os
import tarfile
import tempfile
import time
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Literal, NamedTuple

from pydantic import ValidationError
from sqlalchemy import delete, exc, func, select, update
from sqlalchemy.orm import Session

import onnxlab
from onnxlab.errors import InputError, listing
from onnxlab.schema.document import Document
from onnxlab.schema.manifest import FileRef, Sha256, file_ref
from onnxlab.schema.samples import stored_refs
from onnxlab_db import migrate, rows
from onnxlab_db.database import Database
from onnxlab_db.store import FileFaultError, Store, Upload
from onnxlab_db.tables import FileRow, ModelRow, NameRow, ProjectRow, RunRow

_INDEX = "onnxlab-backup.json"
BESIDE_SERVER = "Run it beside the server, with its ONNXLAB_HOME, _DATABASE_URL and _STORE."
DAMAGED_IN_BACKUP = "damaged in the backup"


class Loss(NamedTuple):
    """A project's file of which a backup or a restore has no whole copy."""

    sha256: str
    fault: str
    """What is wrong with the file, such as "damaged" or "missing"."""
    project: str
    uses: list[str]
    """What the project knows the file as. Empty for a profile's file, or one that nothing uses."""


def _file_uses(session: Session) -> Iterator[tuple[int, str, str]]:
    """Yield each use of a file, as a project's id, a hash and a description.

    The database may have an older schema, so this reads only columns that the first one had.
    """
    models = select(ModelRow.project_id, ModelRow.digest, ModelRow.manifest)
    for project_id, digest, manifest in session.execute(models):
        for name, ref in manifest["files"].items():
            yield project_id, ref["sha256"], f"{name} of the model {digest}"
    for table in (NameRow, RunRow):
        query = select(table.project_id, table.real_samples).execution_options(yield_per=200)
        for project_id, samples in session.execute(query):
            if samples:
                files = samples["files"] if table is RunRow else samples
                for ref in stored_refs(files):
                    yield project_id, ref["sha256"], f"the sample {ref['name']}"


def describe_losses(session: Session, faults: Mapping[str, str]) -> list[Loss]:
    """Return a loss for each project that has one of these files. `faults` is by hash."""
    if not faults:
        return []
    uses: dict[tuple[int, str], set[str]] = defaultdict(set)
    for project_id, sha256, use in _file_uses(session):
        if sha256 in faults:
            uses[project_id, sha256].add(use)
    owners = select(FileRow.sha256, ProjectRow.id, ProjectRow.name).join_from(FileRow, ProjectRow)
    return sorted(
        Loss(sha256, faults[sha256], project, sorted(uses[project_id, sha256]))
        for sha256, project_id, project in session.execute(owners)
        if sha256 in faults
    )


class Index(Document):
    """A backup's table of contents, with the hashes by which a restore verifies it."""

    format: Literal[1] = 1
    onnxlab: str
    revision: str
    runs: int
    tables: dict[str, Sha256]
    files: list[Sha256]
    absent_files: int
    """How many files the database names of which the store had no whole copy."""


class Outcome(NamedTuple):
    """What a backup or a restore saved, and what it could not."""

    runs: int
    files: int
    losses: list[Loss]


class _UnusableError(Exception):
    """A backup's tables cannot be restored. Its text says why."""


def _add(archive: tarfile.TarFile, name: str, file: IO[bytes]) -> None:
    member = tarfile.TarInfo(name)
    member.size, member.mode, member.mtime = file.seek(0, os.SEEK_END), 0o600, int(time.time())
    file.seek(0)
    archive.addfile(member, file)


def _pack(database: Database, store: Store, archive: tarfile.TarFile, scratch: Path) -> Outcome:
    with database.read() as session:
        if (revision := migrate.current_revision(session.connection())) is None:
            raise InputError(
                "no_lab",
                "The database holds no lab, so there is nothing to back up.",
                BESIDE_SERVER,
            )
        tables = rows.reflect(session, migrate.table_names(revision))
        for table in tables:
            with (scratch / table.name).open("wb") as file:
                file.writelines(rows.dump(session, table))
        wanted = set(session.scalars(select(FileRow.sha256)))
        runs = session.scalars(select(func.count(RunRow.id))).one()
    for table in tables:
        with (scratch / table.name).open("rb") as dumped:
            _add(archive, f"tables/{table.name}.jsonl", dumped)
    # A file never changes and is in the store before its row, so these match the snapshot.
    faults = {}
    for sha256 in sorted(wanted):
        try:
            with store.open_verified(sha256) as stored:
                _add(archive, f"files/{sha256}", stored)
        except FileFaultError as fault:
            faults[sha256] = f"{fault} in the store"
    with database.read() as session:  # What retention has removed meanwhile is no loss.
        lost = describe_losses(session, faults)
    index = Index(
        onnxlab=onnxlab.__version__,
        revision=revision,
        runs=runs,
        tables={table.name: file_ref(scratch / table.name).sha256 for table in tables},
        files=sorted(wanted - faults.keys()),
        absent_files=len({loss.sha256 for loss in lost}),
    )
    _add(archive, _INDEX, io.BytesIO(index.model_dump_json().encode()))
    return Outcome(runs, len(index.files), lost)


def back_up(database: Database, store: Store, path: Path) -> Outcome:
    """Copy a lab, which may be running, to a tar file.

    Nothing in the lab changes, not even its schema. The file appears only once it is whole.
    """
    if os.path.exists(path):  # noqa: PTH110 - pathlib's raises in a folder that is closed.
        raise InputError("backup_exists", f"{path} exists.", "Name a new file, or delete it first.")
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".onnxlab-") as folder:
            partial = Path(folder, "partial.tar")
            partial.touch(mode=0o600)
            with tarfile.open(partial, "w") as archive:
                outcome = _pack(database, store, archive, Path(folder))
            store.flush(partial)
            partial.replace(path)
    except OSError as error:
        message = f"Cannot write the backup {path}: {error.strerror}."
        hint = "It needs a folder with room for the store and twice the database."
        raise InputError("backup_failed", message, hint) from error
    return outcome


def _require_empty(session: Session) -> None:
    if (revision := migrate.current_revision(session.connection())) is None:
        return
    for table in rows.reflect(session, migrate.table_names(revision)):
        count = session.scalars(select(func.count()).select_from(table)).one()
        if count > (1 if table.name == ProjectRow.__tablename__ else 0):
            message = "Cannot restore: this database already holds data."
            hint = (
                "Restore into a new ONNXLAB_HOME or a new database, before a server starts on it."
            )
            raise InputError("lab_not_empty", message, hint)


def _member(archive: tarfile.TarFile, name: str) -> IO[bytes]:
    if name in archive.getnames() and (file := archive.extractfile(name)):
        return file
    raise _UnusableError(f"It lacks {name}.")


def _read_index(archive: tarfile.TarFile) -> Index:
    index = Index.model_validate_json(_member(archive, _INDEX).read())
    if index.revision not in migrate.revisions():
        message = f"The backup has schema {index.revision}, written by a newer onnxlab."
        raise InputError("newer_schema", message, f"Upgrade to onnxlab {index.onnxlab} or later.")
    if odd := sorted(index.tables.keys() ^ migrate.table_names(index.revision)):
        raise _UnusableError(f"Its tables differ from schema {index.revision} in: {listing(odd)}.")
    return index


def _unpack(file: IO[bytes], store: Store, folder: Path) -> FileRef:
    """Copy a member to a file named by its hash, so no name from the archive becomes a path."""
    with Upload(store) as upload, file:
        while chunk := file.read(2**20):
            upload.write(chunk)
        return upload.hold(folder)


def _unpack_tables(
    archive: tarfile.TarFile, index: Index, store: Store, folder: Path
) -> dict[str, Path]:
    dumps = {}
    for name, sha256 in index.tables.items():
        ref = _unpack(_member(archive, f"tables/{name}.jsonl"), store, folder)
        if ref.sha256 != sha256:
            raise _UnusableError(f"Its table {name} has changed.")
        dumps[name] = store.find(ref)
    return dumps


def _unpack_files(
    archive: tarfile.TarFile, index: Index, store: Store, folder: Path
) -> dict[str, Path]:
    """Stage the stored files by their real hashes, so the database names no damaged one."""
    staged, listed = {}, set(index.files)
    for member in archive.getmembers():
        if member.name.startswith("files/") and (file := archive.extractfile(member)):
            ref = _unpack(file, store, folder)
            if ref.sha256 in listed:
                staged[ref.sha256] = path = store.find(ref)
                store.stage(ref.sha256, path)
                if store.remote:  # It is in the bucket, and this disk may have room for only one.
                    path.unlink()
    return staged


def _load(session: Session, revision: str, dumps: dict[str, Path]) -> None:
    migrate.start_over(session.connection(), revision)
    session.execute(delete(ProjectRow))
    for table in rows.reflect(session, dumps):
        try:
            with dumps[table.name].open("rb") as lines:
                rows.load(session, table, lines)
        except (ValueError, TypeError, exc.IntegrityError) as error:
            raise _UnusableError(f"The rows of {table.name} do not fit that table.") from error
    migrate.upgrade_to(session.connection(), migrate.latest_revision())


def _restore(database: Database, store: Store, archive: tarfile.TarFile) -> Outcome:
    index = _read_index(archive)
    with store.scratch() as for_tables, store.scratch() as for_files:
        dumps = _unpack_tables(archive, index, store, for_tables)
        held = _unpack_files(archive, index, store, for_files)
        store.mark()
        with database.write() as session:
            _require_empty(session)
            _load(session, index.revision, dumps)
            wanted = set(session.scalars(select(FileRow.sha256)))
            session.execute(update(FileRow).values(fault=None))  # That was of the old store.
            if not store.remote:
                store.keep({sha256: held[sha256] for sha256 in wanted & held.keys()}, held)
    listed, faults = set(index.files), {}
    for sha256 in wanted - held.keys():
        try:
            store.open_verified(sha256).close()  # The store may have outlived its database.
        except FileFaultError:
            faults[sha256] = DAMAGED_IN_BACKUP if sha256 in listed else "not in the backup"
    with database.read() as session:
        runs = session.scalars(select(func.count(RunRow.id))).one()
        return Outcome(runs, len(wanted) - len(faults), describe_losses(session, faults))


def _unusable(path: Path, why: str = "") -> InputError:
    message = f"{path} is cut short or damaged, or is not from `onnxlab backup`. {why}".strip()
    return InputError("damaged_backup", message, "Nothing was restored. Copy it again.")


def restore(database: Database, store: Store, path: Path) -> Outcome:
    """Fill an empty lab from a backup.

    The tables are restored all or not at all. Of the files, each that is whole is restored.
    """
    with database.read() as session:
        _require_empty(session)
    try:
        unlimited = copy.copy(store)
        unlimited.max_file_bytes = 2**62
        # With ignore_zeros, a damaged header costs one member and not all those after it.
        with tarfile.open(path, ignore_zeros=True) as archive:
            return _restore(database, unlimited, archive)
    except _UnusableError as error:
        raise _unusable(path, str(error)) from error
    except (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, ValidationError) as error:
        raise _unusable(path) from error
    except OSError as error:
        message = f"Cannot restore {path}: {error.strerror or error}."
        hint = "Nothing was restored. Check the file, and that the store has room for it."
        raise InputError("restore_failed", message, hint) from error
