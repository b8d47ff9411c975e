"""The rule's error rates, counted on seeded rounds of known truth."""

import numpy as np
import pytest

from onnxlab.schema.metrics import Estimate
from onnxlab.stats.intervals import geometric_mean, median_interval
from onnxlab.stats.sequential import confidence_for, is_settled, running_ratio
from onnxlab.stats.tails import tail_interval
from onnxlab.stats.verdicts import detectable_pct, judge

TRIALS = 1000
LOOKS = (*range(4, 16), *range(16, 40, 3), *range(40, 121, 10))
"""The rule looks after every round. Looking less often in late rounds makes this test quick."""


def comparisons(truth_pct, spread_pct, tails=None, gated=1, allowed_pct=None):
    """Each is its verdict and its ratio. `tails` are the degrees of freedom of Student's t."""
    random = np.random.default_rng(0)
    size = (TRIALS, LOOKS[-1])
    noise = random.standard_t(tails, size) if tails else random.normal(size=size)
    for rounds in ((1 + truth_pct / 100) * np.exp(noise * spread_pct / 100)).tolist():
        for look in LOOKS:
            pairs = [(1, each) for each in rounds[:look]]
            if is_settled(running_ratio(pairs, confidence_for(gated)), 2, allowed_pct):
                break
        ratio = geometric_mean(rounds[:look], confidence_for(gated))
        yield judge(ratio, 2), ratio


def share(found, *verdicts):
    return np.mean([verdict in verdicts for verdict, _ in found])


@pytest.mark.parametrize(("spread_pct", "tails"), [(1, None), (2, None), (4, None), (1.5, 3)])
def test_identical_work_is_seldom_called_different(spread_pct, tails):
    found = list(comparisons(0, spread_pct, tails))
    assert share(found, "slower", "faster") <= 0.01
    assert share(found, "same") >= (0.9 if spread_pct < 4 else 0.75)
    assert np.mean([ratio.low <= 1 <= ratio.high for _, ratio in found]) >= 0.97


@pytest.mark.parametrize(("spread_pct", "tails"), [(1, None), (4, None), (1.5, 3)])
def test_three_percent_more_work_is_found(spread_pct, tails):
    found = list(comparisons(3, spread_pct, tails))
    assert (share(found, "slower") >= 0.95, share(found, "faster")) == (True, 0)
    assert np.mean([ratio.low <= 1.03 <= ratio.high for _, ratio in found]) >= 0.95


def test_the_running_interval_holds_the_truth_after_all_numbers_of_rounds_at_once():
    counts = np.arange(2, 201)
    reaches = []
    for count in counts:  # In standard errors, from figures whose standard error is known.
        logs = 1e-3 * np.arange(count)
        high = running_ratio([(1, each) for each in np.exp(logs)], 0.99).high or np.inf
        reaches.append((np.log(high) - logs.mean()) / (logs.std(ddof=1) / np.sqrt(count)))
    noise = np.random.default_rng(1).normal(size=(20_000, 200))
    means = noise.cumsum(1)[:, 1:] / counts
    errors = np.sqrt(((noise**2).cumsum(1)[:, 1:] / counts - means**2) / (counts - 1))
    assert 0.003 < (abs(means) > reaches * errors).any(1).mean() <= 0.01


def test_a_clear_case_is_settled_after_four_rounds():
    pairs = [(1, 1.5 * each) for each in (0.99, 1.01, 1, 1.02)]
    assert [is_settled(running_ratio(pairs[:n], 0.99), 2) for n in (3, 4)] == [False, True]


def test_many_cells_share_the_risk_of_one():
    assert share(comparisons(0, 4, gated=20), "slower", "faster") <= 0.01 / 10


def test_an_accepted_slowdown_is_measured_until_its_size_is_known():
    assert is_settled(Estimate(1.3, 1.1, 1.5), 2)
    assert not is_settled(Estimate(1.3, 1.1, 1.5), 2, allowed_pct=20)
    assert is_settled(Estimate(1.15, 1.1, 1.21), 2, allowed_pct=20)
    assert is_settled(Estimate(1.4, 1.3, 1.5), 2, allowed_pct=20)


def test_the_detectable_change_is_found_nine_times_in_ten():
    logs = np.random.default_rng(0).normal(0, 0.1, (TRIALS, 28))
    ratios = [geometric_mean(each, 0.99) for each in np.exp(logs).tolist()]
    size = 1 + np.median([detectable_pct(ratio, 28, 0.99, 2) for ratio in ratios]) / 100
    slower = [judge(Estimate(*(size * x for x in ratio)), 2) == "slower" for ratio in ratios]
    assert 0.85 < np.mean(slower) < 0.95


def test_the_intervals_that_budgets_use_hold_the_truth():
    random = np.random.default_rng(0)

    def rounds(count, samples):
        """Each process has a speed of its own."""
        speeds = random.normal(0, 0.05, (count, 1))
        return (1e6 * np.exp(speeds + random.normal(0, 0.1, (count, samples)))).astype(int)

    truth = np.quantile(rounds(20_000, 20), 0.99)
    found = [tail_interval(rounds(6, 130).tolist(), 99) for _ in range(200)]
    assert np.mean([low <= truth <= high for low, high in found]) >= 0.95
    assert median_interval(range(5)) is None
    assert (median_interval(range(6)), median_interval(range(19))) == ((0, 5), (4, 14))
