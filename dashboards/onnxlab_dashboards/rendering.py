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
from onnxlab.schema.wording import ABSENT, printable
from onnxlab_api.access.permissions import GUEST
from onnxlab_dashboards import sheets
from onnxlab_dashboards.exporting import to_csv
from onnxlab_dashboards.messages import without_flags
from onnxlab_dashboards.view import Cell, Link, Page, Sheet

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
_SECTIONS = {
    "Lab": ("",),
    "Models": ("models",),
    "Runs": ("runs", "results"),
    "Compare": ("compare",),
    "Hosts": ("hosts",),
    "Alerts": ("alerts",),
    "Settings": ("settings",),
}


@dataclass(frozen=True)
class Shown:
    """A sheet as the URL asks for it."""

    key: str
    rows: Sequence[Sequence[Cell]]
    csv: str
    sort_urls: Sequence[str] = ()
    order: Mapping[int, str] = field(default_factory=dict)
    all_url: str = ""


def _with_code(text: str) -> Markup:
    """Hints put commands in backticks."""
    pieces = enumerate(re.split(r"`(onnxlab [^`]*)`", printable(text)))
    return Markup().join(Markup("<code>{}</code>").format(p) if n % 2 else p for n, p in pieces)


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
        "small_print": sheets.small_print,
    }
    found.globals |= {"id": id, "absent": ABSENT}
    return found


def _shown(request: Request, key: str, sheet: Sheet) -> Shown:
    def url(**changed: str) -> str:
        kept = [pair for pair in request.query_params.multi_items() if pair[0] not in changed]
        return f"?{urlencode([*kept, *changed.items()], safe=':')}"

    name, _, wanted = request.query_params.get("sort", "").rpartition(":")
    columns = {str(place + 1): place for place in range(len(sheet.header))}
    column, falling = columns.get(wanted.lstrip("-")) if name == key else None, wanted[:1] == "-"
    rows = sheet.rows if column is None else sheets.sorted_rows(sheet, column, falling=falling)
    urls = []
    for number, place in columns.items():
        down = not falling if place == column else place in sheet.figures
        urls.append(url(sort=f"{key}:{'-' * down}{number}"))
    whole = key in (request.query_params.get("all"), request.query_params.get("csv"))
    cut = len(rows) > sheet.most and not whole
    return Shown(
        key,
        rows[: sheet.most] if cut else rows,
        url(csv=key),
        urls if rows[1:] else (),
        {} if column is None else {column: "descending" if falling else "ascending"},
        url(all=key) if cut else "",
    )


def _as_csv(request: Request, page: Page, key: str) -> Response:
    if (sheet := dict(sheets.named_sheets(page)).get(key)) is None:
        hint = "Use the link CSV under a table."
        raise NotFoundError("unknown_table", f"This page has no table {key!r}.", hint)
    headers = HEADERS | {"Content-Disposition": f'attachment; filename="{key}.csv"'}
    return Response(to_csv(sheet, _shown(request, key, sheet).rows), 200, headers, "text/csv")


def to_html(page: Page, template: str, shown: Mapping[int, Shown], **values: Any) -> str:
    zone = datetime.now(UTC).astimezone().tzname()
    return templates().get_template(template).render(page=page, shown=shown, zone=zone, **values)


def respond(request: Request, page: Page, status: int = 200) -> Response:
    if status == 200 and (key := request.query_params.get("csv")):
        return _as_csv(request, page, key)
    first, caller = request.url.path.split("/")[1], getattr(request.state, "caller", None)
    sections = [Link(name, f"/{own[0]}", first in own) for name, own in _SECTIONS.items()]
    html = to_html(
        page,
        "page.html",
        {id(sheet): _shown(request, key, sheet) for key, sheet in sheets.named_sheets(page)},
        sections=sections if caller else [],
        caller=caller,
        csrf=getattr(request.state, "csrf", ""),
        sign_in=f"/sign-in?next={quote(request.url.path)}" if caller and caller.id == GUEST else "",
    )
    return HTMLResponse(html, status, HEADERS)
