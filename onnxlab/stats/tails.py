"""Tail percentiles, given only where there are enough samples."""

import math
import statistics
from collections.abc import Sequence

from onnxlab.stats.intervals import t_quantile

SAMPLES_NEEDED = {90: 64, 99: 662}
"""The fewest samples for which two lie beyond the true percentile with 99% probability. MLPerf's
early stopping rule has the same minima."""


def tail_percentile(samples: Sequence[int], percent: int) -> int | None:
    """The nearest-rank percentile, so always a latency that really occurred."""
    if len(samples) < SAMPLES_NEEDED[percent]:
        return None
    return sorted(samples)[math.ceil(len(samples) * percent / 100) - 1]


def tail_interval(rounds: Sequence[Sequence[int]], percent: int) -> tuple[int, int] | None:
    """95%, by Woodruff's method: an interval on the share of samples beyond the percentile, read
    back as latencies. Slow samples come in bursts, so the share's spread is that between rounds."""
    samples = sorted(sample for each in rounds for sample in each)
    if len(rounds) < 2 or (centre := tail_percentile(samples, percent)) is None:
        return None
    share = percent / 100
    shares = [sum(sample > centre for sample in each) / len(each) for each in rounds]
    independent = math.sqrt(share * (1 - share) / len(samples))
    error = max(independent, statistics.stdev(shares) / math.sqrt(len(rounds)))
    reach = t_quantile(len(rounds), 0.95) * error
    low, high = (math.ceil(len(samples) * (share + sign * reach)) for sign in (-1, 1))
    return samples[max(low, 1) - 1], samples[min(high, len(samples)) - 1]
