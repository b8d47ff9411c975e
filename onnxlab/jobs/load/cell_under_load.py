"""What a load test is given: fresh sessions of one cell, and the time that it may take."""

import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

from onnxlab.schema.document import Notice
from onnxlab.schema.load import Latencies
from onnxlab.schema.spec import Effort
from onnxlab.stats.tails import SAMPLES_NEEDED, tail_interval, tail_percentile

CONFIDENCE = 0.95
Reply = dict[str, Any]
SendTraffic = Callable[..., Reply]
"""Sends traffic to a session, and returns the probe's reply. Its arguments are the name of a method
of the probe's `Traffic`, the seconds that this should take, and the method's own arguments."""


@dataclass(frozen=True)
class LoadTestBudget:
    """How long one load test may take, over all its rounds."""

    rounds: int
    duration_s: float
    longest_s: float
    """A test goes on for up to this long, if that gives it enough timings for p99."""


LOAD_TEST_BUDGETS: dict[Effort, LoadTestBudget] = {
    "quick": LoadTestBudget(rounds=1, duration_s=1, longest_s=10),
    "normal": LoadTestBudget(rounds=5, duration_s=6, longest_s=40),
    "thorough": LoadTestBudget(rounds=10, duration_s=60, longest_s=600),
}


@dataclass(frozen=True)
class CellUnderLoad:
    """A cell that is put under load, whatever its workload is."""

    session: Callable[[str], AbstractContextManager[SendTraffic]]
    """Opens a warmed-up session in a fresh probe. Its argument is the stage to report."""
    latency_s: float
    """The latency of a call with no other beside it."""
    budget: LoadTestBudget
    warnings: list[Notice] = field(default_factory=list)

    @property
    def round_s(self) -> float:
        return self.budget.duration_s / self.budget.rounds

    def rounds(self, stage: str) -> Iterator[tuple[int, AbstractContextManager[SendTraffic]]]:
        """Yield the number of each round, with a fresh session for the caller to enter."""
        count = self.budget.rounds
        for number in range(count):
            yield number, self.session(f"{stage}, round {number + 1} of {count}")

    def requests(self, per_s: float, for_p99: float = SAMPLES_NEEDED[99]) -> int:
        """Return how many requests one round gets, at a rate of `per_s`."""
        budget = self.budget
        affordable = for_p99 / per_s <= budget.longest_s
        return math.ceil(max(per_s * budget.duration_s, for_p99 * affordable) / budget.rounds)


def latencies_of(rounds: Sequence[Sequence[int]]) -> Latencies:
    """Return the latency figures of a load test, from each round's nanoseconds."""
    pooled = [each for samples in rounds for each in samples]
    p90, p99 = (tail_percentile(pooled, percent) for percent in (90, 99))
    low, high = tail_interval(rounds, 99) or (None, None)
    return Latencies(
        samples=len(pooled),
        mean=statistics.fmean(pooled) / 1e6,
        p50=statistics.median(pooled) / 1e6,
        p90=p90 and p90 / 1e6,
        p99=p99 and p99 / 1e6,
        p99_low=low and low / 1e6,
        p99_high=high and high / 1e6,
    )
