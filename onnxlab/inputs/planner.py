"""Plans a model's inputs: a first guess from its graph, which trial runs confirm or mend."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field

import onnx

from onnxlab.document import Notice
from onnxlab.errors import InputError
from onnxlab.inputs import notices
from onnxlab.inputs.dataflow import Dataflow
from onnxlab.inputs.draft import Draft
from onnxlab.inputs.needs import find_needs
from onnxlab.inputs.overrides import Given
from onnxlab.inputs.phases import Phase, likely_phases
from onnxlab.inputs.plan import InputPlan, Scenario
from onnxlab.inputs.search import Search, TrialRun
from onnxlab.inputs.survey import InputSurvey, likely_ranks, survey
from onnxlab.model.graph import signature
from onnxlab.model.signature import Signature


def _dataflow(model: onnx.ModelProto, inputs: Signature) -> Dataflow:
    """With inferred shapes if an input indexes a table that is computed rather than stored."""
    flow = Dataflow(model)
    needs = (need for declared in inputs for need in find_needs(flow, declared))
    if any(need.kind == "index" and not need.items for need in needs):
        with contextlib.suppress(onnx.shape_inference.InferenceError, ValueError):
            return Dataflow(onnx.shape_inference.infer_shapes(model, data_prop=True))
    return flow


@dataclass
class _Planner:
    flow: Dataflow
    inputs: Signature
    trial: TrialRun | None
    trials: int = 0
    warnings: list[Notice] = field(default_factory=list)
    surveys: dict[tuple[int, ...], InputSurvey] = field(default_factory=dict)

    def scenarios(self, given: Given) -> list[Scenario]:
        """Those of the first reading of the model under which anything runs."""
        first: list[Scenario] = []
        for phases in self._readings(given):
            found = [self._settle(Draft(phase, given)) for phase in phases]
            if working := [scenario for scenario in found if not scenario.failure]:
                self._note_left_out(found)
                return working
            first = first or found
        return first

    def _readings(self, given: Given) -> Iterator[list[Phase]]:
        unranked = [declared.name for declared in self.inputs if declared.shape is None]
        likely = [
            [len(given.shapes[name])] if name in given.shapes else likely_ranks(self.flow, name)
            for name in unranked
        ]
        for step in range(max(map(len, likely), default=1)):
            ranks = tuple(each[min(step, len(each) - 1)] for each in likely)
            if ranks not in self.surveys:
                by_name = dict(zip(unranked, ranks, strict=True))
                self.surveys[ranks] = survey(self.flow, self.inputs, by_name)
            yield from likely_phases(self.surveys[ranks], given)

    def _settle(self, draft: Draft) -> Scenario:
        if self.trial is None:
            return draft.scenario
        search = Search(draft, self.trial)
        best = search.best()
        self.trials += search.trials
        if not best.outcome.error or best.outcome.host_limit:
            return best.draft.scenario
        failure = notices.failure(best, search.trials)
        return best.draft.scenario.model_copy(update={"failure": failure})

    def _note_left_out(self, scenarios: list[Scenario]) -> None:
        for scenario in scenarios:
            if failure := scenario.failure:
                message = f"The scenario {scenario.name!r} is left out. {failure.message}"
                self.warnings.append(
                    Notice(code="scenario_left_out", message=message, hint=failure.hint)
                )


def plan_inputs(
    model: onnx.ModelProto, points: list[Given], trial: TrialRun | None = None
) -> InputPlan:
    """Without `trial`, the plan is the first guess."""
    inputs = signature(model)
    for declared in inputs:
        if "undefined" in (declared.dtype, declared.key_dtype):
            message = f"The input {declared.name!r} has no type for which values can be made."
            raise InputError("no_inputs", message, "Export the model with typed, dense inputs.")
    planner = _Planner(_dataflow(model, inputs), inputs, trial)
    scenarios = [scenario for given in points for scenario in planner.scenarios(given)]
    warnings = [*planner.warnings, *notices.value_dependence(planner.flow, scenarios)]
    return InputPlan(scenarios=scenarios, trials=planner.trials, warnings=warnings)
