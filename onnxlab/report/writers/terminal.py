"""Reports as text, in colour on a terminal."""

import io
import textwrap
from collections.abc import Iterable
from typing import IO, Any

from rich import box, table
from rich.console import Console
from rich.text import Text

from onnxlab.report.runs.kinds import outline
from onnxlab.report.sections import Code, Section
from onnxlab.report.table import Table, Tone
from onnxlab.schema.runs import Run

_STYLES: dict[Tone, str] = {
    "plain": "",
    "best": "bold green",
    "warning": "yellow",
    "error": "red",
    "quiet": "dim",
}


def _table(content: Table) -> table.Table:
    drawn = table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name, numeric in zip(content.header, content.numeric, strict=True):
        drawn.add_column(Text(name), justify="right" if numeric else "left", no_wrap=True)
    for row in content.rows:
        drawn.add_row(*(Text(cell.text, _STYLES[cell.tone]) for cell in row))
    return drawn


def write_sections(sections: Iterable[Section], file: IO[str] | None = None) -> None:
    """Write sections to standard output, or to a file.

    A file gets no colours, whatever the environment asks for.
    """
    # Wide enough that no figure is ever cut short: a narrow terminal wraps the line instead.
    plain: dict[str, Any] = {"color_system": None, "force_jupyter": False} if file else {}
    console = Console(file=file, highlight=False, width=1000, **plain)
    for section in sections:
        console.print(Text(section.title, "dim" if section.folded else "bold"))
        for part in section.parts:
            console.print()
            if isinstance(part, Table):
                console.print(_table(part))
                continue
            if isinstance(part, Code):
                console.print(Text(textwrap.indent(part.text.rstrip(), "    ")), soft_wrap=True)
                continue
            for line in part:
                console.print(Text(line.text, _STYLES[line.tone]), soft_wrap=True)
        console.print()


def write_run(run: Run, file: IO[str] | None = None) -> None:
    write_sections(outline(run), file)
    print(f"Run {run.id}", file=file)


def to_text(run: Run) -> str:
    write_run(run, text := io.StringIO())
    return text.getvalue()
