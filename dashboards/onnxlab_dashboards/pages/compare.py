"""Any two versions, configurations or pools."""

from collections.abc import Iterator, Mapping, Sequence

from fastapi import APIRouter, Request, Response

from onnxlab.errors import InputError
from onnxlab.report.diff import diff_section
from onnxlab.report.outline import Line
from onnxlab.spec import Spec
from onnxlab.standings import ModelEntry, Pair, Standing
from onnxlab_api.lab import catalog, contrast, fleet, inspections, runs, standings
from onnxlab_api.lab.access import Caller
from onnxlab_api.lab.context import Lab
from onnxlab_api.lab.contrast import Choice
from onnxlab_api.routes.dependencies import TheLab, Viewer
from onnxlab_dashboards.pages.runs import measuring
from onnxlab_dashboards.panels import cells, pairs
from onnxlab_dashboards.panels.heat_map import Grid
from onnxlab_dashboards.rendering import respond
from onnxlab_dashboards.sheets import parts_of, said
from onnxlab_dashboards.view import Action, Cell, Field, Form, Page, Panel, Part, href

_MOST_OFFERED = 200
_MOST_MEASURED = 50
_CHOOSE = "Choose two models, two kinds of hardware, or two configurations. "
_CHOOSE += "What only one side names holds for both."
_NO_PAIRS = "These have not both been measured on the same inputs."

router = APIRouter()


def _side(name: str, choice: Choice, options: Sequence[Mapping[str, str]]) -> Panel:
    labels = "Model", "Hardware", "Configuration"
    keys = name, f"{name}_pool", f"{name}_setting"
    fields = [
        Field(key, label, "select", chosen or "", {"": "any", **offered})
        for key, label, chosen, offered in zip(
            keys, labels, vars(choice).values(), options, strict=True
        )
    ]
    return Panel(name, name.capitalize(), [Form(fields, steers=True, follows=True)], half=True)


def _offer(
    lab: Lab, caller: Caller, base: Choice, candidate: Choice, known: Sequence[Standing], label: str
) -> list[Part]:
    """To measure the two interleaved, on the inputs that the base last had."""
    if not (base.model and candidate.model) or base.pool != candidate.pool:
        return []
    if base.model != candidate.model and base.setting != candidate.setting:
        return [said("A run interleaves two models or two configurations, not both at once.")]
    if "submitter" not in caller.roles:
        return [said("A submitter can measure them interleaved from here.")]
    other = base.model if base.model != candidate.model else None
    keys: dict[str, object] = {"on": [f"pool={base.pool}"] if base.pool else []}
    chosen = [each for each in known if each.setting in (base.setting, candidate.setting)]
    if len({(str(s.session_options), s.provider) for s in chosen}) > len(
        {s.provider for s in chosen}
    ):
        return [said("One run has one set of session options, so it cannot interleave these.")]
    for key, field in (("runtimes", "runtime"), ("providers", "provider"), ("levels", "level")):
        keys[key] = sorted({getattr(each, field) for each in chosen}) or None
    keys["threads"] = sorted({each.threads for each in chosen}) or None
    keys["session_options"] = chosen[0].session_options if chosen else None
    if like := max(filter(base.admits, known), key=lambda each: each.at, default=None):
        run = runs.get_run(lab, caller.project_id, like.run)
        spec = Spec.model_validate(run.spec.model_dump(include=inspections.SIZE_KEYS) | keys)
        return [measuring(label, run, spec, candidate.model, other)]
    body = {"model": candidate.model, "base": other, "spec": keys}
    return [Form(action=Action(label, "POST /api/v1/comparisons", body, then="/runs/{id}"))] * bool(
        other
    )


def _unexplained(found: Sequence[Pair]) -> bool:
    changed = any(pair.comparison.verdict in ("slower", "faster") for pair in found)
    return changed and not pairs.causes(found)


def _why(
    lab: Lab, project_id: int, base: ModelEntry, candidate: ModelEntry, found: Sequence[Pair]
) -> Iterator[Panel]:
    if causes := pairs.causes(found):
        yield Panel("causes", "Causes", causes)
    elif _unexplained(found) and base != candidate:
        about = "Causes are found by a run that interleaves the two, with this base as its base."
        yield Panel("causes", "Causes", [said(about)])
    if base != candidate:
        try:
            diff = inspections.diff_models(lab, project_id, base.id, candidate.id, Spec())
            parts = parts_of(diff_section(diff, base.file_name, candidate.file_name))
        except InputError as error:
            parts = [cells.problem(error)]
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
    left, right = given[0].completed(given[1]), given[1].completed(given[0])
    named = [catalog.get_entry(lab, project_id, each) for each in (left.model, right.model) if each]
    subjects = named or catalog.measured_models(lab, project_id, _MOST_MEASURED)
    known = standings.of_models(lab, project_id, [each.id for each in subjects])
    offered = (*catalog.list_models(lab, project_id, _MOST_OFFERED), *named)
    options = [
        dict(sorted(((each.id, cells.model_label(each)) for each in offered), key=lambda o: o[1])),
        Grid(subjects, known, fleet.all_hosts(lab, caller)).pools,
        dict(sorted({s.setting: cells.setting(s) for s in known}.items(), key=lambda o: o[1])),
    ]
    panels = [_side("base", given[0], options), _side("candidate", given[1], options)]
    if left == right:
        hint = _CHOOSE if offered else "There is nothing to compare yet. Choose New run first."
        panels.append(Panel("pairs", "", [[Line(hint)]]))
        return respond(request, Page("Compare", panels))
    found = contrast.contrast(lab, project_id, left, right, known)
    sheet = pairs.pairs_sheet(found, {} if named else {e.id: e for e in subjects}, _NO_PAIRS)
    method = pairs.method(found, across_pools=left.pool != right.pool)
    parts: list[Part] = [[*method, *pairs.other_outputs(found)], sheet]
    unsettled = not found or any(
        not pair.comparison.rounds or pair.comparison.verdict == "inconclusive" for pair in found
    )
    label = "Measure them interleaved" if unsettled else "Find the causes"
    if unsettled or (left.model != right.model and _unexplained(found)):
        parts += _offer(lab, caller, left, right, known, label)
    panels.append(Panel("pairs", "Median latency", parts))
    panels += _why(lab, project_id, named[0], named[1], found) if named else []
    mirrored = {"base": candidate, "base_pool": candidate_pool, "base_setting": candidate_setting}
    mirrored |= {"candidate": base, "candidate_pool": base_pool, "candidate_setting": base_setting}
    swap = Cell("Swap the sides", url=href("compare", **mirrored))
    return respond(request, Page("Compare", panels, about=[swap]))
