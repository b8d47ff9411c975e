"""Builds a pandas frame from a list of columns, so that its types do not depend on its rows."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from onnxlab.errors import InputError

if TYPE_CHECKING:
    import pandas

ColumnType = Literal["text", "number", "count", "flag", "time"]


class Column(NamedTuple):
    name: str
    type: ColumnType
    read: Callable[[Any], object]
    """Gives a row's value, or None if it has none."""


def at(path: str) -> Callable[[Any], Any]:
    """Return a function that follows attributes, as in `outputs.verdict`, and stops at None."""

    def read(found: Any) -> Any:
        for name in path.split("."):
            found = None if found is None else getattr(found, name)
        return found

    return read


def fields(kind: ColumnType, names: str, of: str = "") -> list[Column]:
    """Return a column for each of these attributes of a row, or of its attribute `of`."""
    return [Column(name, kind, at(f"{of}.{name}" if of else name)) for name in names.split()]


def within(path: str, columns: Iterable[Column]) -> list[Column]:
    """Return the same columns, for rows that have the former ones' rows as an attribute."""
    inner = at(path)
    return [
        each._replace(read=lambda row, read=each.read: read(inner(row)))  # type: ignore[misc]
        for each in columns
    ]


def frame_of(rows: Iterable[Any], columns: Sequence[Column]) -> "pandas.DataFrame":
    try:
        import pandas
    except ModuleNotFoundError as error:
        hint = "Run: pip install 'pandas>=2.3'"
        raise InputError("not_installed", f"A frame needs pandas. {hint}", hint) from error
    dtypes: dict[ColumnType, Any] = {
        # With pandas.NA for a missing text, `frame.side != "base"` would drop a benchmark's rows.
        "text": pandas.StringDtype(na_value=float("nan")),
        "number": "float64",
        "count": "Int64",
        "flag": "bool",
        "time": "datetime64[us, UTC]",
    }
    rows = [*rows]
    return pandas.DataFrame(
        {
            name: pandas.Series([read(row) for row in rows], dtype=dtypes[kind])
            for name, kind, read in columns
        }
    )
