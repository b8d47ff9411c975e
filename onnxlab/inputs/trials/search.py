"""Tries proposals until the model runs on one, and does its real work on it.

The order of the trials depends only on the model and on what failed, never on how long they took.
"""

import heapq
import itertools
import math
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from onnxlab.inputs.generate import generate
from onnxlab.inputs.scan.dataflow import trial_name
from onnxlab.inputs.scan.graph_scan import GraphScan
from onnxlab.inputs.trials.proposal import Proposal
from onnxlab.inputs.trials.remedies import Remedies
from onnxlab.inputs.trials.trial import Trial, TrialRun
from onnxlab.schema.input_plan import Values

MAX_TRIALS = 400
PATIENCE_S = 120
"""If nothing has run after this long, the search fails. It never settles for other inputs."""
_MAX_FLAWED_RUNS = 8
_MAX_ELEMENTS = 2**22
"""How many elements a search may grow the inputs to: a colour image of 1024x1024 fits."""
_LONGEST_CHAIN = 3
"""How many times in a row a failure of a known kind is followed up."""
_MAX_RESTORED = 4
_FLAWLESS = (True, True, 0)
"""The `merit` of a trial that no other can beat."""

WorkOf = Callable[[Sequence[Mapping[str, Any]]], list[int]]
"""Returns for each feed the bytes that the model's nodes read and write, a measure of work that no
host's speed changes. The list is empty if they cannot be counted."""

_MANY_TIMES_THE_WORK = 8
_MAX_OTHER_FILLINGS = 6


class Search:
    """A best-first search from a first guess, in which each failure queues its remedies."""

    def __init__(self, first: Proposal, run_trial: TrialRun) -> None:
        self._first = first
        self._run_trial = run_trial
        self._nodes = {trial_name(n.in_file.proto): n for n in reversed(first.flow.nodes)}
        self._most_elements = max(_MAX_ELEMENTS, 2 * first.scenario.elements)
        self._seen: set[str] = set()
        self._failures: set[tuple[str, str]] = set()
        self._queue: list[tuple[float, int, int, Iterator[Proposal]]] = []
        """A heap of remedies, each after its negated priority, a ticket and its chain's length."""
        self._ticket = itertools.count()
        self._furthest: Trial | None = None
        self.trials = 0

    def best(self) -> Trial:
        """Return the best trial or, if none ran, the earliest one that no other got past."""
        best = self._try(self._first, chain=0)
        assert best
        deadline, runs = time.monotonic() + PATIENCE_S, 0
        while self._queue and self.trials < MAX_TRIALS and runs < _MAX_FLAWED_RUNS:
            if best.outcome.host_limit or best.merit == _FLAWLESS:
                break
            if best.outcome.error and time.monotonic() > deadline:
                break
            _, _, chain, proposals = self._queue[0]
            if (proposal := next(proposals, None)) is None:
                heapq.heappop(self._queue)
            elif (trial := self._try(proposal, chain)) and not trial.outcome.error:
                runs += 1
                best = trial if trial.merit > best.merit else best
        return (self._furthest or best) if best.outcome.error else self._with_sizes_restored(best)

    def _with_sizes_restored(self, best: Trial) -> Trial:
        """Put back each changed size that turns out not to have been at fault.

        Sizes change in groups, though one alone may matter: a text line's height is limited, and
        its width is not.
        """
        changed = list(best.proposal.sizes)
        for symbol in reversed(changed) if 1 < len(changed) <= _MAX_RESTORED else ():
            sizes = {each: size for each, size in best.proposal.sizes.items() if each is not symbol}
            trial = self._try(replace(best.proposal, sizes=sizes), _LONGEST_CHAIN)
            best = trial if trial and trial.merit >= best.merit else best
        return best

    def _try(self, proposal: Proposal, chain: int) -> Trial | None:
        """Run a proposal and queue its remedies. None if it is too large or was tried before."""
        inputs = proposal.scenario.inputs
        identity = repr([(each.shape, each.length, each.values) for each in inputs])
        if identity in self._seen or proposal.scenario.elements > self._most_elements:
            return None
        self._seen.add(identity)
        self.trials += 1
        outcome = self._run_trial(proposal.scenario, proposal.given.real)
        trial = Trial(proposal, outcome, self._nodes.get(outcome.node) if outcome.node else None)
        if outcome.error and (not self._furthest or trial.got_past(self._furthest)):
            self._furthest = trial
        if (outcome.error or outcome.flaws) and not trial.given_values_at_fault:
            self._queue_remedies(trial, chain)
        return trial

    def _queue_remedies(self, trial: Trial, chain: int) -> None:
        """Queue a trial's remedies. The failure deepest in the graph is followed first.

        A new kind of failure is progress, and gets every remedy. A known kind gets only those that
        its own message suggests, or the search would grow exponentially.
        """
        outcome, depth = trial.outcome, trial.node.position if trial.node else -1
        kind = outcome.node, re.sub(r"[-\d,]+", "", outcome.error) or repr(outcome.flaws)
        new = kind not in self._failures
        self._failures.add(kind)
        if outcome.flaws and new:
            name, flaw = next(iter(outcome.flaws.items()))
            why = f"the output {name} was {flaw} at first"
            self._push(math.inf, 0, Remedies(trial.proposal, trial.suspects, why).other_values())
        elif outcome.error and (new or chain < _LONGEST_CHAIN):
            why = f"{trial.failed_at or 'the model'} failed"
            remedies = Remedies(trial.proposal, trial.suspects, why, outcome.error)
            if new:
                self._push(depth, 0, remedies.all(trial.node))
            else:
                self._push(depth - 0.5, chain + 1, itertools.islice(remedies.from_message(), 3))

    def _push(self, priority: float, chain: int, proposals: Iterator[Proposal]) -> None:
        heapq.heappush(self._queue, (-priority, next(self._ticket), chain, proposals))


def _deciding_inputs(scan: GraphScan) -> set[str]:
    """Return the inputs that decide which branches run and which boxes are kept.

    Those that set a length or a count are left out, since more is always more work there.
    """
    nodes = (node for node in scan.flow.nodes if node.op_type in ("If", "NonMaxSuppression"))
    sources = scan.flow.inputs_behind((value for n in nodes for value in n.inputs), by_shape=False)
    return (sources & scan.inputs.keys()) - scan.work_inputs


def avoid_shortcuts(trial: Trial, run_trial: TrialRun, work_of: WorkOf) -> Trial:
    """Return a trial on which the model does many times the work of this one, or else this one.

    A guessed number may pick a branch that bypasses the network, or leave a detector's later stages
    with no boxes.
    """
    proposal = trial.proposal
    remedies = Remedies(proposal, _deciding_inputs(proposal.scan), "most of the model was skipped")

    def values_of(filled: Proposal) -> list[Values]:
        return [each.values for each in filled.scenario.inputs]

    seen, others = [values_of(proposal)], []
    unseen = (each for each in remedies.other_values() if values_of(each) not in seen)
    for other in itertools.islice(unseen, _MAX_OTHER_FILLINGS):
        seen.append(values_of(other))
        found = replace(trial, proposal=other, outcome=run_trial(other.scenario, other.given.real))
        if found.merit >= trial.merit:
            others.append(found)
    if not others:
        return trial
    feeds = [generate(each.proposal.scenario, proposal.given.real) for each in (trial, *others)]
    own, *theirs = work_of(feeds) or [0]
    pairs = zip(others, theirs, strict=False)
    return next((other for other, work in pairs if work >= _MANY_TIMES_THE_WORK * own), trial)
