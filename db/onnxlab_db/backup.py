"""A lab's database and store as one tar file. Its last member is an index of the others."""

import io
import os
import tarfile
import tempfile
import time
import zlib
from pathlib import Path
from typing import IO, Literal

from pydantic import ValidationError
from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

import onnxlab
from onnxlab.document import Document
from onnxlab.errors import InputError
from onnxlab.model.manifest import FileRef, Sha256, file_ref
from onnxlab_db import migrate, rows
from onnxlab_db.database import Database
from onnxlab_db.store import Store, Upload
from onnxlab_db.tables import Base, FileRow, ProjectRow, RunRow

_INDEX = "onnxlab-backup.json"
_TABLES = Base.metadata.sorted_tables


class Index(Document):
    format: Literal[1] = 1
    onnxlab: str
    revision: str
    runs: int
    tables: dict[str, Sha256]
    files: list[Sha256]
    absent_files: int
    """Those that the database names and the store did not have."""


def _add(archive: tarfile.TarFile, name: str, file: IO[bytes]) -> None:
    member = tarfile.TarInfo(name)
    member.size, member.mode, member.mtime = file.seek(0, os.SEEK_END), 0o600, int(time.time())
    file.seek(0)
    archive.addfile(member, file)


def _pack(database: Database, store: Store, archive: tarfile.TarFile, scratch: Path) -> Index:
    with database.read() as session:
        for table in _TABLES:
            with (scratch / table.name).open("wb") as file:
                file.writelines(rows.dump(session, table))
        wanted = set(session.scalars(select(FileRow.sha256)))
        runs = session.scalars(select(func.count(RunRow.id))).one()
    for table in _TABLES:
        with (scratch / table.name).open("rb") as dumped:
            _add(archive, f"tables/{table.name}.jsonl", dumped)
    # A file never changes and is in the store before its row, so these match the snapshot.
    found = []
    for sha256 in sorted(wanted):
        try:
            stored = store.path(sha256).open("rb")
        except FileNotFoundError:
            continue
        with stored:
            _add(archive, f"files/{sha256}", stored)
        found.append(sha256)
    with database.read() as session:  # What retention has removed meanwhile is no loss.
        absent = wanted.intersection(session.scalars(select(FileRow.sha256))).difference(found)
    index = Index(
        onnxlab=onnxlab.__version__,
        revision=migrate.latest_revision(),
        runs=runs,
        tables={table.name: file_ref(scratch / table.name).sha256 for table in _TABLES},
        files=found,
        absent_files=len(absent),
    )
    _add(archive, _INDEX, io.BytesIO(index.model_dump_json().encode()))
    return index


def back_up(database: Database, store: Store, path: Path) -> Index:
    """The lab may be running. The file appears only once it is whole."""
    if path.exists():
        raise InputError("backup_exists", f"{path} exists.", "Name a new file, or delete it first.")
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".onnxlab-") as folder:
            partial = Path(folder, "partial.tar")
            partial.touch(mode=0o600)
            with tarfile.open(partial, "w") as archive:
                index = _pack(database, store, archive, Path(folder))
            store.flush(partial)
            partial.replace(path)
    except OSError as error:
        message = f"Cannot write the backup {path}: {error.strerror}."
        hint = "It needs a folder with room for the store and twice the database."
        raise InputError("backup_failed", message, hint) from error
    return index


def _require_empty(session: Session) -> None:
    for table in _TABLES:
        count = session.scalars(select(func.count()).select_from(table)).one()
        if count > (1 if table is ProjectRow.__table__ else 0):
            message = f"The lab is not empty: it has {table.name}."
            hint = (
                "Restore into a new ONNXLAB_HOME or a new database, before a server starts on it."
            )
            raise InputError("lab_not_empty", message, hint)


def _member(archive: tarfile.TarFile, name: str) -> IO[bytes]:
    if file := archive.extractfile(name):
        return file
    raise KeyError(name)


def _read_index(archive: tarfile.TarFile) -> Index:
    index = Index.model_validate_json(_member(archive, _INDEX).read())
    if index.revision not in migrate.revisions():
        message = f"The backup has schema {index.revision}, written by a newer onnxlab."
        raise InputError("newer_schema", message, f"Upgrade to onnxlab {index.onnxlab} or later.")
    return index


def _unpack(archive: tarfile.TarFile, name: str, sha256: str, store: Store, to: Path) -> FileRef:
    """No name from the archive becomes a path."""
    with Upload(store) as upload, _member(archive, name) as file:
        while chunk := file.read(2**20):
            upload.write(chunk)
        ref = upload.hold(to)
    if ref.sha256 != sha256:
        raise tarfile.ReadError(f"{name} has changed")
    return ref


def _restore(database: Database, store: Store, archive: tarfile.TarFile) -> Index:
    index = _read_index(archive)
    with store.scratch() as scratch:
        dumps = {
            name: _unpack(archive, f"tables/{name}.jsonl", sha256, store, scratch)
            for name, sha256 in index.tables.items()
        }
        held = [_unpack(archive, f"files/{h}", h, store, scratch) for h in index.files]
        for ref in held:
            store.flush(store.find(ref))
        with database.write() as session:
            _require_empty(session)
            migrate.start_over(session.connection(), index.revision)
            session.execute(delete(ProjectRow))
            for table in rows.reflect(session, dumps):
                with store.find(dumps[table.name]).open("rb") as lines:
                    rows.load(session, table, lines)
            migrate.upgrade_to(session.connection(), migrate.latest_revision())
            for ref in held:
                store.keep(store.find(ref), ref)
    return index


def restore(database: Database, folder: Path, path: Path) -> Index:
    """Into an empty lab whose store is `folder`: everything, or nothing."""
    with database.read() as session:
        _require_empty(session)
    try:
        with tarfile.open(path) as archive:
            return _restore(database, Store(folder, max_file_bytes=2**62), archive)
    except (tarfile.TarError, KeyError, EOFError, zlib.error, ValidationError) as error:
        message = f"{path} is cut short or damaged, or is not from `onnxlab backup`."
        raise InputError(
            "damaged_backup", message, "Nothing was restored. Copy it again."
        ) from error
    except OSError as error:
        message = f"Cannot restore {path}: {error.strerror or error}."
        hint = "Nothing was restored. Check the file, and that the store has room for it."
        raise InputError("restore_failed", message, hint) from error
