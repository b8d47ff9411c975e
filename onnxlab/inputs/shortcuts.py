"""Looks for values under which a model does many times more work: a guessed number may pick a
branch that bypasses the network, or leave a detector's later stages with no boxes."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from onnxlab.inputs.generate import generate
from onnxlab.inputs.graph_scan import InputSurvey
from onnxlab.inputs.moves import Moves
from onnxlab.inputs.search import TrialRun, Tried

WorkOf = Callable[[Sequence[Mapping[str, Any]]], list[int]]
"""For each feed, the bytes that the model's nodes read and write, which no host's speed changes.
Empty if they cannot be counted."""

_MANY_TIMES = 8
_MOST_OTHERS = 6


def _deciding_inputs(survey: InputSurvey) -> set[str]:
    """Those that set a length or a count are left out, since more is always more work there."""
    nodes = (node for node in survey.flow.nodes if node.op in ("If", "NonMaxSuppression"))
    sources = survey.flow.upstream((name for n in nodes for name in n.inputs), by_shape=False)
    return (sources & survey.inputs.keys()) - survey.steering


def past_shortcuts(tried: Tried, trial: TrialRun, work_of: WorkOf) -> Tried:
    """For a draft that runs: the likeliest other one that does many times its work, or itself."""
    draft = tried.draft
    moves = Moves(draft, _deciding_inputs(draft.phase.survey), "most of the model was skipped")
    seen, others = [[each.values for each in draft.scenario.inputs]], []
    unseen = (d for d in moves.other_values() if [e.values for e in d.scenario.inputs] not in seen)
    for other in itertools.islice(unseen, _MOST_OTHERS):
        seen.append([each.values for each in other.scenario.inputs])
        found = replace(tried, draft=other, outcome=trial(other.scenario, other.given.real))
        others += [found] * (found.merit >= tried.merit)
    if not others:
        return tried
    feeds = [generate(each.draft.scenario, draft.given.real) for each in (tried, *others)]
    own, *theirs = work_of(feeds) or [0]
    pairs = zip(others, theirs, strict=False)
    return next((other for other, work in pairs if work >= _MANY_TIMES * own), tried)
