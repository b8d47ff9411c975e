"""What an interval on a ratio of latencies allows one to say."""

from onnxlab.results import Verdict
from onnxlab.stats.intervals import Estimate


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
