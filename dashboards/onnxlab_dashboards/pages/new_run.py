"""Starting a run: upload a model, see what it would be fed, and choose where it runs."""

from collections.abc import Iterator
from typing import get_args

from fastapi import APIRouter, Request, Response
from starlette.datastructures import QueryParams

from onnxlab.errors import InputError, listing
from onnxlab.inputs.loops.streams import looks_like_state
from onnxlab.jobs.kinds import require_ends
from onnxlab.model.settings import takes_cache
from onnxlab.report import cells
from onnxlab.report.cells import href
from onnxlab.report.runs.repeating import Keys
from onnxlab.report.sections import Code, Line, notice_line, small_print
from onnxlab.report.table import Cell, Table
from onnxlab.schema.config import AXES, LEVELS, OPTIONAL_AXES
from onnxlab.schema.hosts import HostInfo
from onnxlab.schema.input_plan import InputPlan, shape_text
from onnxlab.schema.manifest import Manifest
from onnxlab.schema.quality import QUALITY_METRICS
from onnxlab.schema.runs import Kind, NewRun, Run
from onnxlab.schema.samples import DataSetList, SampleFiles
from onnxlab.schema.signature import Signature, dims_text
from onnxlab.schema.spec import Effort, Objective, laid_over, parse_spec
from onnxlab.schema.spec_file import read_spec
from onnxlab.schema.tokens import ANYONE
from onnxlab_api.access.permissions import Caller
from onnxlab_api.context import Lab
from onnxlab_api.hosts import service as host_service
from onnxlab_api.models import catalog, data_sets, inspections
from onnxlab_api.models import service as model_service
from onnxlab_api.runs import service as run_service
from onnxlab_api.runs import submission
from onnxlab_api.web.dependencies import Submitter, TheLab
from onnxlab_dashboards import commands
from onnxlab_dashboards.messages import axis_label, for_form
from onnxlab_dashboards.pages.rerun import inputs_like
from onnxlab_dashboards.panels import naming
from onnxlab_dashboards.panels.heat_map import pool_labels
from onnxlab_dashboards.panels.run import plan_table
from onnxlab_dashboards.rendering import respond
from onnxlab_dashboards.view import (
    OTHER_KEYS,
    Action,
    Field,
    Form,
    Page,
    Panel,
    Part,
)

_DIM = "dim."
_SHAPE = "shape."
_MAX_SIZES = 12
_LOOP_FIELDS = {
    "prompt_tokens": ("Tokens in the prompt", "a short and a long one, or 128,2048"),
    "new_tokens": ("New tokens", "128"),
    "batches": ("Sequences at once", "1, or 1,4,16"),
    "chunk_ms": ("New sound in a chunk, in ms", "a guess"),
}
_RELEASE_FIELDS = {
    "good": ("Good release", "such as 1.24"),
    "bad": ("Bad release", "such as 1.32"),
}
_FORMATS = (
    "An .onnx or .ort file with any external data, a generative model's files, "
    "a pipeline.toml with its models, or a zip or tar of them."
)

router = APIRouter(prefix="/new")


def _kind(given: QueryParams) -> Kind:
    """Read the field "Kind of run", which holds a tuning's objective or else the kind itself."""
    chosen = given.get("objective")
    return "bisect" if chosen == "bisect" else "tune" if chosen else "bench"


def _inputs_to_copy(
    lab: Lab, caller: Caller, given: QueryParams
) -> tuple[Keys, SampleFiles | None]:
    """Return the inputs of the result that the URL's `like` names, if it names one."""
    if not given.get("like"):
        return {}, None
    run, result = run_service.get_result(lab, caller.project_id, given["like"])
    return inputs_like(lab, caller.project_id, run, result, given.get("model", ""))


def _fields_starting_with(given: QueryParams, prefix: str) -> dict[str, str]:
    filled = {key: value for key, value in given.items() if value.strip()}
    return {key.removeprefix(prefix): filled[key] for key in filled if key.startswith(prefix)}


def _new_run(lab: Lab, caller: Caller, given: QueryParams) -> NewRun:
    """Read the form. Its fields win over "More settings", which win over any copied inputs."""
    keys, real = _inputs_to_copy(lab, caller, given)
    keys = laid_over(keys, read_spec(given.get("more", "").encode(), "More settings"))
    kind = _kind(given)
    fields = {
        "on": given.getlist("on"),
        **{
            axis.spec_key: [each for each in given.getlist(axis.field) if each.strip()]
            for axis in AXES
        },
        "effort": given.get("effort") or None,
        "profile": given.get("profile"),
        "objective": given.get("objective") if kind == "tune" else None,
        **{key: given.get(key, "").strip() or None for key in _RELEASE_FIELDS if kind == "bisect"},
        "variants": given.get("variants"),
        "dataset": given.get("dataset") or None,
        "metric": given.get("metric") or None,
        "max_loss": f"{typed}%" if (typed := given.get("max_loss", "").strip("% ")) else None,
        **{key: given.get(key, "").strip() or None for key in _LOOP_FIELDS},
        "dims": _fields_starting_with(given, _DIM),
        "shapes": _fields_starting_with(given, _SHAPE),
    }
    spec = parse_spec(laid_over(keys, fields))
    model, file_name = given.get("model", ""), given.get("file_name", "")[:255] or None
    return NewRun(model=model, file_name=file_name, spec=spec, real_samples=real)


def _spec_key(field: str) -> str:
    prefix, key = (_DIM, "dims") if field.startswith(_DIM) else (_SHAPE, "shapes")
    return f"{key}.{field.removeprefix(prefix)}"


def _size_fields(given: QueryParams, signature: Signature, plan: InputPlan | None) -> list[Field]:
    """Return a field for each named free axis, and for each input whose free axes lack a name.

    The plan gives their examples.
    """
    planned = {each.name: each.shape for each in plan.scenarios[0].inputs} if plan else {}
    fields: dict[str, tuple[str, str]] = {}
    for declared in (each for each in signature if each.has_free_axes and each.kind != "map"):
        shape = planned.get(declared.name)
        for axis, dim in enumerate(declared.shape or ()):
            if isinstance(dim, str):
                size = str(shape[axis]) if shape else ""
                fields.setdefault(_DIM + dim, (f"Size of {dim}", size))
        if declared.shape is None or None in declared.shape:
            form = f" {dims_text(declared.shape)}" if declared.shape else ""
            example = shape_text(shape) if shape else ""
            fields[_SHAPE + declared.name] = f"Shape of {declared.name}{form}", example
    return [
        Field(name, label, value=given.get(name, ""), example=example, sets=_spec_key(name))
        for number, (name, (label, example)) in enumerate(fields.items())
        if number < _MAX_SIZES or given.get(name)
    ]


def _loop_fields(given: QueryParams, manifest: Manifest, signature: Signature) -> list[Field]:
    """Return the fields of a generation or of a stream, if the model may have one."""
    generates, streams = (
        manifest.only_loops or takes_cache(signature),
        any(map(looks_like_state, signature)),
    )
    return [
        Field(key, label, value=given.get(key, ""), example=example)
        for key, (label, example) in _LOOP_FIELDS.items()
        if given.get(key) or (streams and not generates if key == "chunk_ms" else generates)
    ]


def _quality_fields(given: QueryParams, stored: DataSetList) -> list[Field]:
    names = {"": "none"} | {each.name: each.name for each in stored.data_sets}
    metrics = {"": "what suits the outputs"} | {k: m.label for k, m in QUALITY_METRICS.items()}
    loss = given.get("max_loss", "")
    return [
        Field("dataset", "Data set", "select", given.get("dataset", ""), names),
        Field("metric", "Metric of quality", "select", given.get("metric", ""), metrics),
        Field("max_loss", "Allowed loss of quality in %", value=loss, example="such as 1"),
    ]


def _run_form(
    given: QueryParams, hosts: list[HostInfo], sizes: list[Field], stored: DataSetList
) -> Form:
    def boxes(name: str, label: str, options: dict[str, str]) -> Field:
        chosen = given.getlist(name)
        return Field(name, label, "boxes", chosen, options | {c: options.get(c, c) for c in chosen})

    online = {host.pool for host in hosts if host.state in ("idle", "busy")}
    pools = {
        f"pool={pool}": label + " (not available)" * (pool not in online)
        for pool, label in pool_labels(hosts).items()
    }
    providers = sorted({name for host in hosts for r in host.runtimes for name in r.providers})
    efforts = {"": "normal"} | {each: each for each in get_args(Effort) if each != "normal"}
    goals = {"": "a benchmark"} | {each: f"a tuning for {each}" for each in get_args(Objective)}
    goals["bisect"] = "a bisection of onnxruntime's releases"
    fields = [
        Field("objective", "Kind of run", "select", given.get("objective", ""), goals),
        *(
            Field(key, label, value=given.get(key, ""), example=example)
            for key, (label, example) in _RELEASE_FIELDS.items()
            if _kind(given) == "bisect"
        ),
        *[boxes("on", "Hardware (none ticked: all that is online)", pools)] * bool(pools),
        *[boxes("provider", "Providers (none: all that work)", {p: p for p in providers})]
        * bool(pools),
        boxes("level", "Optimization levels (none: the usual)", {each: each for each in LEVELS}),
        *sizes,
        Field("threads", "Threads", value=given.get("threads", ""), example="all cores, or 1,2,4"),
        *(
            Field(a.field, axis_label(a), value=given.get(a.field, ""), sets=a.spec_key)
            for a in OPTIONAL_AXES
        ),
        Field("effort", "Effort", "select", given.get("effort", ""), efforts),
        Field("variants", "Also build variants", "flag", bool(given.get("variants"))),
        *_quality_fields(given, stored),
        Field("profile", "Profile each configuration", "flag", bool(given.get("profile"))),
        Field(
            "more",
            "More settings, as a spec in TOML, YAML or JSON",
            "area",
            given.get("more", ""),
            example='values.input_ids = "0..99"',
            sets=OTHER_KEYS,
        ),
    ]
    start = Action("Start the run", "POST /new", sends="query", then="/runs/{id}", primary=True)
    return Form(fields, start, steers=True)


def _preview(
    lab: Lab, caller: Caller, request: Request, file_name: str, manifest: Manifest, form: Form
) -> Iterator[Panel]:
    try:
        new = _new_run(lab, caller, request.query_params)
        if _kind(request.query_params) == "bisect":
            require_ends(new.spec)
        plan = inspections.plan_model(lab, caller.project_id, new.model, new.spec)
    except InputError as error:
        yield Panel(
            "inputs", "Planned inputs", [[notice_line(for_form(error, form.labels))]], half=True
        )
        return
    real, url = bool(new.real_samples), str(request.base_url).rstrip("/")
    about = "This is the plan from the graph. The worker tries it, and corrects a guess that fails."
    parts: list[Part] = [plan_table(plan.scenarios), small_print(about)]
    parts += [[notice_line(each, "warning")] for each in plan.warnings]
    if manifest.parts:
        graphs = listing(manifest.parts.values())
        parts = [[Line(f"The worker plans the loop that runs its graphs: {graphs}.")]]
    elif real:
        parts = [[Line("It is fed the same real samples as the result that you started from.")]]
    elif new.spec.dataset:
        parts = [[Line(f"It is fed the data set {new.spec.dataset}.")]]
    yield Panel("inputs", "Planned inputs", parts, half=True)
    kind, token = _kind(request.query_params), caller.id != ANYONE
    command = commands.command(file_name, new.spec, real_samples=real, kind=kind)
    data = [path for path in manifest.files if path != manifest.graph]
    curl = commands.curl(
        url,
        manifest.graph if manifest.parts else file_name,
        data,
        new.spec,
        token=token,
        real_samples=real,
        kind=kind,
    )
    where = small_print(f"Run either in the folder that holds {file_name}.")
    if manifest.parts:
        where = small_print("Run curl in the folder that `onnxlab download` writes the model to.")
    yield Panel("commands", "The same from a terminal", [where, Code(command), Code(curl)])


def _upload_page(lab: Lab, caller: Caller) -> Page:
    then = "/new?model={model}&file_name={file_name}"
    upload = Action("Upload", "POST /api/v1/inspections", sends="files", then=then)
    form = Form([Field("model", "Drop a model here", "files", example=_FORMATS)], upload)
    rows = [
        [
            Cell(naming.model_label(each), url=href("new", model=each.id)),
            cells.when(each.created_at),
        ]
        for each in catalog.list_models(lab, caller.project_id, 10)
    ]
    known = Panel("known", "Or take one that the lab has", [Table(["model", "uploaded"], rows)])
    return Page("New run", [Panel("upload", "", [form]), *[known] * bool(rows)])


@router.get("")
def new_run_page(lab: TheLab, caller: Submitter, request: Request, model: str = "") -> Response:
    if not model:
        return respond(request, _upload_page(lab, caller))
    entry = catalog.get_entry(lab, caller.project_id, model)
    manifest, signature = model_service.get_layout(lab, caller.project_id, entry.id)
    hosts, given = host_service.all_hosts(lab, caller), request.query_params
    file_name = given.get("file_name") or entry.file_name
    try:
        unchanged = parse_spec(_inputs_to_copy(lab, caller, given)[0])
        usual = inspections.plan_model(lab, caller.project_id, entry.id, unchanged)
    except InputError:  # The preview says why.
        usual = None
    stored = data_sets.list_data_sets(lab, caller.project_id)
    sizes = [] if manifest.only_loops else _size_fields(given, signature, usual)
    form = _run_form(given, hosts, _loop_fields(given, manifest, signature) + sizes, stored)
    parts: list[Part] = [form]
    if file_name != entry.file_name:
        known = f"The lab already has this file, as {naming.model_label(entry)}. It is one model, "
        parts.insert(0, [Line(f"{known}so the two share results. This run is called {file_name}.")])
    if not any(host.state in ("idle", "busy") for host in hosts):
        waits = "No host is available, so the run will wait. Start one with `onnxlab worker`."
        parts.insert(0, [Line(waits, "warning")])
    panels = [Panel("choices", "What to measure", parts, half=True)]
    panels += _preview(lab, caller, request, file_name, manifest, form)
    label = naming.model_label(entry) if file_name == entry.file_name else file_name
    about = [Cell(label, url=naming.model_url(entry))]
    return respond(
        request, Page("New run", panels, about=[*about, Cell("Another model", url="/new")])
    )


@router.post("", status_code=202)
def start_run(lab: TheLab, caller: Submitter, request: Request) -> Run:
    given = request.query_params
    return submission.submit(
        lab, caller.project_id, _new_run(lab, caller, given), kind=_kind(given)
    )
