"""The error rates of limits on memory and load time, counted on seeded rounds of known truth."""

import numpy as np
import pytest

from onnxlab.stats.figures import ratio_of_pairs
from onnxlab.stats.sequential import confidence_for, is_limit_settled
from onnxlab.stats.verdicts import judge
from tests.replay import replay

TRIALS = 400
LOOKS = (*range(4, 14), 16, 20, 30, 45, 60)


def verdicts(rounds, confidence, threshold_pct):
    for pairs in rounds.tolist():
        settled = (n for n in LOOKS if is_limit_settled(pairs[:n], confidence, threshold_pct))
        yield judge(ratio_of_pairs(pairs[: next(settled, None)], confidence), threshold_pct)


@pytest.mark.parametrize(("ours", "verdict"), [(100, "same"), (104.9, "same"), (106, "slower")])
def test_memory_that_never_varies_is_decided_in_the_fewest_rounds(ours, verdict):
    pairs, confidence = [(100, ours)] * 5, confidence_for(3)
    assert not is_limit_settled(pairs[:4], confidence, 5)
    assert is_limit_settled(pairs, confidence, 5)
    assert judge(ratio_of_pairs(pairs, confidence), 5) == verdict


@pytest.mark.parametrize("gated", [1, 3, 30, 300])
def test_rounds_that_agree_by_chance_are_rarer_than_the_risk(gated):
    """At worst, each side takes one more step of the arena in half of its rounds."""
    confidence = confidence_for(gated)
    fewest = next(n for n in range(2, 30) if is_limit_settled([(100, 132)] * n, confidence, 5))
    assert 0.25**fewest <= (1 - confidence) / 2


def test_steps_of_the_arena_are_seldom_taken_for_an_increase():
    rounds = np.random.default_rng(0).choice([100, 132], (TRIALS, LOOKS[-1], 2))
    assert [*verdicts(rounds, confidence_for(2), 5)].count("slower") <= TRIALS * 0.005


def test_a_peak_that_few_rounds_reach_is_no_step_in_a_series():
    def alerts(rounds, ranges=True):
        peaks = rounds.max(axis=1)
        ranges_pct = 100 * (peaks / rounds.min(axis=1) - 1) if ranges else np.zeros(0)
        return [at for at, step in replay(peaks.tolist(), 5, ranges_pct.tolist()) if step.slower]

    rounds = np.full((30, 6), 105.0)
    rounds[20:, 0] = 121
    assert (alerts(rounds), alerts(rounds, ranges=False)) == ([], [22])
    rounds[20:] = 112
    assert alerts(rounds) == [22]


@pytest.mark.parametrize(("factor", "least", "most"), [(1, 0, 0.005), (1.5, 0.99, 1)])
def test_load_times_with_cold_starts(factor, least, most):
    random, size = np.random.default_rng(0), (TRIALS, LOOKS[-1], 2)
    rounds = np.exp(random.normal(0, 0.1, size)) * random.choice([1, 3], size, p=[0.97, 0.03])
    found = [*verdicts(rounds * [1, factor], confidence_for(2), 10)]
    assert least <= found.count("slower") / TRIALS <= most
