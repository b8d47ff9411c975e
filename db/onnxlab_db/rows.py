"""Dumps and loads a table's rows as lines of JSON, which mean the same on both databases."""

import base64
import json
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from itertools import islice
from typing import Any

from sqlalchemy import JSON, LargeBinary, MetaData, Table, func, insert, select, update
from sqlalchemy.orm import Session
from sqlalchemy.types import TypeEngine

from onnxlab_db.tables import UtcTime

_BATCH = 200
_DECODERS: dict[type, Callable[[str], object]] = {
    UtcTime: datetime.fromisoformat,
    LargeBinary: base64.b64decode,
}


def reflect(session: Session, names: Iterable[str]) -> list[Table]:
    """Return the tables as the database has them, each after those that it refers to."""
    metadata = MetaData()
    metadata.reflect(session.connection(), only=[*names])
    own: dict[type, TypeEngine[Any]] = {datetime: UtcTime(), bytes: LargeBinary()}
    for column in (each for table in metadata.sorted_tables for each in table.columns):
        if isinstance(column.type, JSON):
            column.type = JSON(none_as_null=True)
        else:
            column.type = own.get(column.type.python_type, column.type)
    return metadata.sorted_tables


def _encode(value: datetime | bytes) -> str:
    return value.isoformat() if isinstance(value, datetime) else base64.b64encode(value).decode()


def dump(session: Session, table: Table) -> Iterator[bytes]:
    """Yield each row of a table as a line of JSON."""
    for row in session.execute(select(table).execution_options(yield_per=_BATCH)).mappings():
        yield json.dumps(dict(row), default=_encode).encode() + b"\n"


def _decode(table: Table, line: bytes) -> dict[str, Any]:
    row: dict[str, Any] = json.loads(line)
    if set(row) != set(table.columns.keys()):
        raise ValueError(f"a row of {table.name} has other columns than its table")
    for column in table.columns:
        if (decode := _DECODERS.get(type(column.type))) and row[column.name] is not None:
            row[column.name] = decode(row[column.name])
    return row


def load(session: Session, table: Table, lines: Iterable[bytes]) -> None:
    """Insert dumped rows. A row may refer to a later one, so such references are filled in last."""
    inward = {key.parent.name for key in table.foreign_keys if key.references(table)}
    rows, updates = (_decode(table, line) for line in lines), []
    while batch := list(islice(rows, _BATCH)):
        session.execute(insert(table), [row | dict.fromkeys(inward) for row in batch])
        for row in batch:
            if references := {name: row[name] for name in inward if row[name] is not None}:
                updates.append(({key.name: row[key.name] for key in table.primary_key}, references))
    for identity, references in updates:
        session.execute(update(table).filter_by(**identity).values(references))
    # PostgreSQL's sequences take no notice of ids that are given.
    if (
        session.get_bind().dialect.name != "sqlite"
        and (key := table.autoincrement_column) is not None
    ):
        sequence = func.pg_get_serial_sequence(table.name, key.name)
        session.execute(select(func.setval(sequence, func.max(key))))
