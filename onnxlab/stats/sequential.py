"""The sequential test, which says when a comparison has enough rounds for its verdict.

Looking at the evidence after every round would multiply false verdicts. So the test looks only
after a few set numbers of rounds, and stops early only on strong evidence.
"""

from onnxlab.schema.metrics import Estimate
from onnxlab.stats.verdicts import judge

LOOKS = (6, 9, 13, 19, 28, 42, 64)
"""The numbers of rounds after which the evidence is examined."""
_RISK = 0.01


def confidence_for(gated: int) -> float:
    """Return the confidence for each of `gated` comparisons that share one run's risk."""
    return 1 - _RISK / max(1, gated)


def beyond_allowance(ratio: Estimate, allowed_pct: float) -> Estimate:
    """Return what is left of a ratio once an accepted slowdown is taken out."""
    return ratio.times(1 / (1 + allowed_pct / 100))


def is_settled(ratio: Estimate, threshold_pct: float, allowed_pct: float | None = None) -> bool:
    """Return whether the evidence is strong enough to end a comparison before its last look."""
    if ratio.low is None or ratio.high is None:
        return False
    threshold = threshold_pct / 100
    match judge(ratio, threshold_pct):
        case "slower" if ratio.low <= 1 + threshold / 2:
            return False
        case "slower" if allowed_pct:
            within = ratio.high <= (1 + allowed_pct / 100) * (1 + threshold)
            return within or is_settled(beyond_allowance(ratio, allowed_pct), threshold_pct)
        case "faster":
            return ratio.high < 1 - threshold / 2
        case verdict:
            return verdict != "inconclusive"
