"""The Compare page's buttons, which measure its rows again with both sides interleaved."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from onnxlab.errors import InputError, listing
from onnxlab.report.runs.repeating import combined, config_keys
from onnxlab.report.sections import Line, small_print
from onnxlab.schema.latest_results import LatestResult, Pair
from onnxlab.schema.spec import parse_spec
from onnxlab_api.access.permissions import Caller
from onnxlab_api.context import Lab
from onnxlab_api.results.side_by_side import Choice
from onnxlab_api.runs import service as run_service
from onnxlab_dashboards.pages.rerun import inputs_like, rerun_button
from onnxlab_dashboards.panels import naming
from onnxlab_dashboards.view import Action, Form, Part

_MAX_BUTTONS = 8

_Group = list[LatestResult]
"""The results that one run is to measure again, on the hardware and inputs of the first."""


def _options(latest: LatestResult) -> str:
    """Return what results must have in common for one run to measure them all."""
    return repr((latest.provider, latest.provider_options, latest.session_options))


def _groups(pairs: Iterable[Pair]) -> list[_Group]:
    groups: dict[object, _Group] = defaultdict(list)
    for pair in pairs:
        own = pair.candidate
        groups[own.pool, own.inputs, own.copies, _options(own)] += [own, pair.base]
    return [*groups.values()]


def _without_rows(base: Choice, candidate: Choice, known: Sequence[LatestResult]) -> _Group:
    """Choose what to measure if the two sides have no inputs in common yet.

    For two models, that is the latest result of either. For two configurations, it is the latest of
    each.
    """
    newest_first = sorted(known, key=lambda each: each.at, reverse=True)
    latest = [next(filter(side.admits, newest_first), None) for side in (base, candidate)]
    found = [each for each in latest if each]
    return found[:1] if base.model != candidate.model else found * (len(found) == 2)


def _button(
    lab: Lab, project_id: int, group: _Group, label: str, model: str, base: str | None
) -> list[Part]:
    by_configuration = {each.setting: each for each in reversed(group)}
    inputs, configurations = (
        naming.inputs(group[0]),
        sorted(map(naming.configuration, by_configuration.values())),
    )
    fed = f"{inputs.text} ({inputs.note})" if inputs.note else inputs.text
    what = f"{fed} on {group[0].hardware}: {listing((f'[{each}]' for each in configurations), 4)}."
    run, first = run_service.get_result(lab, project_id, group[0].result)
    others = (each for each in by_configuration.values() if each is not group[0])
    results = [
        (run, first),
        *(run_service.get_result(lab, project_id, each.result) for each in others),
    ]
    try:
        keys, real = inputs_like(lab, project_id, run, first, model)
        keys |= combined(config_keys(*each) for each in results)
        spec = parse_spec(keys | run.spec.model_dump(include={"limits"}))
    except InputError as error:
        return [small_print(f"{what} These cannot be interleaved from here. {error.message}")]
    return [[Line(what)], rerun_button(label, run, spec, real, model, base)]


def measure_buttons(
    lab: Lab,
    caller: Caller,
    sides: tuple[Choice, Choice],
    pairs: Sequence[Pair],
    known: Sequence[LatestResult],
    label: str,
) -> list[Part]:
    """Return a button for each set of `pairs` that one run can measure, with its caption."""
    base, candidate = sides
    if not (base.model and candidate.model) or base.pool != candidate.pool:
        return []
    if base.model != candidate.model and base.setting != candidate.setting:
        return [
            small_print("A run interleaves two models or two configurations, not both at once.")
        ]
    if "submitter" not in caller.roles:
        return [small_print("A submitter can measure them interleaved from here.")]
    other = base.model if base.model != candidate.model else None
    groups = _groups(pairs) or [*filter(None, [_without_rows(base, candidate, known)])]
    if other and not groups:
        spec = {"on": [f"pool={base.pool}"] if base.pool else []}
        body = {"model": candidate.model, "base": other, "spec": spec}
        return [Form(action=Action(label, "POST /api/v1/comparisons", body, then="/runs/{id}"))]
    parts: list[Part] = []
    for group in groups[:_MAX_BUTTONS]:
        parts += _button(lab, caller.project_id, group, label, candidate.model, other)
    if groups[_MAX_BUTTONS:]:
        parts.append(
            small_print("For the other rows, choose their hardware and configuration above.")
        )
    return parts
