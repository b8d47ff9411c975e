"""Multiplies a history within PostgreSQL. Each copy has new ids, and is older than the one before.

A copy has every row and index entry. Its runs, models, versions, points and alerts are whole, but
the documents of its attempts and results are empty: ten million whole ones would take 60 GB. A page
reads those only by their keys.
"""

from datetime import timedelta

FIRST_WHOLE_ID = 10**9
_IDS_PER_COPY = 10**5


def _hashed(*columns: str) -> dict[str, str]:
    return {c: f"lpad(to_hex(hashtextextended({c}, %(copy)s)), 16, '0')" for c in columns}


def _lower(*columns: str) -> dict[str, str]:
    return {column: f"{column} - %(copy)s::int * {_IDS_PER_COPY}" for column in columns}


def _earlier(*columns: str) -> dict[str, str]:
    return {column: f"{column} - %(ago)s" for column in columns}


_EMPTY = {"document": "'{}'"}
_COMMIT = "left(encode(sha256((commit || %(copy)s::text)::bytea), 'hex'), 40)"
TABLES = {
    "models": _lower("id")
    | _earlier("created_at", "measured_at")
    | {"digest": "'sha256:' || encode(sha256((digest || %(copy)s::text)::bytea), 'hex')"},
    "runs": _hashed("id") | _lower("model_id") | _earlier("created_at", "ended_at"),
    "versions": _lower("id", "position", "previous_id")
    | _hashed("run_id")
    | _earlier("baseline_since")
    | {"commit": _COMMIT, "built_commit": _COMMIT, "is_baseline": "false"},
    "rivals": _hashed("run_id") | _lower("model_id", "version_id"),
    "jobs": _hashed("id", "run_id"),
    "attempts": _hashed("id", "job_id")
    | _earlier("started_at", "ended_at")
    | dict.fromkeys(("environment", "inputs", "differences"), "NULL"),
    "results": _hashed("id", "attempt_id") | _EMPTY | {"samples": "NULL"},
    "comparisons": _hashed("attempt_id") | _EMPTY,
    "standings": _lower("model_id") | _earlier("at") | _EMPTY,
    "points": _lower("id", "version_id") | _hashed("run_id", "result_id") | _earlier("at"),
    "alerts": _hashed("id")
    | _lower("version_id")
    | _earlier("opened_at")
    | {"state": "'resolved'"},
}
"""The SQL for each column in which a copy differs."""


def multiply(connection, table: str, copies: int, span: timedelta) -> None:
    """Add copies of a table's rows, which cover `span`. Its indexes are built once, at the end."""
    connection.execute("SET session_replication_role = replica")  # No checks of foreign keys.
    connection.execute("SET maintenance_work_mem = '1GB'; SET temp_buffers = '1GB'")
    connection.execute(f"CREATE TEMPORARY TABLE newest AS SELECT * FROM {table}")
    names = [each.name for each in connection.execute("SELECT * FROM newest LIMIT 0").description]
    columns = ", ".join(TABLES[table].get(name, f'"{name}"') for name in names)
    connection.execute(
        f"UPDATE pg_index SET indisready = false WHERE indrelid = '{table}'::regclass"
    )
    for copy in range(copies, 0, -1):
        values = {"copy": copy, "ago": copy * span}
        connection.execute(f"INSERT INTO {table} SELECT {columns} FROM newest", values)
    connection.execute(f"REINDEX TABLE {table}")
    connection.execute("DROP TABLE newest")
