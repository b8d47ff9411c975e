"""Conditions for a part of a text that an index can answer, on both databases."""

from typing import Any

from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import InstrumentedAttribute, Session

_MAX_VALUES = 2000
"""With more different values than this, the rows are read after all."""


def containing(
    session: Session, column: InstrumentedAttribute[str], text: str, among: ColumnElement[bool]
) -> list[ColumnElement[bool]]:
    """Return the condition that `column` contains `text` in any case, or none if no row does.

    This steps from each value to the next, so it needs an index on what `among` fixes and `column`.
    """
    least = select(func.min(column).label("value")).where(among)
    steps = least.cte(recursive=True)
    following = least.where(column > steps.c.value).scalar_subquery()
    steps = steps.union_all(select(following).where(steps.c.value.is_not(None)).select_from(steps))
    query = select(steps.c.value, steps.c.value.icontains(text, autoescape=True))
    values = session.execute(query.limit(_MAX_VALUES)).all()
    if len(values) == _MAX_VALUES:
        return [column.icontains(text, autoescape=True)]
    matching = [value for value, matches in values if matches]
    return [column.in_(matching)] if matching else []


def starts_with_hash(column: InstrumentedAttribute[Any], start: str) -> ColumnElement[bool]:
    """Match the start of a hash by a range, since LIKE would not use the column's index."""
    return column.between(start, start + "g")
