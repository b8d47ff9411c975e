"""Deletes or joins rows by following the tables' foreign keys, so that no new table is missed."""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import Column, ColumnElement, ForeignKey, Table, delete, select, update
from sqlalchemy.orm import Session

from onnxlab_db.tables import Base


def _table_of(kind: type[Base]) -> Table:
    return Base.metadata.tables[kind.__tablename__]


def _keys_to(table: Table) -> Iterator[tuple[Column[Any], ForeignKey]]:
    for other in reversed(Base.metadata.sorted_tables):
        yield from ((key.parent, key) for key in other.foreign_keys if key.references(table))


def _delete(session: Session, table: Table, which: ColumnElement[bool]) -> None:
    for column, key in _keys_to(table):
        referring = column.in_(select(key.column).where(which))
        if column.nullable:
            session.execute(update(column.table).where(referring).values({column: None}))
        else:
            _delete(session, column.table, referring)
    session.execute(delete(table).where(which))


def delete_with_dependants(session: Session, kind: type[Base], id_: int) -> None:
    """Delete a row and all that cannot exist without it. Other references to it become null."""
    session.flush()
    _delete(session, table := _table_of(kind), table.c.id == id_)
    session.expire_all()


def merge_into(session: Session, kind: type[Base], id_: int, into_id: int) -> None:
    """Delete a row, and have all that referred to it refer to another row of its table."""
    session.flush()
    for column, _ in _keys_to(table := _table_of(kind)):
        session.execute(update(column.table).where(column == id_).values({column: into_id}))
    session.execute(delete(table).where(table.c.id == id_))
    session.expire_all()
