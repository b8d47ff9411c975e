"""Tail percentiles, given only where there are enough timings."""

import math
import statistics
from collections.abc import Sequence

from onnxlab.stats.intervals import t_quantile

SAMPLES_NEEDED = {90: 64, 99: 662}
"""The fewest samples for which two lie beyond the true percentile with 99% probability. MLPerf's
early stopping rule has the same minima."""


def tail_percentile(samples: Sequence[int], percent: int) -> int | None:
    """Return the nearest-rank percentile, a latency that really occurred. None for too few."""
    if len(samples) < SAMPLES_NEEDED[percent]:
        return None
    return sorted(samples)[math.ceil(len(samples) * percent / 100) - 1]


def tail_interval(rounds: Sequence[Sequence[int]], percent: int) -> tuple[float, float] | None:
    """Return a 95% interval for a percentile, from the timings of each round.

    Woodruff's interval on the share of timings beyond the percentile, with that share's spread
    between rounds, is read back as latencies. The timings cannot show what a slower process than
    any of these would do, so the uncertainty of the rounds' medians is added.
    """
    samples = sorted(sample for each in rounds for sample in each)
    if len(rounds) < 2 or (centre := tail_percentile(samples, percent)) is None:
        return None
    share, errors = percent / 100, t_quantile(len(rounds), 0.95)
    shares = [sum(sample > centre for sample in each) / len(each) for each in rounds]
    independent = math.sqrt(share * (1 - share) / len(samples))
    reach = errors * max(independent, statistics.stdev(shares) / math.sqrt(len(rounds)))
    medians = [math.log(statistics.median(each)) for each in rounds]
    of_speed = errors * statistics.stdev(medians) / math.sqrt(len(rounds))

    def bound(sign: int) -> float:
        rank = min(max(math.ceil(len(samples) * (share + sign * reach)), 1), len(samples))
        return centre * math.exp(sign * math.hypot(math.log(samples[rank - 1] / centre), of_speed))

    return bound(-1), bound(1)


def tail_is_within(late: int, samples: int, percent: int) -> bool:
    """Return whether `late` timings beyond a bound show the percentile to be within it.

    This is MLPerf's early stopping rule: if the percentile were over the bound, so few late timings
    would occur at most once in a hundred.
    """
    from scipy.special import bdtr

    chance = float(bdtr(late, samples, 1 - percent / 100))
    return samples >= SAMPLES_NEEDED[percent] and chance <= 0.01
