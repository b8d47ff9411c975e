"""The list of runs, and each run's report."""

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fastapi import APIRouter, FastAPI
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles

from onnxlab.report.run_outline import outline
from onnxlab_api.lab import runs
from onnxlab_api.routes.dependencies import TheLab, Viewer

if TYPE_CHECKING:
    from jinja2 import Environment

_RUNS_PER_PAGE = 50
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
    return _page("runs.html", page=runs.list_runs(lab, caller.project_id, _RUNS_PER_PAGE, before))


@router.get("/runs/{run_id}")
def run_page(lab: TheLab, caller: Viewer, run_id: str) -> HTMLResponse:
    run = runs.get_run(lab, caller.project_id, run_id)
    return _page("run.html", run=run, sections=outline(run))


def add_pages(app: FastAPI) -> None:
    app.include_router(router)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
