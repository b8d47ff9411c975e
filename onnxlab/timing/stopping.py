"""Stopping rules: which cells take part in the next round, and when there is no next round.

`onnxlab.stats.sequential` holds the statistics that say when one comparison is decided.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

from onnxlab.timing.context import Cell, is_slow_loop, unfailed
from onnxlab.timing.pace import SequentialBudget

Groups = list[list[Cell]]
"""The cells of a group take turns with each other. The groups run one after the other."""
_SLOW_ROUND = 1.5
"""How many times the mean of the earlier rounds the next one is taken to last, at worst."""


class NextRound(NamedTuple):
    """What a stopping rule asks of the next round."""

    groups: Groups
    planned_rounds: int
    """How many rounds there will be in all, as far as is known now."""


class StoppingRule(Protocol):
    """What `run_rounds` asks before each round, and once more after the last."""

    def next_round(self, done: int, spent_s: float) -> NextRound | None:
        """Return the round that follows `done` rounds, which took `spent_s`, or None to stop.

        Cells that have failed may be among the groups. The loop leaves them out.
        """


@dataclass(frozen=True)
class FixedRounds(StoppingRule):
    """All cells take part in a set number of rounds, except that a slow loop stops halfway."""

    cells: list[Cell]
    rounds: int
    by_scenario: bool = False
    """Whether only the cells of one scenario are in memory at a time."""

    def next_round(self, done: int, spent_s: float) -> NextRound | None:
        late = done >= self.rounds / 2
        cells = [c for c in unfailed(self.cells) if not (late and is_slow_loop(c, c.pace.pass_s))]
        groups = defaultdict(list)
        for cell in cells:
            groups[self.by_scenario and cell.scenario.name].append(cell)
        return NextRound([*groups.values()], self.rounds) if done < self.rounds else None


@dataclass
class UntilDecided(StoppingRule):
    """Rounds go on for the groups that are undecided, until the budget is spent."""

    groups: Groups
    undecided: Callable[[], Groups]
    """Examines the evidence so far, and returns the groups that need more."""
    budget: SequentialBudget
    allowed_s: float
    """The time after which no round starts, other than the budget's assured rounds."""
    limit_s: float = math.inf
    """The time by which the rounds must have ended. Only the first one starts whatever it is."""

    def next_round(self, done: int, spent_s: float) -> NextRound | None:
        budget = self.budget
        out_of_time = done >= budget.assured_rounds and spent_s > self.allowed_s
        might_overrun = done > 0 and spent_s + _SLOW_ROUND * spent_s / done > self.limit_s
        if done >= budget.most_rounds or out_of_time or might_overrun:
            return None
        if done == budget.rounds:  # The tail phase has all its samples.
            for cell in (cell for group in self.groups for cell in unfailed(group)):
                cell.pace = replace(cell.pace, tail_passes=0)
        if done >= budget.rounds:
            self.groups = self.undecided()
        planned = budget.rounds
        while planned <= done:  # The end is not known, so the plan grows by half at a time.
            planned = math.ceil(1.5 * planned)
        return NextRound(self.groups, min(planned, budget.most_rounds))
