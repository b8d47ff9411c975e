"""The list of models, and each one's page."""

from collections.abc import Iterator
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import RedirectResponse

from onnxlab.errors import InputError, UnreachableError, listing
from onnxlab.report import cells
from onnxlab.report.cells import href, name_url
from onnxlab.report.lab import series as series_report
from onnxlab.report.lab.names import data_sets_table, remarks
from onnxlab.report.models.inspection import model_outline
from onnxlab.report.sections import Line, notice_line, small_print
from onnxlab.report.table import Cell, Table
from onnxlab.schema.alerts import UNRESOLVED
from onnxlab.schema.latest_results import ModelEntry
from onnxlab.schema.names import NameInfo
from onnxlab.schema.run_filter import RunFilter
from onnxlab.schema.spec import Spec
from onnxlab.schema.wording import ABSENT, size_text
from onnxlab_api.access.permissions import Caller
from onnxlab_api.alerts import service as alert_service
from onnxlab_api.context import Lab
from onnxlab_api.gate import badges, names
from onnxlab_api.hosts import service as host_service
from onnxlab_api.models import catalog, data_sets, inspections, variants
from onnxlab_api.models import service as model_service
from onnxlab_api.results import latest_results
from onnxlab_api.runs import service as run_service
from onnxlab_api.watch import schedules
from onnxlab_api.watch import service as watch_service
from onnxlab_api.web.dependencies import NameToFind, TheLab, Viewer
from onnxlab_dashboards.pages.paging import paged
from onnxlab_dashboards.panels import listings, naming
from onnxlab_dashboards.panels.heat_map import Grid, heat_map
from onnxlab_dashboards.panels.history import (
    history_chart,
    points_table,
    tracked_panels,
    versions_table,
)
from onnxlab_dashboards.panels.name_changes import badge_panel
from onnxlab_dashboards.panels.names import policy_parts, schedule_parts, settings_url
from onnxlab_dashboards.panels.quality import quality_history
from onnxlab_dashboards.panels.runtime_support import runtime_support_table
from onnxlab_dashboards.panels.variants import download_link, origin_panel, variants_panel
from onnxlab_dashboards.rendering import lab_url, respond
from onnxlab_dashboards.view import Field, Form, Link, Links, Page, Panel, Part

_PER_PAGE = 50
_NAMES_PER_PAGE = 25
_MAX_VERSIONS = 200
_MAX_POINTS = 500
_MAX_ALERTS = 5
_NO_NAMES = "A name keeps a model's versions. Start one with `onnxlab check MODEL --name NAME`."

router = APIRouter()


def _file_names(entry: ModelEntry) -> str:
    others = entry.other_file_names
    return entry.file_name + f" (also uploaded as {listing(others, 3)})" * bool(others)


def model_tabs_page(entry: ModelEntry, caller: Caller, tab: str, panels: list[Panel]) -> Page:
    """Return the page that a model's tabs share: overview and graph."""
    tabs = [
        Link("Overview", naming.model_url(entry), tab == "Overview"),
        Link("Graph", naming.model_url(entry, "graph"), tab == "Graph"),
    ]
    about = [Cell(_file_names(entry)), Cell(size_text(entry.size_bytes)), Cell(entry.id[:19])]
    for name in entry.other_names:
        about.append(Cell(f"Also a version of {name}", url=href("models", entry.id, name=name)))
    if "submitter" in caller.roles:
        about.append(Cell("Run it", url=href("new", model=entry.id)))
        about.append(Cell("Tune it", url=href("new", model=entry.id, objective="latency")))
    about.append(Cell("Compare it", url=href("compare", candidate=entry.id)))
    about.append(download_link(entry.id))
    badge = Cell("baseline", tone="best") if entry.baseline else None
    title = naming.model_label(entry) if entry.version else entry.file_name
    return Page(title, panels, badge, about, tabs)


def _names_table(found: list[NameInfo], empty: str) -> Table:
    rows = []
    for info in found:
        own = [
            [
                Cell(each.target_branch),
                naming.commit(each.baseline.commit, each.baseline.repository),
                cells.when(each.baseline.baseline_since),
                naming.commit(each.pinned.commit, each.pinned.repository)
                if each.pinned
                else Cell(ABSENT),
            ]
            for each in info.baselines
        ]
        name = Cell(info.name, url=name_url(info.name))
        rows += [[name, *row] for row in own or [[Cell(ABSENT)] * 4]]
    return Table(["name", "branch", "baseline", "since", "pinned"], rows, empty=empty)


@router.get("/models")
def models_page(
    lab: TheLab,
    caller: Viewer,
    request: Request,
    search: str = "",
    archived: bool = False,
) -> Response:
    def read_models(limit: int, before: str | None) -> tuple[list[ModelEntry], str | None]:
        listed = catalog.list_models(lab, caller.project_id, limit + 1, before, search.strip())
        return listed[:limit], listed[limit - 1].id if listed[limit:] else None

    def read_names(limit: int, after: str | None) -> tuple[list[NameInfo], str | None]:
        page = names.list_names(
            lab, caller.project_id, limit, after, search.strip(), archived=archived
        )
        return page.names, page.next

    found, older = paged(request, ["models"], "before", _PER_PAGE, read_models)
    named, more = paged(request, ["names"], "after", _NAMES_PER_PAGE, read_names)
    rows = [
        [
            *(naming.model(each), Cell(_file_names(each))),
            *(cells.size(each.size_bytes), cells.when(each.created_at)),
        ]
        for each in found
    ]
    empty = "Nothing matches." if search else "There are none yet. Choose New run to upload one."
    table = Table(["model", "file", "size", "uploaded"], rows, empty=empty)
    fields = [Field("search", "Search", value=search, example="a name, file or id")]
    form = Form([*fields, Field("archived", "Archived names", "flag", archived)], steers=True)
    names_table = _names_table(named, "No name is archived." if archived else _NO_NAMES)
    panels = [
        Panel("filters", "", [form]),
        Panel("names", "Archived names" if archived else "Names", [names_table, more]),
        Panel("models", "Uploads", [table, older]),
        Panel(
            "data-sets",
            "Data sets",
            [data_sets_table(data_sets.list_data_sets(lab, caller.project_id))],
        ),
    ]
    return respond(request, Page("Models", panels))


@router.get("/names/{name}")
def name_page(lab: TheLab, caller: Viewer, name: NameToFind) -> Response:
    """Redirect to the name's baseline, so that the name's URL holds while its baseline moves."""
    info = names.get_name(lab, caller.project_id, name)
    versions = [each.baseline for each in info.baselines]
    versions += names.list_versions(lab, caller.project_id, name, 1).versions
    if not versions:
        return RedirectResponse(settings_url(info.name), 303)
    return RedirectResponse(href("models", versions[0].model.id, name=info.name), 303)


def _watch_panels(lab: Lab, project_id: int, info: NameInfo) -> Iterator[Panel]:
    name = info.name
    alerts = alert_service.list_alerts(lab, project_id, _MAX_ALERTS, None, UNRESOLVED, name)
    table = listings.alerts_table(alerts.alerts, "None is unresolved.")
    more = "More of its alerts" if alerts.next else "All its alerts"
    every = Links([Link(more, href("alerts", name=name, state="all"))])
    yield Panel("alerts", f"Unresolved alerts of {name}", [table, every])
    change = Links([Link("Change it in Settings", settings_url(name))])
    yield Panel("policy", f"Policy of {name}", [*policy_parts(info), change], half=True)
    latest = schedules.latest_run(lab, project_id, name)
    parts = schedule_parts(schedules.get_schedule(lab, project_id, name), latest)
    change = Links([Link("Change it in Settings", settings_url(name, "schedule"))])
    yield Panel("schedule", f"Schedule of {name}", [*parts, change], half=True)


def _name_panels(lab: Lab, caller: Caller, request: Request, info: NameInfo) -> Iterator[Panel]:
    needs_token = badges.needs_token(lab, caller)
    yield badge_panel(info, caller, lab_url(lab, request), needs_token=needs_token)
    change = Link("Rename, archive or remove it in Settings", settings_url(info.name, "changes"))
    yield Panel("name", f"The name {info.name}", [remarks(info), Links([change])], half=True)


def _history_panels(
    lab: Lab, project_id: int, info: NameInfo, series_id: int | None
) -> Iterator[Panel]:
    name = info.name
    versions = names.list_versions(lab, project_id, name, _MAX_VERSIONS).versions
    listed = watch_service.list_series(lab, project_id, name, _MAX_VERSIONS, None).series
    parts: list[Part] = [small_print("A check on its target branch gives the first point.")]
    if listed:
        ids = [each.id for each in listed]
        shown = series_id or max(watch_service.with_a_history(lab, ids) or ids)
        found = watch_service.get_series(lab, project_id, name, shown, _MAX_POINTS, None)
        options = {
            str(s.id): f"{s.hardware}: {series_report.series_label(s)} ({s.target_branch})"
            for s in listed
        }
        choice = Field("series", "Series", "select", str(found.series.id), options)
        repositories = {each.commit: each.repository for each in versions}
        parts = [Form([choice], steers=True), history_chart(found)]
        parts += [[*series_report.findings(found)], points_table(found, repositories)]
    yield Panel("history", "Latency over time", parts)
    yield from tracked_panels(found) if listed else ()
    if listed and (drawn := quality_history(found)):
        yield Panel("quality", "Quality over time", drawn)
    baselines = {each.target_branch: each.baseline for each in info.baselines}
    yield Panel("versions", f"Versions of {info.name}", [versions_table(versions, baselines)])


@router.get("/models/{model_id}")
def model_page(
    lab: TheLab,
    caller: Viewer,
    request: Request,
    model_id: str,
    name: str = "",
    series: Annotated[int | None, Query(ge=1, lt=2**31)] = None,
) -> Response:
    project_id, hosts = caller.project_id, host_service.all_hosts(lab, caller)
    entry = catalog.get_entry(lab, project_id, model_id, name)
    found = latest_results.of_models(lab, project_id, [entry.id])
    panels: list[Panel] = []
    if entry.version:
        info = names.get_name(lab, project_id, entry.version.name)
        panels += [
            *_history_panels(lab, project_id, info, series),
            *_watch_panels(lab, project_id, info),
            *_name_panels(lab, caller, request, info),
        ]
        panels[:0] = [Panel("remarks", "", [remarks(info)])] * bool(info.archived_at)
    if origin := model_service.get_model(lab, project_id, entry.id).origin:
        panels.insert(0, origin_panel(origin))
    may_run, empty = "submitter" in caller.roles, "It has not been measured. Choose Run it."
    best = heat_map(Grid([entry], found, hosts), empty, may_run=may_run)
    panels.append(Panel("map", "Best correct latency", [best]))
    if family := variants.of_model(lab, project_id, entry.id).variants:
        panels.append(variants_panel(family))
    if (manifest := model_service.get_layout(lab, project_id, entry.id)[0]).parts:
        text = f"Its graphs are {listing(manifest.parts.values())}. What follows, and the tab "
        panels.append(Panel("parts", "", [[Line(f"{text}Graph, is of {manifest.graph} alone.")]]))
    inspection = None
    try:
        inspection = inspections.inspect_model(lab, project_id, entry.id, Spec())
    except (InputError, UnreachableError) as error:
        panels.append(Panel("inspection", "In the file", [[notice_line(error)]]))
    if inspection:
        overview, operators, findings = model_outline(inspection)
        panels.append(Panel("inspection", "In the file", overview.parts, half=True))
        panels.append(Panel.of("operators", operators, half=True))
        panels.append(Panel.of("findings", findings, half=True))
    loading = runtime_support_table(inspection, hosts, found)
    panels.append(Panel("runtimes", "Runtimes", [loading], half=inspection is not None))
    latest = run_service.list_runs(lab, project_id, 10, wanted=RunFilter(model=entry.id)).runs
    if latest:
        every = Links([Link("All its runs", href("runs", model=entry.id))])
        panels.append(Panel("runs", "Latest runs", [listings.runs_table(latest, ""), every]))
    return respond(request, model_tabs_page(entry, caller, "Overview", panels))
