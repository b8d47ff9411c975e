"""What an interval on a ratio of latencies allows one to say."""

import math

from onnxlab.results import Verdict
from onnxlab.stats.intervals import Estimate, t_quantile

_NINE_IN_TEN = 1.28
"""Standard errors."""


def judge(ratio: Estimate, threshold_pct: float) -> Verdict:
    """`ratio` is the candidate's latency over the base's."""
    if ratio.low is None or ratio.high is None:
        return "inconclusive"
    threshold = threshold_pct / 100
    if ratio.low > 1 and ratio.value > 1 + threshold:
        return "slower"
    if ratio.high < 1 and ratio.value < 1 - threshold:
        return "faster"
    if ratio.low >= 1 - threshold and ratio.high <= 1 + threshold:
        return "same"
    return "inconclusive"


def detectable_pct(
    ratio: Estimate, rounds: int, confidence: float, threshold_pct: float
) -> float | None:
    """The slowdown that evidence as noisy as this calls `slower` nine times in ten."""
    if ratio.high is None:
        return None
    reach = math.log(ratio.high / ratio.value)
    margin = _NINE_IN_TEN * reach / t_quantile(rounds, confidence)
    return 100 * math.expm1(max(reach, math.log1p(threshold_pct / 100)) + margin)
