"""Confidence intervals for figures of which each round gives one."""

import itertools
import math
import statistics
from collections.abc import Callable, Sequence

from onnxlab.schema.metrics import Estimate

_WIDEST_REACH = 20
"""In logarithms. An interval this wide says nothing, and a wider one can overflow a float."""


def t_quantile(count: int, confidence: float) -> float:
    """Return how many standard errors an interval over `count` figures reaches to each side."""
    from scipy.special import stdtrit  # Half a second to import, which one round need not pay.

    return float(stdtrit(count - 1, (1 + confidence) / 2))


def geometric_mean(
    figures: Sequence[float],
    confidence: float,
    quantile: Callable[[int, float], float] = t_quantile,
) -> Estimate:
    """Return the geometric mean, with a t interval on the logarithms. One figure gives none."""
    logs = [math.log(figure) for figure in figures]
    centre = statistics.fmean(logs)
    if len(logs) < 2 or (errors := quantile(len(logs), confidence)) == math.inf:
        return Estimate(math.exp(centre), None, None)
    reach = errors * statistics.stdev(logs) / math.sqrt(len(logs))
    reach = min(reach, _WIDEST_REACH)
    return Estimate(math.exp(centre), math.exp(centre - reach), math.exp(centre + reach))


def median_interval(figures: Sequence[float]) -> tuple[float, float] | None:
    """Return the sign test's interval of at least 95% for the median. None below six figures."""
    count, ordered = len(figures), sorted(figures)
    below = itertools.accumulate(math.comb(count, rank) / 2**count for rank in range(count))
    ranks = sum(chance <= 0.025 for chance in below)
    return (ordered[ranks - 1], ordered[-ranks]) if ranks else None
