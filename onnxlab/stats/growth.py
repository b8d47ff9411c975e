"""Tells memory that goes on growing from memory that warms up, or takes one step."""

import itertools
import statistics
from collections.abc import Sequence
from typing import Literal

from onnxlab.schema.memory import MIB, MemoryGrowth
from onnxlab.stats.intervals import median_interval

_STRETCHES = 10
_NEGLIGIBLE_BYTES = 256 * 1024
"""Python and `malloc` take and return memory in pieces of about this size."""
_STILL_GROWING = 0.5
"""At the end, the growth must have this share of its earlier pace. A slow warm-up fades."""


def _judge(
    measure: Literal["resident", "allocated"], calls: Sequence[int], sizes: Sequence[int]
) -> MemoryGrowth:
    warm, last = max(0, len(sizes) // 3 - 1), len(sizes) - 1
    count = min(_STRETCHES, last - warm)
    ends = [warm + (last - warm) * number // count for number in range(count + 1)]
    stretches = [*itertools.pairwise(ends)]
    steps = [sizes[end] - sizes[start] for start, end in stretches]
    rates = [(sizes[b] - sizes[a]) / sum(calls[a + 1 : b + 1]) for a, b in stretches]
    growth, step = sizes[last] - sizes[warm], max(0, *steps)
    low, high = median_interval(rates) or (None, None)
    early, late = (statistics.median(some) for some in (rates[:3], rates[-3:]))
    verdict: Literal["steady", "growing", "inconclusive"] = "inconclusive"
    if low is not None and low > 0:
        matters = statistics.median(steps) * count >= _NEGLIGIBLE_BYTES
        verdict = "growing" if matters and late >= _STILL_GROWING * early else verdict
    elif low is not None and growth - step < _NEGLIGIBLE_BYTES:
        verdict = "steady"
    return MemoryGrowth(
        verdict=verdict,
        measure=measure,
        warm_up_mb=(sizes[warm] - sizes[0]) / MIB,
        growth_mb=growth / MIB,
        largest_step_mb=step / MIB,
        bytes_per_call=None if low is None else statistics.median(rates),
        bytes_per_call_low=low,
        bytes_per_call_high=high,
    )


def judge_growth(
    calls: Sequence[int], resident: Sequence[int], allocated: Sequence[int] = ()
) -> MemoryGrowth:
    """Judge a run of three or more windows, by each one's calls and the bytes at its end.

    The first third is warm-up. The rest is cut into stretches, and memory is growing if the sign
    test finds that it rose in nearly all of them. The worse verdict of the two measures counts.
    """
    found = [_judge("resident", calls, resident)]
    found += [_judge("allocated", calls, allocated)] if allocated else []
    return min(found, key=lambda each: ("growing", "inconclusive", "steady").index(each.verdict))
