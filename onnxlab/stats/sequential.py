"""The sequential test, which says when a comparison has enough rounds for its verdict.

Looking at an ordinary interval after every round would multiply false verdicts. So the test looks
at a wider one, a confidence sequence, which holds the truth after all numbers of rounds at once.
"""

import math
from collections.abc import Sequence

from onnxlab.schema.metrics import Estimate
from onnxlab.stats.intervals import geometric_mean
from onnxlab.stats.verdicts import judge

_RISK = 0.01
_PRIOR_ROUNDS = 0.1
"""The weight of the test's prior on the change, in rounds. Any value is valid. With less, a test
could end after three rounds and not four, but small changes would take longer."""


def confidence_for(gated: int) -> float:
    """Return the confidence for each of `gated` comparisons that share one run's risk."""
    return 1 - _RISK / max(1, gated)


def _any_time_quantile(count: int, confidence: float) -> float:
    """Return how many standard errors the confidence sequence reaches to each side.

    This is the t statistic at which the Bayes factor of a normal prior on the change, with the
    spread unknown, is 1 / (1 - confidence). By Ville's inequality, that is how seldom it ever gets
    there at the true change. See Wang and Ramdas, "Anytime-valid t-tests and confidence sequences
    for Gaussian means with unknown variance".
    """
    share = _PRIOR_ROUNDS / (count + _PRIOR_ROUNDS)
    root = ((1 - confidence) ** 2 * share) ** (1 / count)
    return math.sqrt((count - 1) * (1 - root) / (root - share)) if root > share else math.inf


def running_ratio(pairs: Sequence[tuple[float, float]], confidence: float) -> Estimate:
    """Return the candidate's figure over the base's, with an interval that any round may act on."""
    ratios = [candidate / base for base, candidate in pairs]
    return geometric_mean(ratios, confidence, _any_time_quantile)


def beyond_allowance(ratio: Estimate, allowed_pct: float) -> Estimate:
    """Return what is left of a ratio once an accepted slowdown is taken out."""
    return ratio.times(1 / (1 + allowed_pct / 100))


def is_settled(ratio: Estimate, threshold_pct: float, allowed_pct: float | None = None) -> bool:
    """Return whether a `running_ratio` is clear enough to end a comparison before its time."""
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


def is_limit_settled(
    pairs: Sequence[tuple[float, float]],
    confidence: float,
    threshold_pct: float,
    allowed_pct: float | None = None,
) -> bool:
    """Return whether pairs show a figure to keep a limit on its increase, or to break it.

    Memory takes a few values only, so a few rounds can agree exactly by chance, and then give an
    interval of no width. Of two alike sides, the candidate gets the higher of two values and the
    base the lower in at most one round of four. There must be enough rounds to rule that out.
    """
    if 0.25 ** len(pairs) > (1 - confidence) / 2:
        return False
    ratio = running_ratio(pairs, confidence)
    is_kept = ratio.high is not None and ratio.high <= 1 + threshold_pct / 100
    return is_kept or is_settled(ratio, threshold_pct, allowed_pct)
