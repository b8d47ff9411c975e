"""The lists of runs and alerts, and the page of each."""

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fastapi import APIRouter, FastAPI
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles

from onnxlab.report.alerts import alert_section, change
from onnxlab.report.run_outline import outline
from onnxlab_api.lab import runs
from onnxlab_api.lab.alerts import triage
from onnxlab_api.routes.dependencies import TheLab, Viewer

if TYPE_CHECKING:
    from jinja2 import Environment

_PER_PAGE = 50
_POLICY = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; frame-ancestors 'none'"
}

router = APIRouter(include_in_schema=False)


@cache
def _templates() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    return Environment(
        loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined
    )


def _page(template: str, **values: Any) -> HTMLResponse:
    return HTMLResponse(_templates().get_template(template).render(values), headers=_POLICY)


@router.get("/")
def runs_page(lab: TheLab, caller: Viewer, before: str | None = None) -> HTMLResponse:
    return _page("runs.html", page=runs.list_runs(lab, caller.project_id, _PER_PAGE, before))


@router.get("/runs/{run_id}")
def run_page(lab: TheLab, caller: Viewer, run_id: str) -> HTMLResponse:
    run = runs.get_run(lab, caller.project_id, run_id)
    return _page("run.html", run=run, sections=outline(run))


@router.get("/alerts")
def alerts_page(lab: TheLab, caller: Viewer, before: str | None = None) -> HTMLResponse:
    page = triage.list_alerts(lab, caller.project_id, _PER_PAGE, before)
    return _page("alerts.html", page=page, change=change)


@router.get("/alerts/{alert_id}")
def alert_page(lab: TheLab, caller: Viewer, alert_id: str) -> HTMLResponse:
    alert = triage.get_alert(lab, caller.project_id, alert_id)
    return _page("alert.html", alert=alert, sections=[alert_section(alert)])


def add_pages(app: FastAPI) -> None:
    app.include_router(router)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
