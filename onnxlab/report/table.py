"""The one model of a table, which the terminal, Markdown, pages and CSV all render."""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from onnxlab.schema.wording import ABSENT, printable

Tone = Literal["plain", "best", "warning", "error", "quiet"]
Value = float | str | None
Bounds = tuple[float | None, float | None]


@dataclass(frozen=True)
class Cell:
    """One field of a table: the text that is shown, and the values behind that text.

    A format uses the attributes that it can show. The terminal has only the text and the tone.
    """

    text: str
    """Plain text. Unprintable characters are escaped here, and markup is escaped by writers."""
    value: Value = None
    """What the cell is sorted and exported by, if that is not its text."""
    url: str = ""
    """Where a page links the text to."""
    note: str = ""
    """Small print, which a page puts under the text."""
    tone: Tone = "plain"
    numeric: bool = False
    """Whether this is the place of a number, even of an absent one. Such columns align right."""
    unit: str = ""
    """The unit of `value`. CSV adds it to a header that does not name it."""
    bounds: Bounds | None = None
    """An interval, which has two columns in CSV. A cell that is only an interval has no `value`."""
    bounds_below: bool = False
    """Whether a page adds the interval to the small print."""
    extra_columns: Mapping[str, Value] = field(default_factory=dict)
    """Further columns for CSV, by the words that are added to this column's name."""
    bar: float | None = None
    """A share from 0 to 1, which a page draws as a bar beside the text."""
    whisker: tuple[float, float, float] | None = None
    """A low end, an estimate and a high end, to be drawn on a scale where 0.5 is no change."""
    heat: int | None = None
    """The shade in a heat map, from 0 for the best to 4."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "text", printable(self.text))

    @property
    def content(self) -> Value:
        """The value, or else the text. None if the cell is empty or holds only an interval."""
        if self.value is not None or self.bounds:
            return self.value
        return None if self.text in ("", ABSENT) else self.text


Row = Sequence[Cell | str]
"""A row as a table takes it. A string stands for a cell that has nothing but text."""


def toned(row: Iterable[Cell | str], tone: Tone) -> list[Cell]:
    """Return a row whose cells all have the same tone."""
    return [replace(_as_cell(each), tone=tone) for each in row]


def _as_cell(item: Cell | str) -> Cell:
    return Cell(item) if isinstance(item, str) else item


class Table:
    """Rows of cells under a header."""

    def __init__(
        self,
        header: Iterable[str],
        rows: Iterable[Row],
        *,
        corner: str = "configuration",
        empty: str = "",
        most_rows: int = 500,
    ) -> None:
        self.header = [*map(printable, header)]
        self.rows = [[*map(_as_cell, row)] for row in rows]
        self.corner = corner
        """What pages and their CSV call the first column, if the header leaves that blank."""
        self.empty = empty
        """What a page says in place of a table with no rows."""
        self.most_rows = most_rows
        """How many rows a page shows until all are asked for."""

    @property
    def column_names(self) -> list[str]:
        return [self.header[0] or self.corner, *self.header[1:]]

    @property
    def numeric(self) -> list[bool]:
        """For each column, whether it holds numbers."""
        return [any(row[n].numeric for row in self.rows) for n in range(len(self.header))]

    def as_text(self) -> list[list[str]]:
        """Return the header and then each row, as the text that is shown."""
        return [self.header, *([cell.text for cell in row] for row in self.rows)]

    def without_empty_columns(self, among: Container[str] | None = None) -> "Table":
        """Leave out the columns in which every value is absent. `among` names those that may go."""
        kept = [
            n
            for n, name in enumerate(self.header)
            if name not in (among or self.header) or any(row[n].text != ABSENT for row in self.rows)
        ]
        rows = ([row[n] for n in kept] for row in self.rows)
        return self._holding([self.header[n] for n in kept], rows)

    def sorted_by(self, column: int, *, descending: bool) -> "Table":
        """Sort the rows. In both directions numbers come first, then words, then empty cells."""
        numbers, words, empty = [], [], []
        for row in self.rows:
            cell = row[column]
            key = cell.bounds[0] if cell.value is None and cell.bounds else cell.content
            if key is None:
                empty.append(row)
            elif isinstance(key, str):
                words.append((key.lower(), row))
            else:
                numbers.append((key, row))
        numbers.sort(key=lambda each: each[0], reverse=descending)
        words.sort(key=lambda each: each[0], reverse=descending)
        rows = [*(row for _, row in numbers), *(row for _, row in words), *empty]
        return self._holding(self.header, rows)

    def _holding(self, header: list[str], rows: Iterable[Row]) -> "Table":
        return Table(header, rows, corner=self.corner, empty=self.empty, most_rows=self.most_rows)
