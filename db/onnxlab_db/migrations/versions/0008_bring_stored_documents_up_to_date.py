"""Bring stored documents up to date, so that no reader needs to know their age"""

from collections.abc import Callable
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

_BATCH = 500


def _table(name: str, *columns: str) -> sa.TableClause:
    return sa.table(name, sa.column("document", sa.JSON), *map(sa.column, columns))


def _lacks(table: sa.TableClause, text: str) -> sa.ColumnElement[bool]:
    """Both databases keep the text that `json.dumps` wrote. Searching it is faster than parsing it,
    and PostgreSQL's JSON operators refuse a document that holds an escaped NUL."""
    return ~sa.cast(table.c.document, sa.Text).contains(text, autoescape=True)


def _rewrite(
    table: sa.TableClause,
    key_names: list[str],
    is_old: sa.ColumnElement[bool],
    change: Callable[[dict[str, Any]], dict[str, Any]],
) -> None:
    """Change the old documents in batches, in one pass over the table's primary key.

    The query reads every key and filters nothing, or a planner might scan the table each time.
    """
    connection, key = op.get_bind(), [table.c[name] for name in key_names]
    query = sa.select(*key, sa.case((is_old, table.c.document))).order_by(*key).limit(_BATCH)
    names = [f"old_{name}" for name in key_names]
    same_row = (column == sa.bindparam(name) for column, name in zip(key, names, strict=True))
    update = table.update().where(*same_row)
    rows = connection.execute(query).all()
    while rows:
        old = ((dict(zip(names, row, strict=False)), row[-1]) for row in rows if row[-1])
        if changed := [same | {"document": change(document)} for same, document in old]:
            connection.execute(update, changed)
        rows = connection.execute(query.where(sa.tuple_(*key) > rows[-1][:-1])).all()


def upgrade() -> None:
    # Results from before there were variants do not say that they are of none.
    results = _table("results", "id")
    _rewrite(results, ["id"], _lacks(results, '"variant":'), lambda old: {"variant": None} | old)

    # 0006 cleared the column of batches that were guessed from shapes. The shapes stay.
    key = ["model_id", "pool", "inputs", "copies", "setting"]
    latest = _table("standings", *key, "batch")
    guessed = latest.c.batch.is_(None) & _lacks(latest, '"batch": null')
    _rewrite(latest, key, guessed, lambda old: old | {"batch": None})
