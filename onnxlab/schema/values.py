"""Text that keeps the values behind it, so that a table sorts and exports what it shows."""

from collections.abc import Mapping
from typing import Self

Value = float | str | None
Bounds = tuple[float | None, float | None]


class Valued(str):
    """It is printed as any text is. Joining it to other text gives plain text."""

    value: Value
    unit: str
    """Of `value` and `bounds`. CSV adds it to a header that does not name it."""
    bounds: Bounds | None
    """An interval. Text that is only an interval has no `value`."""
    more: Mapping[str, Value]
    """Whatever else the text says, by the name that CSV adds to the column's."""

    def __new__(
        cls,
        text: str,
        value: Value = None,
        unit: str = "",
        bounds: Bounds | None = None,
        more: Mapping[str, Value] | None = None,
    ) -> Self:
        made = super().__new__(cls, text)
        made.value, made.unit, made.bounds, made.more = value, unit, bounds, more or {}
        return made
