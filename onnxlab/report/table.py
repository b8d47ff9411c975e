"""A table of a report."""

from dataclasses import dataclass
from typing import Literal

Tone = Literal["plain", "best", "warning", "error", "quiet"]


@dataclass(frozen=True)
class Row:
    cells: list[str]
    tone: Tone = "plain"


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[Row]
    words: frozenset[int] = frozenset({0})
    """The columns that hold words; the others hold figures, and align to the right."""

    def as_text(self) -> list[list[str]]:
        """Return the header and then each row, as the text that is shown."""
        return [self.header, *(row.cells for row in self.rows)]
