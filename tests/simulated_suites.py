"""Suites of models whose true change is known, judged by the real stopping rule and verdicts.

Only the timings are made up: each round gives the true ratio times log-normal noise.
"""

import math
from dataclasses import dataclass

from onnxlab.gate.suites import risk_shares
from onnxlab.stats.sequential import confidence_for, is_settled, running_ratio
from onnxlab.stats.verdicts import compare_pairs
from onnxlab.timing.pace import COMPARISON_BUDGETS
from onnxlab.timing.stopping import UntilDecided

THRESHOLD_PCT = 2


@dataclass(frozen=True)
class Noise:
    spread_pct: float
    """The standard deviation of one round's ratio."""
    round_s: float
    """How long a round takes, and so how many fit in a check's time."""


def verdict(random, truth_pct, noise, shares):
    """One measurement of one model, whose risk is shared among `shares` checks."""
    budget, confidence, pairs = COMPARISON_BUDGETS["normal"], confidence_for(shares), []

    def undecided():
        return [] if is_settled(running_ratio(pairs, confidence), THRESHOLD_PCT) else [[]]

    rule = UntilDecided([[]], undecided, budget, budget.seconds)
    while (asked := rule.next_round(len(pairs), len(pairs) * noise.round_s)) and asked.groups:
        pairs.append((1, (1 + truth_pct / 100) * math.exp(random.gauss(0, noise.spread_pct / 100))))
    return compare_pairs("base", "candidate", pairs, confidence, THRESHOLD_PCT).verdict


def is_slower(random, truth_pct, noise, shares, tries=1):
    """Whether a model fails, if an inconclusive check is made up to `tries` times in all."""
    verdicts = (
        verdict(random, truth_pct, noise, risk_shares(shares, is_repeat=n > 0))
        for n in range(tries)
    )
    return next((each for each in verdicts if each != "inconclusive"), None) == "slower"


def has_false_alarm(random, models, noise, shares, tries=1):
    """Whether a suite fails although all its models do the same work as their baselines."""
    return any(is_slower(random, 0, noise, shares, tries) for _ in range(models))
