"""Transactions. The caller that opens one owns the commit."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import URL, Connection, create_engine, event
from sqlalchemy.orm import Session


def _configure_sqlite(connection: Any, _: Any) -> None:
    connection.isolation_level = None  # The driver's own BEGIN comes late, and loses updates.
    for pragma in (
        "busy_timeout=30000",
        "journal_mode=WAL",
        "synchronous=NORMAL",
        "foreign_keys=1",
    ):
        connection.execute(f"PRAGMA {pragma}")


def _begin_sqlite(connection: Connection) -> None:
    writing = connection.get_execution_options().get("writing")
    connection.exec_driver_sql("BEGIN IMMEDIATE" if writing else "BEGIN")


class Database:
    def __init__(self, url: str | URL) -> None:
        self._engine = create_engine(url)
        self._writer = self._engine.execution_options(writing=True)
        # SQLite before 3.51.3 can corrupt its log if two connections checkpoint at once.
        self._write_lock = threading.Lock()
        event.listen(self._engine, "connect", _configure_sqlite)
        event.listen(self._engine, "begin", _begin_sqlite)

    @contextmanager
    def read(self) -> Iterator[Session]:
        """Sees one snapshot."""
        with Session(self._engine) as session:
            yield session

    @contextmanager
    def write(self) -> Iterator[Session]:
        """Writers take turns, so what one has read still holds when it commits."""
        with self._write_lock, Session(self._writer, expire_on_commit=False) as session:
            yield session
            session.commit()

    def close(self) -> None:
        self._engine.dispose()


def now(session: Session) -> datetime:
    """The clock by which leases are judged."""
    return datetime.now(UTC)
