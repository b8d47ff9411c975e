"""The Compare page, for any two versions, configurations or pools."""

from collections.abc import Iterator, Mapping, Sequence

from fastapi import APIRouter, Request, Response

from onnxlab.errors import InputError, listing
from onnxlab.report.cells import href
from onnxlab.report.models.diff import diff_section
from onnxlab.report.sections import Line, notice_line, small_print
from onnxlab.report.table import Cell
from onnxlab.schema.latest_results import ModelEntry, Pair
from onnxlab.schema.spec import Spec
from onnxlab_api.context import Lab
from onnxlab_api.hosts import service as host_service
from onnxlab_api.models import catalog, inspections
from onnxlab_api.results import latest_results, side_by_side
from onnxlab_api.results.side_by_side import Choice
from onnxlab_api.web.dependencies import TheLab, Viewer
from onnxlab_dashboards.pages.interleaving import measure_buttons
from onnxlab_dashboards.panels import comparison, naming
from onnxlab_dashboards.panels.heat_map import Grid
from onnxlab_dashboards.rendering import respond
from onnxlab_dashboards.view import Field, Form, Page, Panel, Part

_MAX_OFFERED = 200
_MAX_MEASURED = 50
_CHOOSE = "Choose two models, two kinds of hardware, or two configurations. "
_CHOOSE += "What only one side names holds for both."
_NO_PAIRS = "These have not both been measured on the same inputs."

router = APIRouter()


def _label(entry: ModelEntry) -> str:
    """Name a model, with every other name under which someone may look for the same file."""
    others = entry.other_names if entry.version else entry.other_file_names
    return naming.model_label(entry) + f", also {listing(others, 3)}" * bool(others)


def _as_query(side: str, choice: Choice) -> dict[str, str | None]:
    return {side: choice.model, f"{side}_pool": choice.pool, f"{side}_setting": choice.setting}


def _side_panel(name: str, choice: Choice, options: Sequence[Mapping[str, str]]) -> Panel:
    labels = "Model", "Hardware", "Configuration"
    fields = [
        Field(key, label, "select", chosen or "", {"": "any", **offered})
        for (key, chosen), label, offered in zip(
            _as_query(name, choice).items(), labels, options, strict=True
        )
    ]
    return Panel(name, name.capitalize(), [Form(fields, steers=True)], half=True)


def _still_offered(
    choice: Choice, pools: Mapping[str, str], configurations: Mapping[str, str]
) -> Choice:
    """Drop a pool or a configuration that was chosen for another model and is not offered now."""
    pool = choice.pool if choice.pool in pools else None
    return Choice(choice.model, pool, choice.setting if choice.setting in configurations else None)


def _unexplained(found: Sequence[Pair]) -> list[Pair]:
    """Return the pairs whose latency changed, unless causes were found for some."""
    changed = [pair for pair in found if pair.comparison.verdict in ("slower", "faster")]
    return [] if comparison.causes(found) else changed


def _explanation_panels(
    lab: Lab, project_id: int, base: ModelEntry, candidate: ModelEntry, found: Sequence[Pair]
) -> Iterator[Panel]:
    if causes := comparison.causes(found):
        yield Panel("causes", "Causes", causes)
    elif _unexplained(found) and base != candidate:
        about = "Causes are found by a run that interleaves the two, with this base as its base."
        yield Panel("causes", "Causes", [small_print(about)])
    if base != candidate:
        try:
            diff = inspections.diff_models(lab, project_id, base.id, candidate.id, Spec())
            parts = diff_section(diff, base.file_name, candidate.file_name).parts
        except InputError as error:
            parts = [[notice_line(error)]]
        yield Panel("diff", "How the graphs differ", parts)


@router.get("/compare")
def compare_page(
    lab: TheLab,
    caller: Viewer,
    request: Request,
    base: str | None = None,
    base_pool: str | None = None,
    base_setting: str | None = None,
    candidate: str | None = None,
    candidate_pool: str | None = None,
    candidate_setting: str | None = None,
) -> Response:
    project_id = caller.project_id
    given = (
        Choice(base, base_pool, base_setting),
        Choice(candidate, candidate_pool, candidate_setting),
    )
    chosen = base or candidate, candidate or base
    named = [catalog.get_entry(lab, project_id, each) for each in chosen if each]
    subjects = named or catalog.measured_models(lab, project_id, _MAX_MEASURED)
    known = latest_results.of_models(lab, project_id, [each.id for each in subjects])
    offered = (*catalog.list_models(lab, project_id, _MAX_OFFERED), *named)
    options = [
        dict(sorted(((each.id, _label(each)) for each in offered), key=lambda o: o[1])),
        Grid(subjects, known, host_service.all_hosts(lab, caller)).pools,
        dict(
            sorted({s.setting: naming.configuration(s) for s in known}.items(), key=lambda o: o[1])
        ),
    ]
    given = _still_offered(given[0], *options[1:]), _still_offered(given[1], *options[1:])
    left, right = given[0].completed(given[1]), given[1].completed(given[0])
    panels = [_side_panel("base", given[0], options), _side_panel("candidate", given[1], options)]
    if left == right:
        hint = _CHOOSE if offered else "There is nothing to compare yet. Choose New run first."
        panels.append(Panel("pairs", "", [[Line(hint)]]))
        return respond(request, Page("Compare", panels))
    found = side_by_side.compare_sides(lab, project_id, left, right, known)
    table = comparison.pairs_table(found, {} if named else {e.id: e for e in subjects}, _NO_PAIRS)
    method = comparison.method_lines(found, across_pools=left.pool != right.pool)
    parts: list[Part] = [[*method, *comparison.other_outputs(found)], table]
    unsettled = [
        p for p in found if not p.comparison.rounds or p.comparison.verdict == "inconclusive"
    ]
    if unsettled or not found:
        again = unsettled and all(pair.interleaved for pair in unsettled)
        label = "Measure them again" if again else "Measure them interleaved"
        parts += measure_buttons(lab, caller, (left, right), unsettled, known, label)
    elif left.model != right.model and (changed := _unexplained(found)):
        parts += measure_buttons(lab, caller, (left, right), changed, known, "Find the causes")
    panels.append(Panel("pairs", "Median latency", parts))
    panels += _explanation_panels(lab, project_id, named[0], named[1], found) if named else []
    mirrored = _as_query("base", given[1]) | _as_query("candidate", given[0])
    swap = Cell("Swap the sides", url=href("compare", **mirrored))
    return respond(request, Page("Compare", panels, about=[swap]))
