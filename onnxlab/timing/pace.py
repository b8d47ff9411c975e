"""Sizes warm-up, blocks, the tail phase and timeouts from what the pilot saw of a cell."""

import math
from dataclasses import dataclass

from onnxlab.schema.spec import Effort
from onnxlab.stats.sequential import LOOKS
from onnxlab.stats.tails import SAMPLES_NEEDED

WARM_UP_S = 0.04
_SETTLE_S = 0.012
"""A resumed probe takes about this long to get back to its speed."""
_SLOW_S = 0.1
"""Past this, the cold caches of a resumed probe are lost in one inference."""
_MOST_TAIL_SAMPLES = 1000


@dataclass(frozen=True)
class TimeBudget:
    """Seconds are per cell."""

    rounds: int
    turns: int
    round_s: float
    """A slow model takes as many turns in a round as fit in this."""
    p99_s: float
    """The tail phase supports p99 if that takes no longer than this; likewise `p90_s`."""
    p90_s: float
    block_s: float = 0.03


@dataclass(frozen=True, kw_only=True)
class ContestBudget(TimeBudget):
    """The tail phase is spread over the first `rounds`."""

    block_s: float = 0.007
    """A host changes its speed within tens of milliseconds, so many short turns beat a few."""
    looks: tuple[int, ...]
    seconds: float
    """For each comparison. When they are spent, the last look is taken."""
    assured_rounds: int
    """These are played, if they are needed, however long they take."""


BUDGETS: dict[Effort, TimeBudget] = {
    "quick": TimeBudget(rounds=1, turns=4, round_s=0.5, p99_s=0.15, p90_s=0.5),
    "normal": TimeBudget(rounds=6, turns=7, round_s=1, p99_s=2, p90_s=5),
    "thorough": TimeBudget(rounds=19, turns=12, round_s=3, p99_s=60, p90_s=120),
}
CONTEST_BUDGETS: dict[Effort, ContestBudget] = {
    "quick": ContestBudget(1, 8, 0.5, 0.15, 0.5, looks=(1,), seconds=0, assured_rounds=1),
    "normal": ContestBudget(6, 14, 0.7, 0.3, 1, looks=LOOKS, seconds=72, assured_rounds=13),
    "thorough": ContestBudget(9, 28, 2, 2, 5, looks=LOOKS[1:], seconds=300, assured_rounds=28),
}
P99_FOR_A_BUDGET_S = 120
"""Replaces a smaller `p99_s` when a gate has a budget for p99."""


@dataclass(frozen=True)
class Pace:
    """What one cell does in each round."""

    latency_s: float
    feeds: int
    """One for each real sample. Everything is timed in whole passes through them."""
    load_s: float
    """Its first pass included."""
    warm_ups: int
    """Passes."""
    settle_s: float
    """Untimed inferences at the start of each turn."""
    block_s: float
    turns: int
    tail_passes: int

    @property
    def pass_s(self) -> float:
        return self.feeds * self.latency_s

    @property
    def turn_s(self) -> float:
        settling = max(self.settle_s, self.latency_s) if self.settle_s else 0
        return settling + max(self.block_s, self.pass_s)

    @property
    def start_s(self) -> float:
        return self.load_s + max(WARM_UP_S, self.warm_ups * self.pass_s)

    @property
    def tail_s(self) -> float:
        return self.tail_passes * self.pass_s


def _tail_samples(latency_s: float, budget: TimeBudget) -> int:
    affordable = min(_MOST_TAIL_SAMPLES, int(budget.p99_s / latency_s))
    if affordable >= SAMPLES_NEEDED[99]:
        return affordable
    if SAMPLES_NEEDED[90] * latency_s <= budget.p90_s:
        return max(SAMPLES_NEEDED[90], affordable // 4)
    return 0


def pace_for(latency_s: float, load_s: float, budget: TimeBudget, feeds: int = 1) -> Pace:
    pass_s = feeds * latency_s
    return Pace(
        latency_s=latency_s,
        feeds=feeds,
        load_s=load_s,
        # onnxruntime lays out its memory anew in the second inference, so that is never timed.
        warm_ups=1 if pass_s > _SLOW_S else 3,
        settle_s=0 if latency_s > _SLOW_S else _SETTLE_S,
        block_s=budget.block_s,
        turns=max(1, min(budget.turns, round(budget.round_s / pass_s))),
        tail_passes=math.ceil(_tail_samples(latency_s, budget) / budget.rounds / feeds),
    )
