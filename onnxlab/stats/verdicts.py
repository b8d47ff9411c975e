"""Verdicts: whether a ratio and its interval show slower, faster, the same, or nothing."""

import math
from collections.abc import Sequence

from onnxlab.schema.metrics import Estimate
from onnxlab.schema.results import Comparison, Latency, Verdict
from onnxlab.stats.figures import paired_values, ratio_of_pairs
from onnxlab.stats.intervals import t_quantile

_NINE_IN_TEN = 1.28
"""The standard errors below which nine tenths of a normal distribution lie."""
DRIFT_BETWEEN_RUNS = 1.25
"""How far a shared host's speed may move from one run to another."""


def judge(ratio: Estimate, threshold_pct: float) -> Verdict:
    """Return the verdict on the candidate's figure over the base's."""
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
    """Return the slowdown that evidence as noisy as this calls `slower` nine times in ten."""
    if ratio.high is None:
        return None
    reach = math.log(ratio.high / ratio.value)
    margin = _NINE_IN_TEN * reach / t_quantile(rounds, confidence)
    return 100 * math.expm1(max(reach, math.log1p(threshold_pct / 100)) + margin)


def comparison_of(
    base: str, candidate: str, ratio: Estimate, rounds: int, confidence: float, threshold_pct: float
) -> Comparison:
    """Return the comparison of two results, given by id, from their ratio over shared rounds."""
    verdict = judge(ratio, threshold_pct)
    undecided = verdict == "inconclusive" and rounds > 1
    return Comparison(
        base=base,
        candidate=candidate,
        threshold_pct=threshold_pct,
        confidence=confidence,
        rounds=rounds,
        verdict=verdict,
        change_pct=(ratio.value - 1) * 100,
        change_low_pct=None if ratio.low is None else (ratio.low - 1) * 100,
        change_high_pct=None if ratio.high is None else (ratio.high - 1) * 100,
        detectable_pct=detectable_pct(ratio, rounds, confidence, threshold_pct)
        if undecided
        else None,
    )


def compare_pairs(
    base: str,
    candidate: str,
    pairs: Sequence[tuple[float, float]],
    confidence: float,
    threshold_pct: float,
) -> Comparison:
    """Return the comparison of two results, given by id, from their figures in shared rounds."""
    ratio = ratio_of_pairs(pairs, confidence)
    found = comparison_of(base, candidate, ratio, len(pairs), confidence, threshold_pct)
    found.base_value, found.candidate_value = paired_values(pairs)
    return found


def compare_exact(
    base: str, candidate: str, pair: tuple[float, float], threshold_pct: float
) -> Comparison:
    """Return the comparison of two figures that are known exactly, and so take no rounds."""
    ratio = pair[1] / pair[0]
    found = comparison_of(base, candidate, Estimate(ratio, ratio, ratio), 0, 1, threshold_pct)
    found.base_value, found.candidate_value = pair
    return found


def with_sides_swapped(found: Comparison) -> Comparison:
    """Return the comparison with its base and its candidate swapped.

    `drift` and `inputs_differ` still read from the old base. The causes would too, and are dropped.
    """
    assert found.base
    assert found.change_pct is not None
    bounds = found.change_high_pct, found.change_low_pct
    low, high = (None if each is None else 100 / (100 + each) for each in bounds)
    ratio = Estimate(100 / (100 + found.change_pct), low, high)
    terms = found.rounds, found.confidence, found.threshold_pct
    new = comparison_of(found.candidate, found.base, ratio, *terms)
    new.base_value, new.candidate_value = found.candidate_value, found.base_value
    new.drift, new.inputs_differ = found.drift, found.inputs_differ
    return new


def ratio_across_runs(base: Latency, candidate: Latency) -> Estimate:
    """Return the ratio of two latencies that were not measured interleaved.

    Each one's interval covers only the minutes of its own run, so the host's drift is added.
    """
    ratio = candidate.p50 / base.p50
    if not (base.p50_low and base.p50_high and candidate.p50_low and candidate.p50_high):
        return Estimate(ratio, None, None)
    low, high = candidate.p50_low / base.p50_high, candidate.p50_high / base.p50_low
    return Estimate(ratio, low / DRIFT_BETWEEN_RUNS, high * DRIFT_BETWEEN_RUNS)
