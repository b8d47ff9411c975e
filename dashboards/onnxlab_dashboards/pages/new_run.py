"""Starting a run: upload a model, see what it would be fed, and choose where it runs."""

from collections.abc import Iterator
from typing import Any, get_args

from fastapi import APIRouter, Request, Response
from starlette.datastructures import QueryParams

from onnxlab.errors import InputError
from onnxlab.hosts import HostInfo
from onnxlab.inputs.plan import InputPlan
from onnxlab.report.outline import Code, Line
from onnxlab.runs import Kind, NewRun, Run
from onnxlab.spec import LEVELS, Effort, Objective, Spec, laid_over, parse_spec
from onnxlab.spec_file import read_spec
from onnxlab.tokens import ANYONE
from onnxlab_api.lab import catalog, fleet, inspections, runs, submission
from onnxlab_api.lab.access import Caller
from onnxlab_api.lab.context import Lab
from onnxlab_api.routes.dependencies import Submitter, TheLab
from onnxlab_dashboards import commands
from onnxlab_dashboards.panels import cells
from onnxlab_dashboards.panels.heat_map import pool_labels
from onnxlab_dashboards.panels.run import plan_sheet
from onnxlab_dashboards.rendering import respond
from onnxlab_dashboards.sheets import said
from onnxlab_dashboards.view import Action, Cell, Field, Form, Page, Panel, Part, Sheet, href

_DIM = "dim."
_MOST_AXES = 12
_FORMATS = "An .onnx or .ort file with any external data, or a zip or tar of them."

router = APIRouter(prefix="/new")


def _kind(given: QueryParams) -> Kind:
    return "tune" if given.get("objective") else "bench"


def _new_run(lab: Lab, caller: Caller, given: QueryParams) -> NewRun:
    """The form's fields, over its further settings, over the inputs of the run that it is like."""
    like = runs.get_run(lab, caller.project_id, given["like"]) if given.get("like") else None
    keys: dict[str, Any] = like.spec.model_dump(include=inspections.SIZE_KEYS) if like else {}
    keys = laid_over(keys, read_spec(given.get("more", "").encode(), "More settings"))
    dims = {k.removeprefix(_DIM): v for k, v in given.items() if k.startswith(_DIM) and v.strip()}
    fields = {
        "on": given.getlist("on"),
        "providers": given.getlist("provider"),
        "levels": given.getlist("level"),
        "threads": given.get("threads", "").strip() or None,
        "effort": given.get("effort") or None,
        "profile": given.get("profile"),
        "objective": given.get("objective") or None,
        "variants": given.get("variants"),
        "dims": dims,
    }
    real = like.real_samples.files if like and like.real_samples else None
    spec = parse_spec(laid_over(keys, fields))
    return NewRun(model=given.get("model", ""), spec=spec, real_samples=real)


def _choices(given: QueryParams, hosts: list[HostInfo], plan: InputPlan | None) -> Form:
    def boxes(name: str, label: str, options: dict[str, str]) -> Field:
        chosen = given.getlist(name)
        return Field(name, label, "boxes", chosen, options | {c: options.get(c, c) for c in chosen})

    online = {host.pool for host in hosts if host.state in ("idle", "busy")}
    pools = {
        f"pool={pool}": label + " (not available)" * (pool not in online)
        for pool, label in pool_labels(hosts).items()
    }
    providers = sorted({name for host in hosts for r in host.runtimes for name in r.providers})
    planned = (each for scenario in (plan.scenarios if plan else ()) for each in scenario.inputs)
    axes = {
        axis.name: axis.size
        for each in planned
        for axis in each.free_axes
        if axis.is_named_in(each.name)
    }
    efforts = {"": "normal"} | {each: each for each in get_args(Effort) if each != "normal"}
    goals = {"": "a benchmark"} | {each: f"a tuning for {each}" for each in get_args(Objective)}
    fields = [
        Field("objective", "Kind of run", "select", given.get("objective", ""), goals),
        *[boxes("on", "Hardware (none ticked: all that is online)", pools)] * bool(pools),
        *[boxes("provider", "Providers (none: all that work)", {p: p for p in providers})]
        * bool(pools),
        boxes("level", "Optimization levels (none: the usual)", {each: each for each in LEVELS}),
        *(
            Field(
                _DIM + name, f"Size of {name}", value=given.get(_DIM + name, ""), example=f"{size}"
            )
            for name, size in [*axes.items()][:_MOST_AXES]
        ),
        Field("threads", "Threads", value=given.get("threads", ""), example="all cores, or 1,2,4"),
        Field("effort", "Effort", "select", given.get("effort", ""), efforts),
        Field("variants", "Also build variants", "flag", bool(given.get("variants"))),
        Field("profile", "Profile each cell", "flag", bool(given.get("profile"))),
        Field(
            "more",
            "More settings, as a spec in TOML, YAML or JSON",
            "area",
            given.get("more", ""),
            example='shapes.image = "1x3x224x224"',
        ),
    ]
    start = Action("Start the run", "POST /new", sends="query", then="/runs/{id}", primary=True)
    return Form(fields, start, steers=True)


def _preview(lab: Lab, caller: Caller, request: Request, file_name: str) -> Iterator[Panel]:
    try:
        new = _new_run(lab, caller, request.query_params)
        plan = inspections.plan_model(lab, caller.project_id, new.model, new.spec)
    except InputError as error:
        yield Panel("inputs", "Planned inputs", [cells.problem(error)], half=True)
        return
    real, url = bool(new.real_samples), str(request.base_url).rstrip("/")
    about = "This is the plan from the graph. The worker tries it, and mends a guess that fails."
    parts: list[Part] = [plan_sheet(plan.scenarios), said(about)]
    parts += [cells.problem(each, "warning") for each in plan.warnings]
    if real:
        parts = [[Line("It is fed the real samples of the run that it is like.")]]
    yield Panel("inputs", "Planned inputs", parts, half=True)
    kind, token = _kind(request.query_params), caller.id != ANYONE
    command = commands.command(file_name, new.spec, real_samples=real, kind=kind)
    curl = commands.curl(url, file_name, new.spec, token=token, real_samples=real, kind=kind)
    yield Panel("commands", "The same from a terminal", [Code(command), Code(curl)])


def _upload_page(lab: Lab, caller: Caller) -> Page:
    upload = Action("Upload", "POST /api/v1/inspections", sends="files", then="/new?model={model}")
    form = Form([Field("model", "Drop a model here", "files", example=_FORMATS)], upload)
    rows = [
        [Cell(cells.model_label(each), url=href("new", model=each.id)), cells.when(each.created_at)]
        for each in catalog.list_models(lab, caller.project_id, 10)
    ]
    known = Panel("known", "Or take one that the lab has", [Sheet(["model", "uploaded"], rows)])
    return Page("New run", [Panel("upload", "", [form]), *[known] * bool(rows)])


@router.get("")
def new_run_page(lab: TheLab, caller: Submitter, request: Request, model: str = "") -> Response:
    if not model:
        return respond(request, _upload_page(lab, caller))
    entry = catalog.get_entry(lab, caller.project_id, model)
    hosts = fleet.all_hosts(lab, caller)
    try:
        usual = inspections.plan_model(lab, caller.project_id, entry.id, Spec())
    except InputError:  # The preview says why.
        usual = None
    parts: list[Part] = [_choices(request.query_params, hosts, usual)]
    if not any(host.state in ("idle", "busy") for host in hosts):
        waits = "No host is available, so the run will wait. Start one with `onnxlab worker`."
        parts.insert(0, [Line(waits, "warning")])
    panels = [Panel("choices", "What to measure", parts, half=True)]
    panels += _preview(lab, caller, request, entry.file_name)
    about = [Cell(cells.model_label(entry), url=href("models", entry.id))]
    return respond(
        request, Page("New run", panels, about=[*about, Cell("Another model", url="/new")])
    )


@router.post("", status_code=202)
def start_run(lab: TheLab, caller: Submitter, request: Request) -> Run:
    given = request.query_params
    return submission.submit(
        lab, caller.project_id, _new_run(lab, caller, given), kind=_kind(given)
    )
