"""Finds the run or the suite that an earlier request with the same Idempotency-Key made."""

from typing import TypeVar

from sqlalchemy import select
from sqlalchemy.orm import Session

from onnxlab.errors import InputError
from onnxlab_db.tables import RunRow, SuiteRow

Row = TypeVar("Row", RunRow, SuiteRow)


def with_key(session: Session, table: type[Row], project_id: int, key: str | None) -> Row | None:
    query = select(table).filter_by(project_id=project_id, idempotency_key=key)
    return session.scalar(query) if key else None


def repeated(
    session: Session, table: type[Row], project_id: int, key: str | None, digest: str
) -> Row | None:
    """Return what this very request made earlier. Refuse a key that another request has used."""
    row = with_key(session, table, project_id, key)
    if row and row.request_digest != digest:
        kind = "run" if table is RunRow else "suite"
        message = f"This Idempotency-Key was used for another request, the {kind} {row.id}."
        raise InputError("idempotency_key_reused", message, f"Give each new {kind} a new key.")
    return row
