"""What a load scenario is given: fresh sessions of one cell, and the time that it may take."""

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
Ask = Callable[..., Reply]
"""Takes the name of a method of the probe's `Traffic`, the seconds that it should need, and its
arguments."""


@dataclass(frozen=True)
class Allotment:
    """Seconds are for one scenario, over all its rounds."""

    rounds: int
    duration_s: float
    longest_s: float
    """It goes on for up to this long, if that gives it the samples for p99."""


ALLOTMENTS: dict[Effort, Allotment] = {
    "quick": Allotment(rounds=1, duration_s=1, longest_s=10),
    "normal": Allotment(rounds=5, duration_s=6, longest_s=40),
    "thorough": Allotment(rounds=10, duration_s=60, longest_s=600),
}


@dataclass(frozen=True)
class LoadTarget:
    session: Callable[[str], AbstractContextManager[Ask]]
    """A warm one in a fresh process. It takes the stage to report."""
    latency_s: float
    """Of a call alone."""
    allotment: Allotment
    warnings: list[Notice] = field(default_factory=list)

    def rounds(self, stage: str) -> Iterator[str]:
        count = self.allotment.rounds
        return (f"{stage}, round {number + 1} of {count}" for number in range(count))

    def requests(self, per_s: float, for_p99: float = SAMPLES_NEEDED[99]) -> int:
        """For one round."""
        allotment = self.allotment
        affordable = for_p99 / per_s <= allotment.longest_s
        return math.ceil(max(per_s * allotment.duration_s, for_p99 * affordable) / allotment.rounds)


def latencies_of(rounds: Sequence[Sequence[int]]) -> Latencies:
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
