"""Pages as HTML, and their tables as CSV. A table's order and length are in the URL."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from typing import Any
from urllib.parse import quote, urlencode

from fastapi import Request, Response
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from onnxlab.errors import NotFoundError
from onnxlab.report.table import Cell, Table
from onnxlab.report.writers.csv_text import table_to_csv
from onnxlab.schema.wording import ABSENT, printable
from onnxlab_api.access.permissions import GUEST
from onnxlab_api.context import Lab
from onnxlab_dashboards.messages import without_flags
from onnxlab_dashboards.panels.naming import interval_text
from onnxlab_dashboards.view import Link, Page

# plotly.js writes style elements of its own.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self'; "
    "connect-src 'self'; frame-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'"
)
HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_NAVIGATION = {
    "Lab": ("",),
    "Models": ("models",),
    "Runs": ("runs", "results"),
    "Compare": ("compare",),
    "Hosts": ("hosts",),
    "Alerts": ("alerts",),
    "Settings": ("settings",),
}
"""The entries of the menu, each with the first parts of the paths that belong to it."""


@dataclass(frozen=True)
class TableView:
    """A table as the URL asks for it, with the links that ask for it in other ways."""

    key: str
    rows: Sequence[Sequence[Cell]]
    csv: str
    sort_urls: Sequence[str] = ()
    order: Mapping[int, str] = field(default_factory=dict)
    all_url: str = ""


def _with_code(text: str) -> Markup:
    """Escape text, and set the commands that stand in backticks as code."""
    pieces = enumerate(re.split(r"`(onnxlab [^`]*)`", printable(text)))
    return Markup().join(Markup("<code>{}</code>").format(p) if n % 2 else p for n, p in pieces)


def _under_text(cell: Cell) -> str:
    """Return the small print of a cell: its interval, if it shows that, and its note."""
    if not (cell.bounds and cell.bounds_below):
        return cell.note
    return " · ".join(filter(None, [interval_text(*cell.bounds), cell.note]))


@cache
def templates() -> Environment:
    found = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    found.filters |= {
        "kind": lambda part: type(part).__name__,
        "json": lambda value: json.dumps(value, separators=(",", ":")),
        "prose": _with_code,
        "printable": printable,
        "without_flags": without_flags,
        "under_text": _under_text,
    }
    found.globals |= {"id": id, "absent": ABSENT}
    return found


def _order(request: Request, key: str, table: Table) -> tuple[int | None, bool]:
    """Return the column by which the URL sorts a table, if any, and whether that is descending."""
    name, _, wanted = request.query_params.get("sort", "").rpartition(":")
    columns = {str(place + 1): place for place in range(len(table.header))}
    return columns.get(wanted.lstrip("-")) if name == key else None, wanted.startswith("-")


def _sorted(request: Request, key: str, table: Table) -> Table:
    column, descending = _order(request, key, table)
    return table if column is None else table.sorted_by(column, descending=descending)


def _view(request: Request, key: str, table: Table) -> TableView:
    def url(**changed: str) -> str:
        kept = [pair for pair in request.query_params.multi_items() if pair[0] not in changed]
        return f"?{urlencode([*kept, *changed.items()], safe=':')}"

    column, descending = _order(request, key, table)
    sort_urls = []
    for place, numeric in enumerate(table.numeric):
        downward = not descending if place == column else numeric
        sort_urls.append(url(sort=f"{key}:{'-' * downward}{place + 1}"))
    rows = _sorted(request, key, table).rows
    cut = len(rows) > table.most_rows and request.query_params.get("all") != key
    return TableView(
        key,
        rows[: table.most_rows] if cut else rows,
        url(csv=key),
        sort_urls if rows[1:] else (),
        {} if column is None else {column: "descending" if descending else "ascending"},
        url(all=key) if cut else "",
    )


def _as_csv(request: Request, page: Page, key: str) -> Response:
    if (table := page.tables().get(key)) is None:
        hint = "Use the link CSV under a table."
        raise NotFoundError("unknown_table", f"This page has no table {key!r}.", hint)
    headers = HEADERS | {"Content-Disposition": f'attachment; filename="{key}.csv"'}
    return Response(table_to_csv(_sorted(request, key, table)), 200, headers, "text/csv")


def to_html(page: Page, template: str, shown: Mapping[int, TableView], **values: Any) -> str:
    """Fill in a template.

    `shown` holds the view of each of the page's tables, by the table's `id`.
    """
    zone = datetime.now(UTC).astimezone().tzname()
    return templates().get_template(template).render(page=page, shown=shown, zone=zone, **values)


def lab_url(lab: Lab, request: Request) -> str:
    """Return the lab's address, for text that is used elsewhere than in its pages."""
    return lab.public_url or str(request.base_url).rstrip("/")


def respond(request: Request, page: Page, status: int = 200) -> Response:
    """Answer with a page, or with the CSV of one of its tables if the URL asks for that."""
    if status == 200 and (key := request.query_params.get("csv")):
        return _as_csv(request, page, key)
    first, caller = request.url.path.split("/")[1], getattr(request.state, "caller", None)
    sections = [Link(name, f"/{own[0]}", first in own) for name, own in _NAVIGATION.items()]
    html = to_html(
        page,
        "page.html",
        {id(table): _view(request, key, table) for key, table in page.tables().items()},
        sections=sections if caller else [],
        caller=caller,
        csrf=getattr(request.state, "csrf", ""),
        sign_in=f"/sign-in?next={quote(request.url.path)}" if caller and caller.id == GUEST else "",
    )
    return HTMLResponse(html, status, HEADERS)
