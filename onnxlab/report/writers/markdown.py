"""Reports as Markdown."""

import html
import re
from collections.abc import Iterable, Iterator
from itertools import cycle

from onnxlab.report.runs.kinds import outline
from onnxlab.report.sections import Code, Section
from onnxlab.report.table import Table
from onnxlab.schema.runs import Run

MAX_BYTES = 60_000
"""GitHub refuses a comment of over 65,536 characters."""

# Includes what GitHub would turn into a mention, a reference, an emoji or a formula.
_ACTIVE = re.compile(r"[\\`*_\[\]<>|&~#!$]|:(?=\S)")


def _escape(text: str) -> str:
    return _ACTIVE.sub(r"\\\g<0>", text).replace("@", "@&#8203;")


def _styled(text: str, bold: bool) -> str:
    return f"**{_escape(text)}**" if bold else _escape(text)


def _table(table: Table) -> str:
    rule = ["--:" if numeric else ":--" for numeric in table.numeric]
    rows = [[_styled(cell.text, cell.tone == "best") for cell in row] for row in table.rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in (map(_escape, table.header), rule, *rows))


def _blocks(section: Section) -> Iterator[str]:
    if section.folded:
        yield f"<details><summary>{html.escape(section.title)}</summary>"
    else:
        yield f"### {_escape(section.title)}"
    bullets = cycle("-+")  # Lists that follow each other with the same bullet would merge.
    for part in section.parts:
        if isinstance(part, Table):
            yield _table(part)
        elif isinstance(part, Code):  # No line of it starts with a user's text.
            yield f"```{part.language}\n{part.text.rstrip()}\n```"
        elif len(part) == 1:
            yield _styled(part[0].text, part[0].tone == "best")
        else:
            bullet = next(bullets)
            yield "\n".join(f"{bullet} {_escape(line.text)}" for line in part)
    if section.folded:
        yield "</details>"


def sections_to_markdown(sections: Iterable[Section]) -> str:
    return "\n\n".join(block for section in sections for block in _blocks(section)) + "\n"


def marker(name: str) -> str:
    """Return the hidden first line of a check's report, by which its comment is found again."""
    return f"<!-- onnxlab check: {name} -->\n"


def _shortened(sections: list[Section]) -> str:
    """Fit a report into a comment, by dropping its details and then whole lines from the end."""
    text = sections_to_markdown(section for section in sections if not section.folded).encode()
    kept = text[: text.rfind(b"\n", 0, MAX_BYTES)].decode().rstrip()
    return f"{kept}\n\nThis report was shortened to fit. `onnxlab show` prints all of it.\n"


def to_markdown(run: Run) -> str:
    sections = list(outline(run))
    if len((text := sections_to_markdown(sections)).encode()) > MAX_BYTES:
        text = _shortened(sections)
    return f"{marker(run.version.name) if run.version else ''}{text}\nRun `{run.id}`\n"
