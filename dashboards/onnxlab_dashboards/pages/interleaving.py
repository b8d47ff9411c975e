"""The buttons of the Compare page, which measure its rows again with both sides taking turns."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from onnxlab.errors import InputError, listing
from onnxlab.report.outline import Line
from onnxlab.report.repeating import combined, setting_keys
from onnxlab.schema.latest_results import Pair, Standing
from onnxlab.schema.spec import parse_spec
from onnxlab_api.access.permissions import Caller
from onnxlab_api.context import Lab
from onnxlab_api.results.side_by_side import Choice
from onnxlab_api.runs import service as runs
from onnxlab_dashboards.pages.measuring import inputs_like, measuring
from onnxlab_dashboards.panels import cells
from onnxlab_dashboards.sheets import said
from onnxlab_dashboards.view import Action, Form, Part

_MOST_BUTTONS = 8

Group = list[Standing]
"""What one run is to measure again. It takes the hardware and the inputs of the first."""


def _options(standing: Standing) -> str:
    """Standings of two models share a run only if they share this."""
    return repr((standing.provider, standing.provider_options, standing.session_options))


def _groups(pairs: Iterable[Pair]) -> list[Group]:
    groups: dict[object, Group] = defaultdict(list)
    for pair in pairs:
        own = pair.candidate
        groups[own.pool, own.inputs, own.copies, _options(own)] += [own, pair.base]
    return [*groups.values()]


def _without_rows(base: Choice, candidate: Choice, known: Sequence[Standing]) -> Group:
    """What either model was last measured on, or the latest of each configuration."""
    newest_first = sorted(known, key=lambda each: each.at, reverse=True)
    latest = [next(filter(side.admits, newest_first), None) for side in (base, candidate)]
    found = [each for each in latest if each]
    return found[:1] if base.model != candidate.model else found * (len(found) == 2)


def _button(
    lab: Lab, project_id: int, group: Group, label: str, model: str, base: str | None
) -> list[Part]:
    by_setting = {each.setting: each for each in reversed(group)}
    inputs, settings = cells.inputs(group[0]), sorted(map(cells.setting, by_setting.values()))
    fed = f"{inputs.text} ({inputs.note})" if inputs.note else inputs.text
    what = f"{fed} on {group[0].hardware}: {listing((f'[{each}]' for each in settings), 4)}."
    run, first = runs.get_result(lab, project_id, group[0].result)
    others = (each for each in by_setting.values() if each is not group[0])
    results = [(run, first), *(runs.get_result(lab, project_id, each.result) for each in others)]
    try:
        keys, real = inputs_like(lab, project_id, run, first, model)
        keys |= combined(setting_keys(*each) for each in results)
        spec = parse_spec(keys | run.spec.model_dump(include={"limits"}))
    except InputError as error:
        return [said(f"{what} These cannot be interleaved from here. {error.message}")]
    return [[Line(what)], measuring(label, run, spec, real, model, base)]


def offers(
    lab: Lab,
    caller: Caller,
    sides: tuple[Choice, Choice],
    pairs: Sequence[Pair],
    known: Sequence[Standing],
    label: str,
) -> list[Part]:
    """A button for each set of `pairs` that one run can measure, under a line that names them."""
    base, candidate = sides
    if not (base.model and candidate.model) or base.pool != candidate.pool:
        return []
    if base.model != candidate.model and base.setting != candidate.setting:
        return [said("A run interleaves two models or two configurations, not both at once.")]
    if "submitter" not in caller.roles:
        return [said("A submitter can measure them interleaved from here.")]
    other = base.model if base.model != candidate.model else None
    groups = _groups(pairs) or [*filter(None, [_without_rows(base, candidate, known)])]
    if other and not groups:
        spec = {"on": [f"pool={base.pool}"] if base.pool else []}
        body = {"model": candidate.model, "base": other, "spec": spec}
        return [Form(action=Action(label, "POST /api/v1/comparisons", body, then="/runs/{id}"))]
    parts: list[Part] = []
    for group in groups[:_MOST_BUTTONS]:
        parts += _button(lab, caller.project_id, group, label, candidate.model, other)
    if groups[_MOST_BUTTONS:]:
        parts.append(said("For the other rows, choose their hardware and configuration above."))
    return parts
