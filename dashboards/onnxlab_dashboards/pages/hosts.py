"""The lab's hosts, side by side and one by one."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from fastapi import APIRouter, Request, Response

from onnxlab.report import cells
from onnxlab.report.cells import href
from onnxlab.report.lab import hardware
from onnxlab.report.lab.hardware import hardware_label as hardware_text
from onnxlab.report.lab.listings import confinement_level, time_left
from onnxlab.report.sections import Line, small_print
from onnxlab.report.table import Cell, Table
from onnxlab.schema.hosts import HostInfo
from onnxlab.schema.wording import ABSENT, counted, figure, local_time
from onnxlab_api.access.permissions import Caller
from onnxlab_api.context import Lab
from onnxlab_api.hosts import service as host_service
from onnxlab_api.hosts.service import Activity
from onnxlab_api.models import catalog
from onnxlab_api.results import latest_results
from onnxlab_api.web.dependencies import TheLab, Viewer
from onnxlab_dashboards import charts
from onnxlab_dashboards.pages.paging import paged
from onnxlab_dashboards.panels import heat_map, naming
from onnxlab_dashboards.rendering import lab_url, respond
from onnxlab_dashboards.view import (
    Action,
    Chart,
    Field,
    Form,
    Link,
    Links,
    Page,
    Panel,
    Part,
)

_PER_PAGE = 25
_MAX_MODELS = 20
_LIVE_S = 15

router = APIRouter(prefix="/hosts")


def _current_job(host: HostInfo, activities: Mapping[str, Activity]) -> Cell:
    if not (host.run and host.id in activities):
        return Cell("another project's" if host.state in ("busy", "draining") else ABSENT)
    subject, progress = activities[host.id]
    status = progress.stage + time_left(progress) if progress else "starting"
    return Cell(subject, url=href("runs", host.run), note=status)


def _row(host: HostInfo, activities: Mapping[str, Activity]) -> list[Cell]:
    calibrations = host.survey.calibrations if host.survey else []
    noise = next((each.noise_pct for each in calibrations if each.provider == "cpu"), None)
    seen = f"seen {local_time(host.last_seen_at)}" if host.state == "offline" else ""
    size = f"{counted(host.profile.usable_cpus, 'CPU')}, {host.profile.memory_mb / 1024:.0f} GiB"
    labels = ", ".join(f"{key}={value}" for key, value in host.labels.items())
    providers = dict.fromkeys(name for each in host.runtimes for name in each.provider_labels)
    runtimes = ", ".join(f"{each.name} {each.version or 'broken'}" for each in host.runtimes)
    return [
        Cell(host.name, url=href("hosts", host.id), note=labels),
        *(naming.state(host.state, seen), _current_job(host, activities)),
        Cell(hardware_text(host.profile), note=size),
        Cell(", ".join(providers) or ABSENT, note=runtimes),
        hardware.noise(noise),
        cells.number(host.hourly_price),
        Cell(confinement_level(host.profile)),
    ]


def _suite_chart(hosts: list[HostInfo]) -> list[Chart]:
    lines = defaultdict(list)
    for host in hosts:
        for each in host.survey.suite if host.survey else ():
            if each.p50_ms:
                name = f"{host.name}, {each.provider}"
                name += f" ({each.runtime})" * (each.runtime != "default")
                spread, label = (each.p50_low_ms, each.p50_high_ms), f"{figure(each.p50_ms)} ms"
                lines[name].append(
                    charts.Dot(each.workload, each.p50_ms, *spread, f"{name}\n{label}")
                )
    if not 1 < len(lines) <= charts.MAX_LINES:
        return []
    traces = [charts.trace(name, dots, number) for number, (name, dots) in enumerate(lines.items())]
    y = charts.log_axis("p50 ms")
    drawn = charts.figure(traces, charts.axis("", type="category"), y)
    drawn["layout"] |= {"scattermode": "group", "scattergap": 0.6}
    return [Chart("Lower is faster. The scale is logarithmic.", drawn)]


def _calibration_panels(hosts: list[HostInfo]) -> Iterator[Panel]:
    calibration, suite = hardware.calibration_sections(hosts)
    yield Panel("suite", suite.title, [*_suite_chart(hosts), *suite.parts])
    yield Panel.of("calibration", calibration)


def _shared_models(lab: Lab, caller: Caller) -> Panel:
    """Return a heat map of the models that were measured on several kinds of hardware."""
    hosts = host_service.all_hosts(lab, caller)
    models = catalog.measured_models(lab, caller.project_id, _MAX_MODELS)
    found = latest_results.of_models(lab, caller.project_id, [each.id for each in models])
    pools = defaultdict(set)
    for each in found:
        pools[each.task].add(each.pool)
    grid = heat_map.Grid(models, [each for each in found if len(pools[each.task]) > 1], hosts)
    empty = "No model has run on two kinds of hardware. A run with no target goes to every kind."
    table = heat_map.heat_map(grid, empty, may_run="submitter" in caller.roles)
    two = dict(zip(("base_pool", "candidate_pool"), grid.pools, strict=False))
    more: list[Part] = [
        heat_map.LEGEND,
        Links([Link("Compare two of them", href("compare", **two))]),
    ]
    return Panel("map", "Shared models", [table, *more] if table.rows else [table])


@router.get("")
def hosts_page(lab: TheLab, caller: Viewer, request: Request) -> Response:
    def read(limit: int, after: str | None) -> tuple[list[HostInfo], str | None]:
        page = host_service.list_hosts(lab, caller, limit, after)
        return page.hosts, page.next

    hosts, more = paged(request, ["hosts", "suite", "calibration"], "after", _PER_PAGE, read)
    activities = host_service.activities(lab, hosts)
    header = ["host", "state", "job", "hardware", "providers", "noise", "price an hour"]
    header.append("confinement")
    url = lab_url(lab, request)
    empty = f"No host has joined. On one, set ONNXLAB_URL to {url}, and ONNXLAB_TOKEN if the lab"
    empty += " has tokens, and run `onnxlab worker`."
    table = Table(header, [_row(host, activities) for host in hosts], empty=empty)
    panels = [Panel("hosts", "", [table, more])]
    panels += [*_calibration_panels(hosts), _shared_models(lab, caller)] if hosts else []
    return respond(request, Page("Hosts", panels, live_s=_LIVE_S))


def _admin_buttons(host: HostInfo) -> list[Form]:
    path = href("api", "v1", "hosts", host.id)
    if host.state == "offline":
        question = (
            f"Remove {host.name}? Its results stay, and it returns if its worker starts again."
        )
        return [Form(action=Action("Remove", f"DELETE {path}", then="/hosts", confirm=question))]
    drained = host.state in ("drained", "draining")
    asked = {"id": "The host will calibrate when it is next idle."}
    return [
        Form(action=Action("Drain", f"POST {path}/drain", enabled=not drained)),
        Form(action=Action("Resume", f"POST {path}/resume", enabled=drained)),
        Form(action=Action("Calibrate again", f"POST {path}/calibrate", shows=asked)),
    ]


@router.get("/{name}")
def host_page(lab: TheLab, caller: Viewer, request: Request, name: str) -> Response:
    host, admin = host_service.get_host(lab, caller, name), "admin" in caller.roles
    about = hardware.host_table(host.profile, host.runtimes)
    panels = [Panel("profile", "Hardware and runtimes", [about]), *_calibration_panels([host])]
    if host.state == "offline":
        text = f"It was last seen at {local_time(host.last_seen_at)}. Run `onnxlab worker` on it."
        panels.insert(0, Panel("offline", "", [[Line(text, "warning")]]))
    if admin:
        price = Field("hourly_price", "Price an hour", value=f"{host.hourly_price or ''}")
        save = Action(
            "Save", f"PUT {href('api', 'v1', 'hosts', host.id, 'price')}", shows={"id": "Saved."}
        )
        unit = small_print(
            "Use one currency for all hosts. The lab works out the cost of inferences from it."
        )
        panels.append(Panel("price", "Price", [Form([price], save), unit]))
    facts = [Cell(hardware_text(host.profile)), *(Cell(f"{k}={v}") for k, v in host.labels.items())]
    facts += [_current_job(host, host_service.activities(lab, [host]))] if host.run else []
    forms = _admin_buttons(host) if admin else []
    page = Page(host.name, panels, naming.state(host.state), facts, forms=forms, live_s=_LIVE_S)
    return respond(request, page)
