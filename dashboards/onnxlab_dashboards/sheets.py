"""Tables: from a report's outline, with the values of their cells, and in another order."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from onnxlab.report.outline import Line, Section
from onnxlab.report.table import Table
from onnxlab.schema.values import Valued
from onnxlab.schema.wording import ABSENT, figure
from onnxlab_dashboards.view import Cell, Page, Panel, Part, Sheet

_NUMBER = re.compile(r"([+-]?\d[\d,]*(\.\d+)?(e[+-]?\d+)?)(%?)")


def _sheet(table: Table) -> Sheet:
    rows = [[Cell(text, tone=row.tone) for text in row.cells] for row in table.rows]
    header = [table.header[0] or "configuration", *table.header[1:]] if table.header else []
    return Sheet(header, rows, frozenset(range(len(header))) - table.words)


def parts_of(section: Section) -> list[Part]:
    return [_sheet(part) if isinstance(part, Table) else part for part in section.parts]


def panel_of(key: str, section: Section, *, half: bool = False) -> Panel:
    return Panel(key, section.title, parts_of(section), half)


def said(text: str, *more: str) -> list[Line]:
    """An explanation."""
    return [Line(each, "quiet") for each in (text, *more)]


def named_sheets(page: Page) -> Iterator[tuple[str, Sheet]]:
    for panel in page.panels:
        sheets = (part for part in panel.parts if isinstance(part, Sheet))
        for number, sheet in enumerate(sheets, 1):
            yield panel.id if number == 1 else f"{panel.id}-{number}", sheet


def small_print(cell: Cell) -> str:
    """What stands under a cell's text: its interval and its note."""
    if not cell.bounds:
        return cell.note
    low, high = cell.bounds
    interval = "no interval" if low is None else f"{figure(low)} to {figure(high)}"
    return " · ".join(filter(None, [interval, cell.note]))


def typed(cell: Cell, *, in_figures: bool) -> Cell:
    """The cell with all that its text stands for. The value of an empty one is None."""
    text = cell.text
    if isinstance(text, Valued):
        value = text.value if cell.value is None else cell.value
        unit, bounds = cell.unit or text.unit, cell.bounds or text.bounds
        return replace(cell, value=value, unit=unit, bounds=bounds, more={**text.more, **cell.more})
    number = _NUMBER.fullmatch(text) if in_figures else None
    unit = cell.unit or (number[4] if number else "")
    if cell.value is not None:
        return replace(cell, unit=unit)
    if number:
        kind = float if number[2] or number[3] else int
        return replace(cell, value=kind(number[1].replace(",", "")), unit=unit)
    return replace(cell, value=None if text in ("", ABSENT) else text)


def sorted_rows(sheet: Sheet, column: int, *, falling: bool) -> list[Sequence[Cell]]:
    """Either way, numbers come first, then words, then empty cells."""
    numbers, words, empty = [], [], []
    for row in sheet.rows:
        cell = typed(row[column], in_figures=column in sheet.figures)
        value = cell.bounds[0] if cell.value is None and cell.bounds else cell.value
        if value is None:
            empty.append(row)
        elif isinstance(value, str):
            words.append((value.lower(), row))
        else:
            numbers.append((value, row))
    numbers.sort(key=lambda each: each[0], reverse=falling)
    words.sort(key=lambda each: each[0], reverse=falling)
    return [*(row for _, row in numbers), *(row for _, row in words), *empty]
