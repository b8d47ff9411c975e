"""Intervals for figures of which each round gives one."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple


class Estimate(NamedTuple):
    value: float
    low: float | None
    high: float | None


def geometric_mean(figures: Sequence[float], confidence: float) -> Estimate:
    """With a t interval on the logarithms. One figure has no spread, and so no interval."""
    logs = [math.log(figure) for figure in figures]
    centre = statistics.fmean(logs)
    if len(logs) < 2:
        return Estimate(math.exp(centre), None, None)
    from scipy.special import stdtrit  # Half a second to import, which one round need not pay.

    quantile = float(stdtrit(len(logs) - 1, (1 + confidence) / 2))
    reach = quantile * statistics.stdev(logs) / math.sqrt(len(logs))
    return Estimate(math.exp(centre), math.exp(centre - reach), math.exp(centre + reach))
