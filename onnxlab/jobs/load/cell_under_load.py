"""What a load test is given, and the steps that it may ask for: rounds, and turns in them."""

import math
import statistics
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from onnxlab.schema.document import Notice
from onnxlab.schema.load import Latencies
from onnxlab.schema.spec import Effort
from onnxlab.stats.tails import SAMPLES_NEEDED, tail_interval, tail_percentile

CONFIDENCE = 0.95
Reply = dict[str, Any]
T = TypeVar("T")
_TURN_S = 0.05
"""A host changes its speed within tens of milliseconds, so turns are as short as they can be."""
_MAX_TURNS = 60


@dataclass(frozen=True)
class Round:
    """Asks for a session in a fresh probe, in which the turns that follow are taken."""

    stage: str
    """What the job's progress calls it."""
    threads: int = 1
    """The most calls that will be under way at once."""
    warm: bool = True
    """Whether the session is warmed up first."""


@dataclass(frozen=True)
class Turn:
    """Asks for a stretch of traffic. The test is sent the probe's reply."""

    pattern: str
    """The name of a method of the probe's `Traffic`."""
    arguments: Mapping[str, Any]
    expected_s: float
    done: float = 0
    """The share of the cell's round that lies before this turn."""
    settles: bool = True
    """Whether untimed calls come first, which refill the caches after other cells' turns."""
    reads_memory: bool = False
    """Whether the reply also has the probe's `resident_bytes` and `allocated_bytes` afterwards."""


LoadTest = Generator[Round | Turn, Reply, T]
"""One cell's test, or a part of it. Other cells may run between any two of its steps."""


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

    latency_s: float
    """The latency of a call with no other beside it."""
    budget: LoadTestBudget
    feeds: int = 1
    warnings: list[Notice] = field(default_factory=list)

    @property
    def round_s(self) -> float:
        return self.budget.duration_s / self.budget.rounds

    def rounds(self, stage: str, threads: int = 1, *, warm: bool = True) -> Iterator[Round]:
        count = self.budget.rounds
        for number in range(count):
            yield Round(f"{stage}, round {number + 1} of {count}", threads, warm)

    def requests(self, per_s: float, for_p99: float = SAMPLES_NEEDED[99]) -> int:
        """Return how many requests one round gets, at a rate of `per_s`."""
        budget = self.budget
        affordable = for_p99 / per_s <= budget.longest_s
        return math.ceil(max(per_s * budget.duration_s, for_p99 * affordable) / budget.rounds)


def turns_in(seconds: float, shortest_s: float) -> int:
    """Return into how many turns so many seconds are divided, none of them below `shortest_s`."""
    return max(1, min(_MAX_TURNS, int(seconds / max(_TURN_S, shortest_s))))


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
