"""What a report is made of: plain text, which the terminal, Markdown and pages only lay out."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field

from onnxlab.report.table import Row, Table, Tone
from onnxlab.schema.wording import ABSENT, printable


@dataclass(frozen=True)
class Line:
    text: str
    tone: Tone = "plain"
    verbatim: bool = False
    """It quotes a person, so a page rewords none of it."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "text", printable(self.text.strip()))


@dataclass(frozen=True)
class Code:
    """To be copied as it stands. Whoever makes it has escaped users' text in it."""

    text: str
    language: str = ""


Part = list[Line] | Table | Code


@dataclass(frozen=True)
class Section:
    title: str
    parts: Sequence[list[Line] | Table | Code] = field(default_factory=list)
    folded: bool = False
    """Details of the section before it, which a layout may hide until they are asked for."""


def line(text: str, tone: Tone = "plain") -> Line:
    return Line(printable(text.strip()), tone)


def filled(table: Table, only: Container[str] | None = None) -> Table:
    """Without the columns that hold nothing. `only` names those that may go; by default, all."""
    kept = [
        n
        for n, name in enumerate(table.header)
        if name not in (only or table.header) or any(r.cells[n] != ABSENT for r in table.rows)
    ]
    return Table(
        [table.header[n] for n in kept],
        [Row([row.cells[n] for n in kept], row.tone) for row in table.rows],
        frozenset(new for new, old in enumerate(kept) if old in table.words),
    )
