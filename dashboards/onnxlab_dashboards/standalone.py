"""A run's report as one HTML file, which needs no lab and no network."""

import base64
import hashlib
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote

from markupsafe import Markup

from onnxlab.report.sections import Code
from onnxlab.report.writers.csv_text import table_to_csv
from onnxlab.schema.runs import Run
from onnxlab.schema.timings import RawTimings
from onnxlab_dashboards import assets
from onnxlab_dashboards.panels.run import run_page
from onnxlab_dashboards.rendering import TableView, to_html
from onnxlab_dashboards.view import Chart

_MODULES = {Chart: "charts.js", Code: "copy.js"}
"""The script that each kind of part needs."""


def _inlined(path: Path) -> Markup:
    return Markup(path.read_text("utf-8").replace("</script", r"<\/script"))


def _script_hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def to_report(run: Run, samples: Mapping[str, RawTimings]) -> str:
    """Return a run's page as one file. `samples` holds the timings of the `charted` results."""
    page = run_page(run, samples)
    kinds = {type(part) for panel in page.panels for part in panel.parts}
    libraries = [_inlined(assets.PLOTLY)] if Chart in kinds else []
    modules = [_inlined(assets.STATIC / name) for kind, name in _MODULES.items() if kind in kinds]
    scripts = [*libraries, *modules]
    style = (assets.STATIC / "onnxlab.css").read_text("utf-8")
    policy = "default-src 'none'; style-src 'unsafe-inline'"
    policy += f"; script-src {' '.join(map(_script_hash, scripts))}" if scripts else ""
    shown = {
        id(table): TableView(key, table.rows, f"data:text/csv,{quote(table_to_csv(table))}")
        for key, table in page.tables().items()
    }
    inlined = {"style": Markup(style), "libraries": libraries, "modules": modules}
    return to_html(page, "report.html", shown, policy=policy, **inlined)
