"""Reports for a notebook: as HTML that takes its page's look, and as bare text."""

from collections.abc import Iterable
from html import escape

from onnxlab.report.outline import Code, Line, Section
from onnxlab.report.table import Table, Tone

# Readable on light and dark backgrounds.
_STYLES: dict[Tone, str] = {
    "plain": "",
    "best": "color:#2e8b57;font-weight:bold",
    "warning": "color:#b8700a",
    "error": "color:#e5484d",
    "quiet": "opacity:.7",
}


def _row(table: Table, tag: str, cells: list[str], tone: Tone = "plain") -> str:
    sides = ("left" if column in table.words else "right" for column in range(len(cells)))
    drawn = (
        f'<{tag} style="text-align:{side}">{escape(cell)}</{tag}>'
        for side, cell in zip(sides, cells, strict=True)
    )
    return f'<tr style="{_STYLES[tone]}">{"".join(drawn)}</tr>'


def _part(part: list[Line] | Table | Code) -> str:
    if isinstance(part, Code):
        return f"<pre>{escape(part.text)}</pre>"
    if isinstance(part, Table):
        head = _row(part, "th", part.header)
        body = "".join(_row(part, "td", row.cells, row.tone) for row in part.rows)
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


def _plain(part: list[Line] | Table | Code) -> str:
    if isinstance(part, Code):
        return part.text
    if not isinstance(part, Table):
        return "\n".join(line.text for line in part)
    rows = [part.header, *(row.cells for row in part.rows)]
    columns = (
        [f"{cell:{'<' if n in part.words else '>'}{max(map(len, cells))}}" for cell in cells]
        for n, cells in enumerate(zip(*rows, strict=True))
    )
    return "\n".join("  ".join(cells).rstrip() for cells in zip(*columns, strict=True))


def sections_to_plain(sections: Iterable[Section]) -> str:
    """Not through Rich, which in a notebook displays what it is asked to write."""
    return "\n\n".join(text for each in sections for text in (each.title, *map(_plain, each.parts)))
