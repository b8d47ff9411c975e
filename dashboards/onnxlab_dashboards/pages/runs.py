"""The list of runs, and each one's page and report."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import get_args

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse
from pydantic import ValidationError

from onnxlab.errors import NotFoundError, describe_invalid
from onnxlab.report.cells import commit_page_url, href
from onnxlab.report.runs.kinds import report_of
from onnxlab.report.sections import Line, notice_line
from onnxlab.report.table import Cell
from onnxlab.schema.run_filter import ListedState, RunFilter
from onnxlab.schema.runs import Kind, Run, RunSummary
from onnxlab.schema.timings import RawTimings
from onnxlab_api.access.permissions import Caller
from onnxlab_api.context import Lab
from onnxlab_api.gate import acceptance
from onnxlab_api.runs import service as run_service
from onnxlab_api.web.dependencies import TheLab, Viewer
from onnxlab_dashboards.pages.accepting import accept_form
from onnxlab_dashboards.pages.paging import paged
from onnxlab_dashboards.pages.rerun import rerun_button
from onnxlab_dashboards.panels import listings
from onnxlab_dashboards.panels.run import charted, run_page
from onnxlab_dashboards.rendering import respond
from onnxlab_dashboards.standalone import to_report
from onnxlab_dashboards.view import Action, Field, Form, Page, Panel, Part

_PER_PAGE = 50
_STATES = {"open": "running or queued", "failed": "failed, or measured nothing"}

router = APIRouter()


def _buttons(run: Run, caller: Caller) -> list[Form]:
    if "submitter" not in caller.roles:
        return []
    if not run.ended:
        return [Form(action=Action("Cancel", f"POST /api/v1/runs/{run.id}/cancel"))]
    base = next((reference.model.id for reference in run.rivals if reference.side == "base"), None)
    report, label, spec = report_of(run.kind), "Run again", run.spec
    if not report.repeatable:
        label += f", as a {'comparison' if base else 'benchmark'}"
        spec = spec.model_copy(update={"priority": "sweep"})
    real = run.real_samples.files if run.real_samples else None
    return [rerun_button(label, run, spec, real, run.model.id, base, report.route)]


def _accept_panel(lab: Lab, caller: Caller, run: Run) -> list[Panel]:
    failed = run.gate and run.gate.outcome == "fail" and not run.gate.acceptance
    if not (failed and run.version and caller.advances and "submitter" in caller.roles):
        return []
    accept = Action("Accept", f"POST /api/v1/runs/{run.id}/accept")
    parts = accept_form(accept, lambda: acceptance.effect_on_run(lab, caller.project_id, run.id))
    return [Panel("accept", "If it is intended", parts)]


def _samples(lab: Lab, caller: Caller, run: Run) -> dict[str, RawTimings]:
    return run_service.samples_of(lab, caller.project_id, charted(run))


def _filters(given: Mapping[str, str]) -> Form:
    def text(name: str, label: str, example: str) -> Field:
        return Field(name, label, value=given.get(name, ""), example=example)

    def date(name: str, label: str) -> Field:
        """A date picker would hide any other text, such as a time that the address holds."""
        fits = re.fullmatch(r"(\d{4}-\d\d-\d\d)?", value := given.get(name, ""))
        return Field(name, label, "date" if fits else "text", value)

    kinds = {"": "all"} | {each: each for each in get_args(Kind)}
    states = {"": "all"} | {each: _STATES.get(each, each) for each in get_args(ListedState)}
    fields = [
        text("search", "Search", "name, commit or id"),
        text("model", "Model", "name or file"),
        *([text("name", "Name", "")] if "name" in given else []),  # Model takes a name too.
        text("host", "Host", "its name"),
        Field("kind", "Kind", "select", given.get("kind", ""), kinds),
        Field("state", "State", "select", given.get("state", ""), states),
        *(date("since", "Submitted from"), date("until", "Submitted until")),
    ]
    return Form(fields, steers=True)


def _list_parts(lab: Lab, caller: Caller, request: Request, given: Mapping[str, str]) -> list[Part]:
    def read(limit: int, before: str | None) -> tuple[list[RunSummary], str | None]:
        wanted = RunFilter.model_validate(given)
        page = run_service.list_runs(lab, caller.project_id, limit, before, wanted)
        return page.runs, page.next

    try:
        found, older = paged(request, ["runs"], "before", _PER_PAGE, read)
    except ValidationError as error:
        return [[Line(f"{describe_invalid(error.errors())}.", "error")]]
    except NotFoundError as error:
        return [[notice_line(error)]]
    empty = "There are no runs. Choose New run, or run `onnxlab bench model.onnx`."
    return [listings.runs_table(found, "No run matches." if given else empty), older]


@router.get("/runs")
def runs_page(lab: TheLab, caller: Viewer, request: Request) -> Response:
    asked = request.query_params
    given = {key: asked[key] for key in RunFilter.model_fields if asked.get(key, "").strip()}
    if given.get("state") == "all":
        del given["state"]
    panels = [Panel("filters", "", [_filters(given)])]
    panels.append(Panel("runs", "", _list_parts(lab, caller, request, given)))
    about = [Cell("Clear the filters", url="/runs")] if given else []
    return respond(request, Page("Runs", panels, about=about, live_s=10))


@router.get("/runs/{run_id}")
def one_run_page(lab: TheLab, caller: Viewer, request: Request, run_id: str) -> Response:
    run = run_service.get_run(lab, caller.project_id, run_id)
    page = run_page(run, _samples(lab, caller, run))
    commit = run.version and run.version.commit
    links = [Cell("All models at this commit", url=commit_page_url(commit))] if commit else []
    links += [Cell("JSON", url=href("api", "v1", "runs", run.id))]
    links += [Cell("HTML report", url=href("runs", run.id, "report.html"))] * run.ended
    forms = {"Python": "python", "Spec for check": "spec"} if run.recommended else {}
    if any(result.load for result in run.results):
        forms["Load tests as CSV"] = "load-csv"
    for label, form in forms.items():
        links.append(Cell(label, url=href("api", "v1", "runs", run.id, "report", format=form)))
    for reference in run.rivals:
        if reference.side == "base" and reference.model.id != run.model.id:
            url = href("compare", base=reference.model.id, candidate=run.model.id)
            links.append(Cell("Compare the graphs", url=url))
    panels = [*page.panels[:1], *_accept_panel(lab, caller, run), *page.panels[1:]]
    page = replace(page, panels=panels, about=[*page.about, *links], forms=_buttons(run, caller))
    return respond(request, page)


@router.get("/runs/{run_id}/report.html")
def html_report(lab: TheLab, caller: Viewer, run_id: str) -> Response:
    run = run_service.get_run(lab, caller.project_id, run_id)
    headers = {"Content-Disposition": f'attachment; filename="onnxlab-{run.id}.html"'}
    return HTMLResponse(to_report(run, _samples(lab, caller, run)), headers=headers)
