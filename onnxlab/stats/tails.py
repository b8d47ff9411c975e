"""Tail percentiles, given only where there are enough samples."""

import math
from collections.abc import Sequence

SAMPLES_NEEDED = {90: 64, 99: 662}
"""The fewest samples for which two lie beyond the true percentile with 99% probability. MLPerf's
early stopping rule has the same minima."""


def tail_percentile(samples: Sequence[int], percent: int) -> int | None:
    """The nearest-rank percentile, so always a latency that really occurred."""
    if len(samples) < SAMPLES_NEEDED[percent]:
        return None
    return sorted(samples)[math.ceil(len(samples) * percent / 100) - 1]
