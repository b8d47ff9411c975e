"""A trial, which is one run of the model on a proposal, and what its outcome shows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from onnxlab.inputs.scan.dataflow import describe, enclosing
from onnxlab.inputs.scan.graph_scan import SizeSymbol
from onnxlab.inputs.scan.roles import AxisRole, role_by_name
from onnxlab.inputs.trials.proposal import Proposal
from onnxlab.model.graph import Node
from onnxlab.schema.input_plan import Scenario

_LARGEST_TRIVIAL: dict[AxisRole, int] = {
    "sequence": 1,
    "speech": 1,
    "audio": 4,
    "image": 4,
    "volume": 2,
    "points": 4,
    "boxes": 1,
}
"""By role: the largest size at which a timing says nothing about real use."""
_SELECTING = frozenset({"Compress", "NonMaxSuppression", "NonZero"})


@dataclass(frozen=True)
class TrialOutcome:
    """How one run of the model ended."""

    error: str = ""
    """Why the run failed. Empty if the model ran."""
    node: str = ""
    """The name of the node that failed, if it is known."""
    flaws: dict[str, str] = field(default_factory=dict)
    """By output: why it holds no usable answer, as when it is empty or all NaN."""
    host_limit: bool = False
    """Whether the host lacked the time or the memory, so that another might have run the model."""


TrialRun = Callable[[Scenario, Mapping[str, Any]], TrialOutcome]
"""Runs the model on a scenario, together with the real values that the user gave."""


@dataclass(frozen=True)
class Trial:
    """A proposal, and how the model fared on it."""

    proposal: Proposal
    outcome: TrialOutcome
    node: Node | None
    """The node that failed, if it is known."""
    trials_in_search: int = 1
    """How many proposals the search tried in all."""

    @property
    def failed_at(self) -> str:
        """The failing node as a message names it. Empty if it is not known."""
        return describe(self.node) if self.node else ""

    @property
    def is_kept(self) -> bool:
        """Whether the proposal goes into the plan. A plan does not shrink to fit a host."""
        return not self.outcome.error or self.outcome.host_limit

    @property
    def merit(self) -> tuple[bool, bool, int]:
        """A key by which the better of two trials is the greater."""
        return not self.outcome.error, not shrunk_axis(self.proposal), -len(self.outcome.flaws)

    @property
    def degeneracy(self) -> str | None:
        """Why the model skipped most of its work, if it ran and did so."""
        if self.outcome.error:
            return None
        return shrunk_axis(self.proposal) or _empty_output(self.proposal, self.outcome.flaws)

    @property
    def suspects(self) -> set[str]:
        """The names of the inputs on which the failure or the flaws depend."""
        scan = self.proposal.scan
        values = [scan.flow.outputs.get(name) for name in self.outcome.flaws]
        if self.node:
            values = [*self.node.inputs]
            values += [value for outer, _ in enclosing(self.node) for value in outer.inputs]
        # Through control flow, any input may be behind a flawed output.
        steered = self.outcome.flaws and any(node.bodies for node in scan.flow.nodes)
        if steered or not values:
            return set(scan.inputs)
        return scan.flow.inputs_behind(values) & scan.inputs.keys()

    def got_past(self, other: "Trial") -> bool:
        """Whether this trial failed at a node that runs only after the other's failing node."""
        if not (self.node and other.node) or self.node.position <= other.node.position:
            return False
        before = self.proposal.flow.upstream(self.node.inputs)
        return not self.outcome.host_limit and not before.isdisjoint(other.node.outputs)

    @property
    def given_values_at_fault(self) -> bool:
        """Whether ids that the user gave are out of range, in which case the search must stop.

        With smaller shapes, random ids might miss the bad one by luck and hide the mistake.
        """
        proposal = self.proposal
        given = (o for o in proposal.scan.inputs.values() if proposal.given.has_values(o.name))
        return any(use.node is self.node and use.items for o in given for use in o.used_as("index"))


def _is_surely_a_sequence(proposal: Proposal, symbol: SizeSymbol) -> bool:
    """Whether anything shows a sequence. That is also the role of an axis with no other."""
    input_ = proposal.scan.inputs[symbol.axes[0].input]
    named = role_by_name(str(symbol)) == "sequence"
    return bool(named or symbol.reason or symbol.used_as("sequence") or input_.used_as("index"))


def shrunk_axis(proposal: Proposal) -> str | None:
    """Describe an axis that the search had to shrink to a trivial size, if there is one."""
    for symbol, size in proposal.sizes.items():
        trivial = size.value <= _LARGEST_TRIVIAL.get(symbol.role, -1) and not size.broadcast
        if trivial and (symbol.role != "sequence" or _is_surely_a_sequence(proposal, symbol)):
            return f"{symbol} of {symbol.axes[0].input} is only {size.value}, as nothing larger ran"
    return None


def _empty_output(proposal: Proposal, flaws: Mapping[str, str]) -> str | None:
    """Describe an output that is empty because of the made-up values, if there is one.

    An output that is always empty, such as an unused cache, does not count.
    """
    flow, inputs = proposal.flow, proposal.scenario.inputs
    empty = [name for name, flaw in flaws.items() if flaw == "empty"]
    if not empty or any(0 in each.shape for each in inputs):
        return None
    made_up = flow.downstream_of_inputs(
        each.name for each in inputs if not proposal.given.has_values(each.name)
    )
    selections = (
        n for n in flow.nodes if n.op_type in _SELECTING and not made_up.isdisjoint(n.inputs)
    )
    selected = flow.downstream(value for node in selections for value in node.outputs)
    for name in empty:
        output = flow.outputs.get(name)
        if output in selected or (output in made_up and flow.outputs.keys() <= set(empty)):
            return f"the output {name} is empty"
    return None
