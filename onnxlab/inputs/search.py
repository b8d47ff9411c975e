"""Where reasoning ends: runs drafts until one works.

The order of the trials depends only on the model and on what failed, never on how long they took.
"""

import heapq
import itertools
import math
import re
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from onnxlab.inputs.dataflow import Node
from onnxlab.inputs.degeneracy import empty_output, shrunk_axis
from onnxlab.inputs.draft import Draft
from onnxlab.inputs.moves import Moves
from onnxlab.schema.input_plan import Scenario

MOST_TRIALS = 400
PATIENCE_S = 120
"""After this long with nothing running, the search fails. It never settles for other inputs."""
_MOST_FLAWED_RUNS = 8
_ROOM = 2**22
"""The elements to which a search may grow the inputs: a colour image of 1024x1024 fits."""
_LONGEST_CHAIN = 3
_MOST_RESTORED = 4


@dataclass(frozen=True)
class TrialOutcome:
    error: str = ""
    """Empty if the model ran."""
    node: str = ""
    """The label of the node that failed, if it is known."""
    flaws: dict[str, str] = field(default_factory=dict)
    """By output: why it holds no usable answer."""
    host_limit: bool = False
    """The host lacked the time or the memory; another might have run it."""


TrialRun = Callable[[Scenario, Mapping[str, Any]], TrialOutcome]
"""Runs a scenario, with the real values that were given."""


@dataclass(frozen=True)
class Tried:
    draft: Draft
    outcome: TrialOutcome
    node: Node | None
    among: int = 1
    """How many drafts the search tried."""

    @property
    def is_kept(self) -> bool:
        """A plan does not shrink to fit a host."""
        return not self.outcome.error or self.outcome.host_limit

    @property
    def merit(self) -> tuple[bool, bool, int]:
        return not self.outcome.error, not shrunk_axis(self.draft), -len(self.outcome.flaws)

    @property
    def degeneracy(self) -> str | None:
        """Why the model skips most of its work, if it ran and does."""
        if self.outcome.error:
            return None
        return shrunk_axis(self.draft) or empty_output(self.draft, self.outcome.flaws)

    @property
    def suspects(self) -> set[str]:
        """The inputs on which the failure or the flaws depend."""
        survey = self.draft.phase.survey
        values = list(self.outcome.flaws)
        if self.node:
            values = [*self.node.inputs]
            values += [name for node, _ in self.node.enclosing() for name in node.inputs]
        found = survey.flow.upstream(values) & survey.inputs.keys()
        steered = self.outcome.flaws and any(node.inside for node in survey.flow.nodes)
        return set(survey.inputs) if steered or not values else found

    def got_past(self, other: "Tried") -> bool:
        """Whether it failed at a node that runs only once the other's failing node has run."""
        if not (self.node and other.node) or self.node.order <= other.node.order:
            return False
        before = self.draft.phase.survey.flow.upstream(self.node.inputs)
        return not self.outcome.host_limit and not before.isdisjoint(
            filter(None, other.node.outputs)
        )

    @property
    def given_values_at_fault(self) -> bool:
        """Fewer random ids might miss the bad one by luck, which would hide the mistake."""
        draft = self.draft
        given = (o for o in draft.phase.survey.inputs.values() if draft.given.has_values(o.name))
        return any(
            need.node is self.node and need.items for o in given for need in o.needed("index")
        )


class Search:
    def __init__(self, first: Draft, trial: TrialRun) -> None:
        self._first = first
        self._trial = trial
        self._nodes = {node.label: node for node in reversed(first.phase.survey.flow.nodes)}
        self._most_elements = max(_ROOM, 2 * first.scenario.elements)
        self._seen: set[str] = set()
        self._failures: set[tuple[str, str]] = set()
        self._queue: list[tuple[float, int, int, Iterator[Draft]]] = []
        self._ticket = itertools.count()
        self._furthest: Tried | None = None
        self.trials = 0

    def best(self) -> Tried:
        """If nothing runs, the earliest draft whose failure no other draft got past."""
        best = self._try(self._first, chain=0)
        assert best
        deadline, runs = time.monotonic() + PATIENCE_S, 0
        while self._queue and self.trials < MOST_TRIALS and runs < _MOST_FLAWED_RUNS:
            if best.outcome.host_limit or best.merit == (True, True, 0):
                break
            if best.outcome.error and time.monotonic() > deadline:
                break
            _, _, chain, drafts = self._queue[0]
            if (draft := next(drafts, None)) is None:
                heapq.heappop(self._queue)
            elif (tried := self._try(draft, chain)) and not tried.outcome.error:
                runs += 1
                best = tried if tried.merit > best.merit else best
        return (self._furthest or best) if best.outcome.error else self._restored(best)

    def _restored(self, best: Tried) -> Tried:
        """Sizes change in groups, though one alone may have been at fault: a text line's height
        is limited, and its width is not."""
        changed = list(best.draft.sizes)
        for symbol in reversed(changed) if 1 < len(changed) <= _MOST_RESTORED else ():
            sizes = {each: size for each, size in best.draft.sizes.items() if each is not symbol}
            tried = self._try(replace(best.draft, sizes=sizes), _LONGEST_CHAIN)
            best = tried if tried and tried.merit >= best.merit else best
        return best

    def _try(self, draft: Draft, chain: int) -> Tried | None:
        inputs = draft.scenario.inputs
        identity = repr([(each.shape, each.length, each.values) for each in inputs])
        if identity in self._seen or draft.scenario.elements > self._most_elements:
            return None
        self._seen.add(identity)
        self.trials += 1
        outcome = self._trial(draft.scenario, draft.given.real)
        tried = Tried(draft, outcome, self._nodes.get(outcome.node) if outcome.node else None)
        if outcome.error and (not self._furthest or tried.got_past(self._furthest)):
            self._furthest = tried
        if (outcome.error or outcome.flaws) and not tried.given_values_at_fault:
            self._follow(tried, chain)
        return tried

    def _follow(self, tried: Tried, chain: int) -> None:
        """A new kind of failure is progress, and gets every remedy. A known one gets only those
        that its own message suggests, or the search would grow exponentially. The failure that
        lies deepest in the graph is followed first."""
        outcome, depth = tried.outcome, tried.node.order if tried.node else -1
        kind = outcome.node, re.sub(r"[-\d,]+", "", outcome.error) or repr(outcome.flaws)
        new = kind not in self._failures
        self._failures.add(kind)
        if outcome.flaws and new:
            name, flaw = next(iter(outcome.flaws.items()))
            moves = Moves(tried.draft, tried.suspects, f"the output {name} was {flaw} at first")
            self._push(math.inf, 0, moves.other_values())
        elif outcome.error and (new or chain < _LONGEST_CHAIN):
            why = f"{tried.node or 'the model'} failed"
            moves = Moves(tried.draft, tried.suspects, why, outcome.error)
            if new:
                self._push(depth, 0, moves.all(tried.node))
            else:
                self._push(depth - 0.5, chain + 1, itertools.islice(moves.from_message(), 3))

    def _push(self, priority: float, chain: int, drafts: Iterator[Draft]) -> None:
        heapq.heappush(self._queue, (-priority, next(self._ticket), chain, drafts))
