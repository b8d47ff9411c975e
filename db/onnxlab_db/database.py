"""Transactions on SQLite or PostgreSQL. The caller that opens one owns the commit."""

import hashlib
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import (
    URL,
    ColumnElement,
    Connection,
    DateTime,
    Engine,
    create_engine,
    event,
    exc,
    func,
    make_url,
    select,
)
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.orm import DeclarativeBase, Session

from onnxlab.errors import InputError, OnnxlabError, UnreachableError

_WRITERS_LOCK = int.from_bytes(b"onnxlab")
_WRITERS_AT_ONCE = 12
"""On one replica. Writers that wait for a lock must leave connections for reads and heartbeats."""
_POSTGRESQL_OPTIONS = {
    "client_encoding": "utf8",  # Else a database made under the C locale answers in bytes.
    "connect_timeout": 5,
    "tcp_user_timeout": 20_000,
    # Behind a pooler, the next transaction may reach a server that has not seen the statement.
    "prepare_threshold": None,
}
# A replica that freezes in a transaction must not hold up the others for good. Each transaction
# sets this for itself, as a pooler refuses it at login and shares its connections with others.
_MAX_IDLE = "60s"


def _limit_idling() -> ColumnElement[str]:
    return func.set_config("idle_in_transaction_session_timeout", _MAX_IDLE, True)


def _lock_number(name: str) -> int:
    """Return the number of PostgreSQL's advisory lock for a name."""
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], signed=True)


def _taking(locks: tuple[str, ...]) -> list[ColumnElement[Any]]:
    """Return the calls that take a writer's locks. One order for all rules out a deadlock."""
    if not locks:
        return [func.pg_advisory_xact_lock(_WRITERS_LOCK)]
    named = map(func.pg_advisory_xact_lock, sorted(map(_lock_number, locks)))
    return [func.pg_advisory_xact_lock_shared(_WRITERS_LOCK), *named]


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


def _is_damage(error: exc.DBAPIError) -> bool:
    code = getattr(error.orig, "sqlite_errorname", None) or getattr(error.orig, "sqlstate", None)
    return code in ("SQLITE_CORRUPT", "SQLITE_NOTADB", "XX001", "XX002")


def _parse(url: str | URL) -> URL:
    hint = "Write ONNXLAB_DATABASE_URL as postgresql://USER:PASSWORD@HOST/NAME."
    try:
        parsed = make_url(url)
    except (exc.ArgumentError, ValueError):
        raise InputError("invalid_setting", "The database's URL cannot be read.", hint) from None
    if parsed.get_backend_name() in ("postgres", "postgresql"):
        return parsed.set(drivername="postgresql+psycopg")
    if parsed.drivername != "sqlite":
        raise InputError("invalid_setting", f"{parsed.drivername} is not supported.", hint)
    return parsed


class Database:
    """A lab's database. Its methods open transactions, and give errors a code and a hint."""

    def __init__(self, url: str | URL) -> None:
        self.url = _parse(url)
        self.shared = self.url.drivername != "sqlite"
        """Whether other servers may be using it too."""
        self._reader: Engine
        self._bare: Engine
        if self.shared:
            # A connection beyond the pool's size is closed after each use, and logging in is slow.
            pool = {
                "pool_size": 25,
                "max_overflow": 0,
                "pool_use_lifo": True,
                "pool_pre_ping": True,
            }
            self._engine = create_engine(self.url, connect_args=_POSTGRESQL_OPTIONS, **pool)
            self._reader = self._engine.execution_options(isolation_level="REPEATABLE READ")
            self._bare = self._engine.execution_options(isolation_level="AUTOCOMMIT")
        else:
            self._reader = self._bare = self._engine = create_engine(self.url)
            event.listen(self._engine, "connect", _configure_sqlite)
            event.listen(self._engine, "begin", _begin_sqlite)
        self._writer = self._engine.execution_options(writing=True)
        # SQLite before 3.51.3 can corrupt its log if two connections checkpoint at once.
        self._write_lock = threading.Lock()
        self._writers = threading.Semaphore(_WRITERS_AT_ONCE)

    @contextmanager
    def read(self) -> Iterator[Session]:
        """Open a transaction that only reads, and sees one snapshot."""
        with self._worded_errors(), Session(self._reader) as session:
            if self.shared:
                session.execute(select(_limit_idling()))
            yield session

    @contextmanager
    def read_without_snapshot(self) -> Iterator[Session]:
        """Open a session for a frequent read that needs no snapshot, and so fewer round trips."""
        with self._worded_errors(), Session(self._bare) as session:
            yield session

    @contextmanager
    def write(self, *locks: str) -> Iterator[Session]:
        """Open a transaction that commits at the end of the block.

        Without `locks` it runs alone among the writers of all replicas, so what it has read holds
        until it commits. With them, it runs beside the writers that name only other locks, and the
        caller answers for the rows that it shares with those. On SQLite, every writer runs alone.
        """
        session = Session(self._writer, expire_on_commit=False)
        turn = self._writers if locks and self.shared else self._write_lock
        with turn, self._worded_errors(), session:
            if self.shared:
                session.execute(select(_limit_idling(), *_taking(locks)))
            yield session
            session.commit()

    @contextmanager
    def update_one_row(self) -> Iterator[Session]:
        """Open a session for one statement that changes one row, checked only by its WHERE.

        Such a statement does not wait for the writers' turn, except on SQLite.
        """
        with self.read_without_snapshot() if self.shared else self.write() as session:
            yield session

    def erase_remnants(self, table: str) -> None:
        """Rewrite a table's files, whose free space still holds its rows' former values."""
        with self._write_lock, self.read_without_snapshot() as session:
            if self.shared:
                session.connection().exec_driver_sql(f'VACUUM (FULL, ANALYZE) "{table}"')
                return
            driver: Any = session.connection().connection.driver_connection
            try:  # A script runs outside the transaction.
                driver.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")
            except sqlite3.Error as error:
                message = f"SQLite's VACUUM failed: {error}. Run it by hand."
                raise OnnxlabError("database_unavailable", message) from error

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _worded_errors(self) -> Iterator[None]:
        try:
            yield
        except exc.DataError as error:
            message = f"The request holds a value that the database cannot take: {error.orig}"
            raise InputError("invalid_request", message, "Leave out control characters.") from error
        except exc.DBAPIError as error:
            cause = str(error.orig).partition("\n")[0]
            if _is_damage(error):
                message = f"The lab's database is damaged: {cause}"
                hint = "Restore a backup into a new ONNXLAB_HOME or a new database."
                raise OnnxlabError("database_damaged", message, hint) from error
            away = isinstance(error, exc.OperationalError | exc.InterfaceError)
            if not (away or error.connection_invalidated):
                raise
            message = f"The lab's database is unavailable: {cause}"
            hint = "Try again shortly. If it lasts, check ONNXLAB_DATABASE_URL and that server."
            raise UnreachableError("database_unavailable", message, hint) from error


def upsert(session: Session, table: type[DeclarativeBase]) -> postgresql.Insert | sqlite.Insert:
    """Return an INSERT that can be given an ON CONFLICT clause."""
    on_sqlite = session.get_bind().dialect.name == "sqlite"
    return sqlite.insert(table) if on_sqlite else postgresql.insert(table)


def now(session: Session) -> datetime:
    """Return the database's time, by which leases are judged so that replicas agree."""
    if session.get_bind().dialect.name == "sqlite":
        return datetime.now(UTC)
    if "now" not in session.info:
        session.info["now"] = session.scalars(select(func.clock_timestamp())).one().astimezone(UTC)
    at: datetime = session.info["now"]
    return at


def clock(session: Session) -> datetime | ColumnElement[datetime]:
    """Return `now` for use within a statement, where it takes no query of its own."""
    if session.get_bind().dialect.name == "sqlite":
        return now(session)
    return func.timezone("UTC", func.clock_timestamp(), type_=DateTime)  # As the columns hold it.
