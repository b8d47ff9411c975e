"""Plans a model's inputs: a first guess from its graph, which trial runs confirm or mend."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import onnx

from onnxlab.errors import InputError
from onnxlab.inputs import notices
from onnxlab.inputs.overrides import GivenInputs
from onnxlab.inputs.scan.dataflow import Dataflow
from onnxlab.inputs.scan.graph_scan import GraphScan
from onnxlab.inputs.scan.scanner import likely_ranks, scan_graph
from onnxlab.inputs.scan.value_uses import find_value_uses
from onnxlab.inputs.sizes.phases import likely_phases
from onnxlab.inputs.trials.batches import BatchFinder, OutputsOf, with_roles
from onnxlab.inputs.trials.proposal import Proposal
from onnxlab.inputs.trials.search import Search, WorkOf, avoid_shortcuts
from onnxlab.inputs.trials.trial import Trial, TrialOutcome, TrialRun, shrunk_axis
from onnxlab.model.graph import Graph
from onnxlab.model.protos import signature
from onnxlab.schema.document import Notice
from onnxlab.schema.input_plan import InputPlan, Scenario
from onnxlab.schema.signature import Signature


def _dataflow(graph: Graph, inputs: Signature) -> Dataflow:
    """Return the graph's dataflow, with shapes inferred if an input indexes a computed table."""
    flow = Dataflow(graph.inlined)
    uses = (use for declared in inputs for use in find_value_uses(flow, declared))
    if any(use.kind == "index" and not use.items for use in uses):
        with contextlib.suppress(onnx.shape_inference.InferenceError, ValueError):
            inferred = onnx.shape_inference.infer_shapes(graph.model, data_prop=True)
            return Dataflow(Graph(inferred).inlined)
    return flow


def _without_lent_sizes(given: GivenInputs, inputs: Signature) -> GivenInputs:
    """Drop the sizes that one input's given shape lends to other inputs through its axes' names."""
    lent = {dim for each in inputs if each.name in given.shapes for dim in each.shape or ()}
    return replace(given, dims={dim: size for dim, size in given.dims.items() if dim not in lent})


def _shares_names(inputs: Signature) -> bool:
    """Whether two inputs have an axis name in common, apart from that of their first axis."""
    names = [dim for each in inputs for dim in {*(each.shape or ())[1:]} if isinstance(dim, str)]
    return len(set(names)) < len(names)


def _merit(trials: list[Trial]) -> tuple[bool, bool]:
    """Rank an interpretation: whether any phase runs, and whether one does at a real size."""
    kept = [trial for trial in trials if trial.is_kept]
    return bool(kept), any(not shrunk_axis(trial.proposal) for trial in kept)


@dataclass
class _Planner:
    """Plans each point of a sweep, and keeps the scans and warnings that the points share."""

    flow: Dataflow
    inputs: Signature
    run_trial: TrialRun | None
    batches: BatchFinder
    work_of: WorkOf | None
    trials: int = 0
    warnings: list[Notice] = field(default_factory=list)
    scans: dict[tuple[tuple[int, ...], bool], GraphScan] = field(default_factory=dict)

    def scenarios(self, given: GivenInputs) -> list[Scenario]:
        """Return the scenarios of the first interpretation that runs at a real size."""
        best: list[Trial] = []
        for proposals in self._interpretations(given, tied=True):
            found = [self._settle(proposal) for proposal in proposals]
            best = max(best or found, found, key=_merit)
            if all(_merit(best)):
                break
        if not all(_merit(best)) and _shares_names(self.inputs):
            untied = self._interpretations(_without_lent_sizes(given, self.inputs), tied=False)
            found = [self._settle(proposal) for proposal in next(untied)]
            best = found if all(_merit(found)) else best
        scenarios = [self._scenario(trial) for trial in best]
        working = [scenario for scenario in scenarios if not scenario.failure]
        for scenario in scenarios if working else ():
            if failure := scenario.failure:
                self.warnings.append(notices.left_out(scenario, failure))
        return working or scenarios

    def _interpretations(self, given: GivenInputs, *, tied: bool) -> Iterator[list[Proposal]]:
        """Yield for each interpretation of the model the first guess at each of its phases.

        An interpretation is a choice of ranks for the inputs that declare none, and of whether the
        model is a decoder. Without `tied`, axes of one name may differ in size.
        """
        unranked = [declared.name for declared in self.inputs if declared.shape is None]
        likely = [
            [len(given.shapes[name])] if name in given.shapes else likely_ranks(self.flow, name)
            for name in unranked
        ]
        for step in range(max(map(len, likely), default=1)):
            ranks = tuple(each[min(step, len(each) - 1)] for each in likely)
            if (ranks, tied) not in self.scans:
                by_name = dict(zip(unranked, ranks, strict=True))
                self.scans[ranks, tied] = scan_graph(self.flow, self.inputs, by_name, tied=tied)
            for phases in likely_phases(self.scans[ranks, tied], given):
                yield [Proposal(phase, given) for phase in phases]

    def _search(self, proposal: Proposal) -> Trial:
        if self.run_trial is None:
            return Trial(proposal, TrialOutcome(), None)
        search = Search(proposal, self.run_trial)
        best = search.best()
        self.trials += search.trials
        return replace(best, trials_in_search=search.trials)

    def _settle(self, proposal: Proposal) -> Trial:
        """Search from a first guess, correct its batch axes, and check that no work is skipped."""
        trial = self._search(proposal)
        if not trial.outcome.error and (roles := self.batches.other_roles(trial.proposal)):
            longer = self._search(with_roles(proposal, roles))
            trial = longer if longer.is_kept else trial
        if self.run_trial and self.work_of and not trial.outcome.error:
            return avoid_shortcuts(trial, self.run_trial, self.work_of)
        return trial

    def _scenario(self, trial: Trial) -> Scenario:
        if not trial.is_kept:
            failure = notices.failure(trial)
            return trial.proposal.scenario.model_copy(update={"failure": failure})
        scenario = self.batches.counted(trial.proposal)
        scenario.degenerate = notices.degenerate(why) if (why := trial.degeneracy) else None
        return scenario


def plan_inputs(
    model: Graph | onnx.ModelProto,
    points: list[GivenInputs],
    run_trial: TrialRun | None = None,
    outputs_of: OutputsOf | None = None,
    work_of: WorkOf | None = None,
) -> InputPlan:
    """Plan the scenarios for each of `points`, which `overrides.sweep` makes from the spec.

    A caller that has the model's `Graph` passes that, since building one takes longer than
    planning. Without `run_trial`, the plan is the first guess. With `outputs_of`, doubtful batch
    axes are checked. With `work_of`, values are sought on which the model takes no shortcut.
    """
    graph = model if isinstance(model, Graph) else Graph(model)
    inputs = signature(graph.model)
    for declared in inputs:
        if "undefined" in (declared.dtype, declared.key_dtype):
            message = f"The input {declared.name!r} has no type for which values can be made."
            raise InputError("no_inputs", message, "Export the model with typed, dense inputs.")
    planner = _Planner(
        _dataflow(graph, inputs), inputs, run_trial, BatchFinder(outputs_of), work_of
    )
    scenarios = [scenario for given in points for scenario in planner.scenarios(given)]
    warnings = [*planner.warnings, *notices.value_dependence(planner.flow, scenarios)]
    return InputPlan(scenarios=scenarios, trials=planner.trials, warnings=warnings)
