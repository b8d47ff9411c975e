"""Rows and tables as CSV that a spreadsheet can open safely."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence

from onnxlab.report.table import Cell, Table, Value
from onnxlab.schema.wording import printable

_EXCEL_MARK = "\N{BYTE ORDER MARK}"
"""Without this mark, Excel reads UTF-8 as the local code page."""

_Column = tuple[str, list[Value]]


def _defused(value: object) -> object:
    """Put a quote before text that a spreadsheet would run as a formula."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def rows_to_csv(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_defused, row) for row in rows)
    return text.getvalue()


def _with_unit(name: str, cells: Sequence[Cell]) -> str:
    unit = next((cell.unit for cell in cells if cell.unit), "")
    return name if f" {unit} " in f" {name} " else f"{name} {unit}".strip()


def _split(name: str, cells: Sequence[Cell], before: str) -> Iterator[_Column]:
    """Yield the CSV columns that one column of a table becomes.

    `before` names the column on its left, after which a column of intervals is called. Words that
    stand among numbers, such as `failed`, move to a column of notes.
    """
    contents = [cell.content for cell in cells]
    has_numbers = any(isinstance(each, int | float) for each in contents)
    words = [each if has_numbers and isinstance(each, str) else None for each in contents]
    values = [None if word else each for each, word in zip(contents, words, strict=True)]
    bounds = [cell.bounds or (None, None) for cell in cells]
    has_bounds = any(low is not None for low, _ in bounds)
    title = _with_unit(name, cells)
    if has_bounds and all(value is None for value in values):
        title = before
    elif name:
        yield title, values
    if has_bounds:
        yield f"{title} low", [low for low, _ in bounds]
        yield f"{title} high", [high for _, high in bounds]
    for key in dict.fromkeys(key for cell in cells for key in cell.extra_columns if key != "note"):
        yield f"{name} {key}", [cell.extra_columns.get(key) for cell in cells]
    notes: list[Value] = [
        " · ".join(str(each) for each in (word, cell.extra_columns.get("note"), cell.note) if each)
        for cell, word in zip(cells, words, strict=True)
    ]
    if any(notes):
        yield f"{name} note".strip(), notes


def table_to_csv(table: Table) -> str:
    """Write the values behind a table: one to a field, unrounded, with units in the header.

    A column without a name holds only buttons, and is left out.
    """
    columns: list[_Column] = []
    names, before = table.column_names, ""
    for place, name in enumerate(names):
        cells = [row[place] for row in table.rows]
        repeated = name and names.count(name) > 1
        own = [*_split(f"{before} {name}".strip() if repeated else name, cells, before)]
        columns += own
        before = own[0][0] if own else before
    lines = zip(*(values for _, values in columns), strict=True)
    return _EXCEL_MARK + rows_to_csv([[name for name, _ in columns], *lines])
