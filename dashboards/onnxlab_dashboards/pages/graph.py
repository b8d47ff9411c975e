"""A model's graph in Netron, coloured by a profile."""

import json
import re
from dataclasses import asdict, dataclass
from functools import cache
from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import HTMLResponse
from markupsafe import Markup

from onnxlab.errors import NotFoundError
from onnxlab.explain.node_times import GraphKind, NodeTimes, nodes_of
from onnxlab.gate.quality import faults_text
from onnxlab.report.cells import href
from onnxlab.report.sections import Line, notice_line, small_print
from onnxlab.schema.profiles import Profile
from onnxlab.schema.quality import Faults
from onnxlab_api.context import Lab
from onnxlab_api.models import catalog, inspections
from onnxlab_api.models import service as model_service
from onnxlab_api.runs import profiles
from onnxlab_api.runs import service as run_service
from onnxlab_api.web.dependencies import TheLab, Viewer
from onnxlab_dashboards.assets import NETRON
from onnxlab_dashboards.pages.models import model_tabs_page
from onnxlab_dashboards.pages.results import no_profile_panel
from onnxlab_dashboards.panels import colouring
from onnxlab_dashboards.panels.colouring import Colour
from onnxlab_dashboards.panels.evidence import result_page
from onnxlab_dashboards.panels.profile import kernels_table
from onnxlab_dashboards.rendering import HEADERS, respond
from onnxlab_dashboards.view import Field, Form, Frame, Link, Links, Panel, Part

_POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; "
    "object-src 'none'; base-uri 'none'; form-action 'none'; frame-ancestors 'self'"
)
_HOW = "Click a node for its attributes, weights and time. The menu has search and export."

router = APIRouter()


@dataclass(frozen=True)
class Drawing:
    """The parameters of the viewer's URL: which graph to draw, and how to colour it."""

    model: str
    result: str | None = None
    """The result whose profile colours the graph."""
    graph: GraphKind = "uploaded"
    colour: Colour = "operator"
    node: str | None = None
    """The label of the node to select."""

    def url(self, file: str) -> str:
        return href("viewer", file, **asdict(self))

    @property
    def optimized_in(self) -> str | None:
        """The result whose optimized graph is drawn. None for the uploaded graph."""
        return self.result if self.graph == "optimized" else None

    def times(self, lab: Lab, project_id: int) -> NodeTimes | None:
        if not self.result or self.colour == "error":
            return None
        profile = profiles.get_profile(lab, project_id, self.result)
        bodies = inspections.graph_bodies(lab, project_id, self.model, self.optimized_in)
        return NodeTimes(profile, self.graph, bodies)

    def faults(self, lab: Lab, project_id: int) -> Faults | None:
        if not self.result or self.colour != "error":
            return None
        return run_service.get_result(lab, project_id, self.result)[1].faults


Asked = Annotated[Drawing, Depends()]


@cache
def _netron_page() -> str:
    """Return Netron's page without its version, its date and its sidebar's link.

    With its version, Netron reports to Google Analytics. With its date, it stops working after 180
    days. The link is no script, but the content policy would take it for one.
    """
    page = (NETRON / "index.html").read_text("utf-8").replace(' href="javascript:void(0)"', "")
    return re.sub(r'<meta name="(version|date)"[^>]*>', "", page)


def _first_view(drawing: Drawing, lab: Lab, project_id: int) -> dict[str, object]:
    """Return what framed.js is to select and open once the graph is drawn."""
    times = drawing.times(lab, project_id)
    slowest = next(iter(times.own), None) if times else None
    opened = colouring.initially_open(times) if times else []
    return {"node": drawing.node, "slowest": slowest, "open": opened}


@router.get("/viewer/index.html")
def viewer(lab: TheLab, caller: Viewer, drawing: Asked) -> Response:
    """Serve Netron's page, with the model, the colours and the first selection added to it."""
    # Netron goes by how the whole address ends.
    file = drawing.url("model.onnx").removeprefix("/viewer/") + "&as=model.onnx"
    added = Markup('<meta name="file" content="{}"><meta name="identifier" content="model.onnx">')
    added += Markup('<meta name="onnxlab-view" content="{}">')
    added = added.format(file, json.dumps(_first_view(drawing, lab, caller.project_id)))
    added += Markup('<script src="/static/framed.js"></script>')
    if drawing.result and drawing.colour != "operator":
        added += Markup('<link rel="stylesheet" href="{}">').format(drawing.url("colours.css"))
    page = _netron_page().replace("</head>", f"{added}</head>")
    response = HTMLResponse(page, headers=HEADERS | {"Content-Security-Policy": _POLICY})
    # Without it, Netron asks another host where the reader is.
    response.set_cookie("consent", "1", path="/viewer/")
    return response


@router.get("/viewer/model.onnx")
def drawn_model(lab: TheLab, caller: Viewer, drawing: Asked) -> Response:
    """Serve the model that Netron draws, with the profile's notes on its nodes."""
    project_id, times = caller.project_id, drawing.times(lab, caller.project_id)
    annotations = (colouring.notes(times), colouring.titles(times)) if times else ({}, {})
    if faults := drawing.faults(lab, project_id):
        annotations = colouring.error_notes(faults), {}
    content = inspections.draw_model(
        lab, project_id, drawing.model, *annotations, drawing.optimized_in
    )
    return Response(content, 200, HEADERS, "application/octet-stream")


@router.get("/viewer/colours.css")
def colours(lab: TheLab, caller: Viewer, drawing: Asked) -> Response:
    rules = ""
    if times := drawing.times(lab, caller.project_id):
        named = set(colouring.titles(times).values())
        rules = colouring.stylesheet(colouring.fills(times, drawing.colour), named)
    elif faults := drawing.faults(lab, caller.project_id):
        rules = colouring.stylesheet(colouring.error_fills(faults))
    return Response(rules, 200, HEADERS, "text/css")


def _viewer(lab: Lab, project_id: int, drawing: Drawing) -> list[Part]:
    try:
        if drawing.result and drawing.graph == "optimized":
            with profiles.profile_file(lab, project_id, drawing.result, "optimized.onnx"):
                pass
        else:
            model_service.open_model(lab, project_id, drawing.model)
    except NotFoundError as error:
        return [[notice_line(error)]]
    url = drawing.url("index.html")
    return [Frame("The graph", url), small_print(_HOW), Links([Link("Fill the window", url)])]


@router.get("/models/{model_id}/graph")
def model_graph_page(
    lab: TheLab, caller: Viewer, request: Request, model_id: str, name: str = ""
) -> Response:
    entry = catalog.get_entry(lab, caller.project_id, model_id, name)
    parts = _viewer(lab, caller.project_id, Drawing(entry.id))
    if profiled := profiles.latest_profiled(lab, caller.project_id, entry.id):
        link = Link("Colour it by its latest profile", href("results", profiled, "graph"))
        parts.insert(0, Links([link]))
    else:
        parts.insert(0, small_print("To colour it by time, start a run with a profile."))
    return respond(request, model_tabs_page(entry, caller, "Graph", [Panel("graph", "", parts)]))


def _node_of(profile: Profile, number: int, graph: GraphKind) -> str | None:
    """Return the label of a kernel's node.

    For an inserted kernel, that is the node that it serves.
    """
    if not 0 <= number < len(profile.kernels):
        return None
    kernel = profile.kernels[number]
    return next(iter(nodes_of(kernel, graph)), kernel.beside)


def _error_panel(
    lab: Lab, project_id: int, result_id: str, faults: Faults, node: str | None
) -> Panel:
    first = node or next((each.node for each in faults.nodes), None)
    parts = _viewer(lab, project_id, Drawing(faults.model, result_id, colour="error", node=first))
    about = "This is the base's graph. A node's colour is the error that it adds by itself."
    return Panel(
        "graph",
        "",
        [[Line(faults_text(faults))], colouring.error_legend(), *parts, small_print(about)],
    )


@router.get("/results/{result_id}/graph")
def result_graph_page(
    lab: TheLab,
    caller: Viewer,
    request: Request,
    result_id: str,
    graph: GraphKind = "uploaded",
    colour: Colour = "time",
    kernel: int | None = None,
    node: str | None = None,
) -> Response:
    """Select a `kernel` by its place in the profile, or else a `node` by its label."""
    run, result = run_service.get_result(lab, caller.project_id, result_id)
    if result.faults and (colour == "error" or not result.profile):
        panels = [_error_panel(lab, caller.project_id, result.id, result.faults, node)]
        return respond(request, result_page(run, result, "Graph", panels))
    colour = "time" if colour == "error" else colour
    if not result.profile:
        parts = _viewer(lab, caller.project_id, Drawing(result.model))
        panels = [no_profile_panel(lab, caller, run, result), Panel("graph", "", parts)]
        return respond(request, result_page(run, result, "Graph", panels))
    profile = profiles.get_profile(lab, caller.project_id, result.id)
    graphs = {"uploaded": "as it was uploaded", "optimized": "as it ran"}
    if profile.of_other_graph:  # The lab draws only the first of a model's uploaded graphs.
        graph, graphs = "optimized", {"optimized": graphs["optimized"]}
    meanings = {"time": "measured time", "provider": "provider", "operator": "kind of operator"}
    meanings |= {"error": "error"} if result.faults else {}
    fields = [Field("graph", "Graph", "select", graph, graphs)]
    fields.append(Field("colour", "Colour by", "select", colour, meanings))
    node = node if kernel is None else _node_of(profile, kernel, graph)
    parts = _viewer(lab, caller.project_id, Drawing(result.model, result.id, graph, colour, node))
    if colour != "operator":
        parts.insert(0, colouring.legend(profile, colour))
    if colour == "time" and graph == "uploaded":
        text = "The nodes of a fusion share its colour. An If, Loop or Scan has only its own time, "
        text += "and the bar of each of its bodies has that of the nodes in it."
        if (inserted := profile.inserted_share or 0) >= 0.01:
            text += f" Kernels that onnxruntime inserted take {inserted:.0%} of the time, and are "
            text += "only in the graph as it ran."
        parts.append(small_print(text))
    limits = [each for each in profile.notes if each.code in ("no_node_times", "one_stage")]
    notes = [[notice_line(each, "warning")] for each in (*profile.warnings, *limits)]
    panels = [
        Panel("choices", "", [Form(fields, steers=True), *notes]),
        Panel("graph", "", parts),
        Panel("kernels", "The slowest kernels", [kernels_table(result.id, profile, most=8)]),
    ]
    return respond(request, result_page(run, result, "Graph", panels))
