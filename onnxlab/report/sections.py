"""What a report is made of: sections of lines, tables and code, which writers only lay out."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from onnxlab.errors import OnnxlabError
from onnxlab.report.table import Row, Table, Tone
from onnxlab.schema.document import Notice
from onnxlab.schema.wording import ABSENT, printable


@dataclass(frozen=True)
class Line:
    """A sentence or two of plain text. Unprintable characters are escaped."""

    text: str
    tone: Tone = "plain"
    verbatim: bool = False
    """Whether the line quotes a person, so that a page must not reword it."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "text", printable(self.text.strip()))


@dataclass(frozen=True)
class Code:
    """Text to be copied as it stands. Its maker must have escaped any user's text in it."""

    text: str
    language: str = ""


Part = list[Line] | Table | Code


@dataclass(frozen=True)
class Section:
    """A title with the parts under it. Empty lists of lines are left out."""

    title: str
    parts: Sequence[Part] = ()
    folded: bool = False
    """Whether it holds details of the section before it, which a writer may hide at first."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "title", printable(self.title))
        object.__setattr__(self, "parts", [part for part in self.parts if part])


def small_print(*texts: str) -> list[Line]:
    """Return explanations, as lines that are shown less prominently."""
    return [Line(text, "quiet") for text in texts]


def notice_line(notice: Notice | OnnxlabError, tone: Tone = "error", about: str = "") -> Line:
    """Return a notice's message and hint, after the name of what it is `about` if that is given."""
    return Line(f"{about and f'{about}: '}{notice.message} {notice.hint}", tone)


def listing_table(header: Iterable[str], rows: Iterable[Row], empty: str = "") -> Table:
    """Return a table in which empty text is shown as a dash."""
    return Table(header, ([cell or ABSENT for cell in row] for row in rows), empty=empty)


def listing_section(title: str, table: Table, next_cursor: object = None) -> Section:
    """Return one page of a list, and say how to get the next page or why there are no rows."""
    notes = small_print(f"For older ones: --before {next_cursor}") if next_cursor else []
    notes += [Line(table.empty)] if table.empty and not table.rows else []
    return Section(title, [table, notes])
