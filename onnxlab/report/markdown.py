"""Reports as Markdown."""

import re
from collections.abc import Iterable

from onnxlab.report.outline import Section, Table, outline
from onnxlab.runs import Run

# Includes what GitHub would turn into a mention, a reference, an emoji or a formula.
_ACTIVE = re.compile(r"[\\`*_\[\]<>|&~#!$]|:(?=\S)")


def _escape(text: str) -> str:
    return _ACTIVE.sub(r"\\\g<0>", text).replace("@", "@&#8203;")


def _styled(text: str, bold: bool) -> str:
    return f"**{_escape(text)}**" if bold else _escape(text)


def _table(table: Table) -> str:
    rule = [":--" if column in table.words else "--:" for column in range(len(table.header))]
    rows = [[_styled(cell, row.tone == "best") for cell in row.cells] for row in table.rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (table.header, rule, *rows))


def sections_to_markdown(sections: Iterable[Section]) -> str:
    blocks = []
    for section in sections:
        blocks.append(f"### {_escape(section.title)}")
        for part in section.parts:
            if isinstance(part, Table):
                blocks.append(_table(part))
            elif len(part) == 1:
                blocks.append(_styled(part[0].text, part[0].tone == "best"))
            else:
                blocks.append("\n".join(f"- {_escape(line.text)}" for line in part))
    return "\n\n".join(blocks) + "\n"


def to_markdown(run: Run) -> str:
    return f"{sections_to_markdown(outline(run))}\nRun `{run.id}`\n"
