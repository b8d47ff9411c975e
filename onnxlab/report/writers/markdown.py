"""Reports as Markdown."""

import html
import re
from collections.abc import Iterable, Iterator
from itertools import cycle
from urllib.parse import quote

from onnxlab.report.runs.kinds import outline
from onnxlab.report.sections import Code, Section
from onnxlab.report.table import Cell, Table
from onnxlab.schema.runs import Run

MAX_BYTES = 60_000
"""GitHub refuses a comment of over 65,536 characters."""

# Includes what GitHub would turn into a mention, a reference, an emoji or a formula.
_ACTIVE = re.compile(r"[\\`*_\[\]<>|&~#!$]|:(?=\S)")


def _escape(text: str) -> str:
    return _ACTIVE.sub(r"\\\g<0>", text).replace("@", "@&#8203;")


def _styled(text: str, bold: bool) -> str:
    return f"**{_escape(text)}**" if bold else _escape(text)


def link(text: str, url: str) -> str:
    return f"[{_escape(text)}]({quote(url, safe=':/%[]')})"


def _cell(cell: Cell, lab_url: str | None) -> str:
    if lab_url and cell.url.startswith("/"):
        return link(cell.text, lab_url + cell.url)
    return _styled(cell.text, cell.tone == "best")


def _table(table: Table, lab_url: str | None) -> str:
    rule = ["--:" if numeric else ":--" for numeric in table.numeric]
    rows = [[_cell(cell, lab_url) for cell in row] for row in table.rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in (map(_escape, table.header), rule, *rows))


def _blocks(section: Section, lab_url: str | None) -> Iterator[str]:
    if section.folded:
        yield f"<details><summary>{html.escape(section.title)}</summary>"
    else:
        yield f"### {_escape(section.title)}"
    bullets = cycle("-+")  # Lists that follow each other with the same bullet would merge.
    for part in section.parts:
        if isinstance(part, Table):
            yield _table(part, lab_url)
        elif isinstance(part, Code):  # No line of it starts with a user's text.
            yield f"```{part.language}\n{part.text.rstrip()}\n```"
        elif len(part) == 1:
            yield _styled(part[0].text, part[0].tone == "best")
        else:
            bullet = next(bullets)
            yield "\n".join(f"{bullet} {_escape(line.text)}" for line in part)
    if section.folded:
        yield "</details>"


def sections_to_markdown(sections: Iterable[Section], lab_url: str | None = None) -> str:
    """Write sections. With the address of a lab, the cells that refer to its pages are links."""
    return "\n\n".join(block for each in sections for block in _blocks(each, lab_url)) + "\n"


def marker(name: str) -> str:
    """Return the hidden first line of a check's report, by which its comment is found again."""
    return f"<!-- onnxlab check: {name} -->\n"


def fitted(sections: list[Section], lab_url: str | None = None) -> str:
    """Fit a report into a comment, by dropping its details and then whole lines from the end."""
    if len((whole := sections_to_markdown(sections, lab_url)).encode()) <= MAX_BYTES:
        return whole
    text = sections_to_markdown((each for each in sections if not each.folded), lab_url).encode()
    kept = text[: text.rfind(b"\n", 0, MAX_BYTES)].decode().rstrip()
    return f"{kept}\n\nThis report was shortened to fit. `onnxlab show` prints all of it.\n"


def to_markdown(run: Run) -> str:
    text = fitted([*outline(run)])
    return f"{marker(run.version.name) if run.version else ''}{text}\nRun `{run.id}`\n"
