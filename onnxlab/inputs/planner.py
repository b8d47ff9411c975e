"""Plans a model's inputs: a first guess from its graph, which trial runs confirm or mend."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import onnx

from onnxlab.errors import InputError
from onnxlab.inputs import notices
from onnxlab.inputs.batches import BatchFinder, recast
from onnxlab.inputs.dataflow import Dataflow
from onnxlab.inputs.degeneracy import shrunk_axis
from onnxlab.inputs.draft import Draft
from onnxlab.inputs.graph_scan import InputSurvey
from onnxlab.inputs.needs import find_needs
from onnxlab.inputs.overrides import Given
from onnxlab.inputs.phases import likely_phases
from onnxlab.inputs.rows import OutputsOf
from onnxlab.inputs.scanning import likely_ranks, survey
from onnxlab.inputs.search import Search, TrialOutcome, TrialRun, Tried
from onnxlab.inputs.shortcuts import WorkOf, past_shortcuts
from onnxlab.model.graph import signature
from onnxlab.schema.document import Notice
from onnxlab.schema.input_plan import InputPlan, Scenario
from onnxlab.schema.signature import Signature


def _dataflow(model: onnx.ModelProto, inputs: Signature) -> Dataflow:
    """With inferred shapes if an input indexes a table that is computed rather than stored."""
    flow = Dataflow(model)
    needs = (need for declared in inputs for need in find_needs(flow, declared))
    if any(need.kind == "index" and not need.items for need in needs):
        with contextlib.suppress(onnx.shape_inference.InferenceError, ValueError):
            return Dataflow(onnx.shape_inference.infer_shapes(model, data_prop=True))
    return flow


def _unbound(given: Given, inputs: Signature) -> Given:
    """Without the sizes that one input's given shape lends to others through its axes' names."""
    lent = {dim for each in inputs if each.name in given.shapes for dim in each.shape or ()}
    return replace(given, dims={dim: size for dim, size in given.dims.items() if dim not in lent})


def _shares_names(inputs: Signature) -> bool:
    """Whether two inputs have a name in common, apart from that of their first axis."""
    names = [dim for each in inputs for dim in {*(each.shape or ())[1:]} if isinstance(dim, str)]
    return len(set(names)) < len(names)


def _standing(reading: list[Tried]) -> tuple[bool, bool]:
    """Whether any of its drafts runs, and whether one does so at a real size."""
    kept = [tried for tried in reading if tried.is_kept]
    return bool(kept), any(not shrunk_axis(tried.draft) for tried in kept)


@dataclass
class _Planner:
    flow: Dataflow
    inputs: Signature
    trial: TrialRun | None
    batches: BatchFinder
    work_of: WorkOf | None
    trials: int = 0
    warnings: list[Notice] = field(default_factory=list)
    surveys: dict[tuple[tuple[int, ...], bool], InputSurvey] = field(default_factory=dict)

    def scenarios(self, given: Given) -> list[Scenario]:
        """Those of the first reading of the model under which anything runs at a real size."""
        best: list[Tried] = []
        for drafts in self._readings(given, tied=True):
            found = [self._settle(draft) for draft in drafts]
            best = max(best or found, found, key=_standing)
            if all(_standing(best)):
                break
        if not all(_standing(best)) and _shares_names(self.inputs):
            untied = self._readings(_unbound(given, self.inputs), tied=False)
            found = [self._settle(draft) for draft in next(untied)]
            best = found if all(_standing(found)) else best
        scenarios = [self._scenario(tried) for tried in best]
        working = [scenario for scenario in scenarios if not scenario.failure]
        for scenario in scenarios if working else ():
            if failure := scenario.failure:
                self.warnings.append(notices.left_out(scenario, failure))
        return working or scenarios

    def _readings(self, given: Given, *, tied: bool) -> Iterator[list[Draft]]:
        """The first drafts of each. Without `tied`, axes of one name may differ in size."""
        unranked = [declared.name for declared in self.inputs if declared.shape is None]
        likely = [
            [len(given.shapes[name])] if name in given.shapes else likely_ranks(self.flow, name)
            for name in unranked
        ]
        for step in range(max(map(len, likely), default=1)):
            ranks = tuple(each[min(step, len(each) - 1)] for each in likely)
            if (ranks, tied) not in self.surveys:
                by_name = dict(zip(unranked, ranks, strict=True))
                self.surveys[ranks, tied] = survey(self.flow, self.inputs, by_name, tied=tied)
            for phases in likely_phases(self.surveys[ranks, tied], given):
                yield [Draft(phase, given) for phase in phases]

    def _search(self, draft: Draft) -> Tried:
        if self.trial is None:
            return Tried(draft, TrialOutcome(), None)
        search = Search(draft, self.trial)
        best = search.best()
        self.trials += search.trials
        return replace(best, among=search.trials)

    def _settle(self, draft: Draft) -> Tried:
        tried = self._search(draft)
        if not tried.outcome.error and (roles := self.batches.other_roles(tried.draft)):
            longer = self._search(recast(draft, roles))
            tried = longer if longer.is_kept else tried
        if self.trial and self.work_of and not tried.outcome.error:
            return past_shortcuts(tried, self.trial, self.work_of)
        return tried

    def _scenario(self, tried: Tried) -> Scenario:
        if not tried.is_kept:
            failure = notices.failure(tried)
            return tried.draft.scenario.model_copy(update={"failure": failure})
        scenario = self.batches.counted(tried.draft)
        scenario.degenerate = notices.degenerate(why) if (why := tried.degeneracy) else None
        return scenario


def plan_inputs(
    model: onnx.ModelProto,
    points: list[Given],
    trial: TrialRun | None = None,
    outputs_of: OutputsOf | None = None,
    work_of: WorkOf | None = None,
) -> InputPlan:
    """Without `trial`, the plan is the first guess. `outputs_of` lets it check batch axes, and
    `work_of` that the model takes no shortcut."""
    inputs = signature(model)
    for declared in inputs:
        if "undefined" in (declared.dtype, declared.key_dtype):
            message = f"The input {declared.name!r} has no type for which values can be made."
            raise InputError("no_inputs", message, "Export the model with typed, dense inputs.")
    planner = _Planner(_dataflow(model, inputs), inputs, trial, BatchFinder(outputs_of), work_of)
    scenarios = [scenario for given in points for scenario in planner.scenarios(given)]
    warnings = [*planner.warnings, *notices.value_dependence(planner.flow, scenarios)]
    return InputPlan(scenarios=scenarios, trials=planner.trials, warnings=warnings)
