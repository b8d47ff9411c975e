"""A table as CSV: numbers as numbers with their units in the header, and one value to a field."""

from collections.abc import Iterator, Sequence

from onnxlab.report.csv_text import rows_to_csv
from onnxlab.schema.values import Value
from onnxlab_dashboards.sheets import typed
from onnxlab_dashboards.view import Cell, Sheet

_MARK = "\N{BYTE ORDER MARK}"
"""Without it, Excel takes UTF-8 for the local code page."""

_Column = tuple[str, list[Value]]


def _with_unit(name: str, cells: Sequence[Cell]) -> str:
    unit = next((cell.unit for cell in cells if cell.unit), "")
    return name if f" {unit} " in f" {name} " else f"{name} {unit}".strip()


def _split(name: str, cells: Sequence[Cell], before: str) -> Iterator[_Column]:
    """The columns that one column of a table becomes. `before` is the name of the one on its left.

    Words that stand among numbers, such as `failed`, go to the column of notes."""
    numeric = any(isinstance(cell.value, int | float) for cell in cells)
    bounds = [cell.bounds or (None, None) for cell in cells]
    bounded = any(low is not None for low, _ in bounds)
    moved = [cell.value if numeric and isinstance(cell.value, str) else None for cell in cells]
    values = [None if word else cell.value for cell, word in zip(cells, moved, strict=True)]
    title = _with_unit(name, cells)
    if bounded and all(value is None for value in values):
        title = before
    elif name:
        yield title, values
    if bounded:
        yield f"{title} low", [low for low, _ in bounds]
        yield f"{title} high", [high for _, high in bounds]
    for key in dict.fromkeys(key for cell in cells for key in cell.more if key != "note"):
        yield f"{name} {key}", [cell.more.get(key) for cell in cells]
    notes: list[Value] = [
        " · ".join(str(each) for each in (word, cell.more.get("note"), cell.note) if each)
        for cell, word in zip(cells, moved, strict=True)
    ]
    if any(notes):
        yield f"{name} note".strip(), notes


def to_csv(sheet: Sheet, rows: Sequence[Sequence[Cell]]) -> str:
    """`rows` are the sheet's, in the order shown. A column without a name holds only buttons."""
    columns: list[_Column] = []
    before = ""
    for place, name in enumerate(sheet.header):
        cells = [typed(row[place], in_figures=place in sheet.figures) for row in rows]
        repeated = name and sheet.header.count(name) > 1
        own = [*_split(f"{before} {name}".strip() if repeated else name, cells, before)]
        columns += own
        before = own[0][0] if own else before
    lines = zip(*(values for _, values in columns), strict=True)
    return _MARK + rows_to_csv([[name for name, _ in columns], *lines])
