"""Reports for a notebook: as HTML that takes on the notebook's look, and as bare text."""

from collections.abc import Iterable
from html import escape

from onnxlab.report.sections import Code, Part, Section
from onnxlab.report.table import Cell, Table, Tone

# Readable on light and dark backgrounds.
_STYLES: dict[Tone, str] = {
    "plain": "",
    "best": "color:#2e8b57;font-weight:bold",
    "warning": "color:#b8700a",
    "error": "color:#e5484d",
    "quiet": "opacity:.7",
}


def _row(tag: str, row: Iterable[Cell], numeric: list[bool]) -> str:
    fields = (
        f'<{tag} style="text-align:{"right" if right else "left"};{_STYLES[cell.tone]}">'
        f"{escape(cell.text)}</{tag}>"
        for cell, right in zip(row, numeric, strict=True)
    )
    return f"<tr>{''.join(fields)}</tr>"


def _part(part: Part) -> str:
    if isinstance(part, Code):
        return f"<pre>{escape(part.text)}</pre>"
    if isinstance(part, Table):
        numeric = part.numeric
        head = _row("th", map(Cell, part.header), numeric)
        body = "".join(_row("td", row, numeric) for row in part.rows)
        return f'<table style="margin-left:0"><thead>{head}</thead><tbody>{body}</tbody></table>'
    lines = (f'<span style="{_STYLES[line.tone]}">{escape(line.text)}</span>' for line in part)
    return f"<p>{'<br>'.join(lines)}</p>"


def _section(section: Section) -> str:
    title, body = escape(section.title), "".join(map(_part, section.parts))
    if section.folded:
        return f"<details><summary>{title}</summary>{body}</details>"
    return f"<h4>{title}</h4>{body}"


def sections_to_html(sections: Iterable[Section]) -> str:
    # A notebook would take dollar signs in a name for a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(map(_section, sections))}</div>'


def _plain(part: Part) -> str:
    if isinstance(part, Code):
        return part.text
    if not isinstance(part, Table):
        return "\n".join(line.text for line in part)
    columns = (
        [f"{text:{'>' if right else '<'}{max(map(len, texts))}}" for text in texts]
        for right, *texts in zip(part.numeric, *part.as_text(), strict=True)
    )
    return "\n".join("  ".join(texts).rstrip() for texts in zip(*columns, strict=True))


def sections_to_plain(sections: Iterable[Section]) -> str:
    """Write sections as text without Rich, which in a notebook displays whatever it writes."""
    return "\n\n".join(text for each in sections for text in (each.title, *map(_plain, each.parts)))
