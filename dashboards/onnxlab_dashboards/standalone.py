"""A run's report as one HTML file, which needs no lab and no network."""

import base64
import hashlib
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote

from markupsafe import Markup

from onnxlab.report.outline import Code
from onnxlab.schema.results import Samples
from onnxlab.schema.runs import Run
from onnxlab_dashboards import assets, sheets
from onnxlab_dashboards.exporting import to_csv
from onnxlab_dashboards.panels.run import run_page
from onnxlab_dashboards.rendering import Shown, to_html
from onnxlab_dashboards.view import Chart

_MODULES = {Chart: "charts.js", Code: "copy.js"}
"""The script that each kind of part needs."""


def _inlined(path: Path) -> Markup:
    return Markup(path.read_text("utf-8").replace("</script", r"<\/script"))


def _allowed(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def to_report(run: Run, samples: Mapping[str, Samples]) -> str:
    """`samples` are those of `panels.run.charted`."""
    page = run_page(run, samples)
    kinds = {type(part) for panel in page.panels for part in panel.parts}
    libraries = [_inlined(assets.PLOTLY)] if Chart in kinds else []
    modules = [_inlined(assets.STATIC / name) for kind, name in _MODULES.items() if kind in kinds]
    scripts = [*libraries, *modules]
    style = (assets.STATIC / "onnxlab.css").read_text("utf-8")
    policy = "default-src 'none'; style-src 'unsafe-inline'"
    policy += f"; script-src {' '.join(map(_allowed, scripts))}" if scripts else ""
    shown = {
        id(sheet): Shown(key, sheet.rows, f"data:text/csv,{quote(to_csv(sheet, sheet.rows))}")
        for key, sheet in sheets.named_sheets(page)
    }
    inlined = {"style": Markup(style), "libraries": libraries, "modules": modules}
    return to_html(page, "report.html", shown, policy=policy, **inlined)
