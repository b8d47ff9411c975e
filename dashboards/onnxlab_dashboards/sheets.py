"""Tables: from a report's outline, in another order, and as CSV."""

import re
from collections.abc import Iterable, Iterator, Sequence

from onnxlab.report.outline import Line, Section, Table
from onnxlab.report.spreadsheet import rows_to_csv
from onnxlab.report.wording import ABSENT
from onnxlab_dashboards.view import Cell, Page, Panel, Part, Sheet

_NUMBER = re.compile(r"([+-]?\d[\d,]*\.?\d*(?:e[+-]?\d+)?)( [kMGT]| [KMG]iB)?")
_SCALES = {" k": 1e3, " M": 1e6, " G": 1e9, " T": 1e12, " KiB": 2**10, " MiB": 2**20, " GiB": 2**30}


def _leading_number(text: str) -> float | None:
    found = _NUMBER.match(text)
    return float(found[1].replace(",", "")) * _SCALES.get(found[2], 1) if found else None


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


def _rank(cell: Cell, *, figure: bool) -> float | str | None:
    if cell.value is not None:
        return cell.value
    return _leading_number(cell.text) if figure else cell.text.lower()


def sorted_rows(sheet: Sheet, column: int, *, falling: bool) -> list[Sequence[Cell]]:
    """Rows that lack the figure come last either way."""
    ranked = [(_rank(row[column], figure=column in sheet.figures), row) for row in sheet.rows]
    known = [(rank, row) for rank, row in ranked if rank not in (None, "", ABSENT)]
    known.sort(key=lambda each: (isinstance(each[0], str), each[0]), reverse=falling)
    return [row for _, row in known] + [row for rank, row in ranked if rank in (None, "", ABSENT)]


def _exported(cell: Cell, *, figure: bool) -> object:
    if cell.value is not None:
        return cell.value
    if cell.text == ABSENT:
        return None
    plain = cell.text.removesuffix("%")
    return _leading_number(plain) if figure and _NUMBER.fullmatch(plain) else cell.text


def _lines(sheet: Sheet) -> Iterator[Iterable[object]]:
    """Notes get a column beside their own, and buttons none."""
    header, columns = [], []
    for place, name in enumerate(sheet.header):
        cells, figure = [row[place] for row in sheet.rows], place in sheet.figures
        if name:
            percent = figure and any(cell.text.endswith("%") for cell in cells)
            header.append(f"{name} %" if percent else name)
            columns.append([_exported(cell, figure=figure) for cell in cells])
        if any(cell.note for cell in cells):
            header.append(f"{name} note")
            columns.append([cell.note for cell in cells])
    yield header
    yield from zip(*columns, strict=True)


def to_csv(sheet: Sheet) -> str:
    return rows_to_csv(sheet.export() if sheet.export else _lines(sheet))
