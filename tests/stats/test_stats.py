import numpy as np
import pytest
from scipy import stats

from onnxlab.schema.metrics import Estimate
from onnxlab.schema.timings import Block, RoundTimings, Timing
from onnxlab.stats import figures
from onnxlab.stats.intervals import geometric_mean
from onnxlab.stats.tails import SAMPLES_NEEDED, tail_percentile
from onnxlab.stats.verdicts import judge


def rounds(*each_rounds_ms, dropped=(), tail_ms=None):
    """One block per figure; the figures listed in `dropped` are disturbed."""

    def timing(values_ms):
        return {"latencies_ns": [int(ms * 1e6) for ms in values_ms], "cpu_ns": 1, "waited": 0}

    return [
        RoundTimings(
            round=number,
            load_ns=1,
            first_inference_ns=1,
            base_memory_bytes=1,
            blocks=[
                Block(turn=turn, kept=ms not in dropped, **timing([ms] * 3))
                for turn, ms in enumerate(values)
            ],
            tail=tail_ms and Timing(**timing(tail_ms)),
        )
        for number, values in enumerate(each_rounds_ms)
    ]


def test_the_interval_holds_the_truth_as_often_as_it_claims():
    draws = np.exp(np.random.default_rng(1).normal(0, 0.05, (4000, 6)))
    intervals = [geometric_mean(draw.tolist(), 0.95) for draw in draws]
    assert np.mean([low <= 1 <= high for _, low, high in intervals]) == pytest.approx(
        0.95, abs=0.01
    )


def test_the_interval_comes_from_rounds_however_many_samples_agree_within_them():
    latency = figures.latency(rounds([9] * 500, [10] * 500, [11] * 500))
    assert latency.p50_low < 8
    assert latency.p50_high > 12
    assert figures.latency(rounds([9, 10, 11])).p50_low is None


def test_dropped_blocks_leave_the_median_but_stay_in_the_mean():
    latency = figures.latency(rounds([1, 7, 7], [1, 7, 7], dropped=[7]))
    assert (latency.p50, latency.mean) == (1, 5)


def test_when_nearly_everything_was_disturbed_nothing_is_dropped():
    samples = rounds([7, 7], [7, 7], [1, 7, 7], dropped=[7])
    assert figures.too_disturbed_to_filter(samples)
    assert figures.latency(samples).p50 == pytest.approx(7)


def test_drift_shared_by_a_turn_cancels_in_the_ratio():
    drift = np.random.default_rng(2).uniform(1, 2, (6, 8))
    ratio, count = figures.ratio(rounds(*drift), rounds(*drift * 1.03))
    assert count == 6
    assert ratio == pytest.approx((1.03, 1.03, 1.03), rel=1e-5)


@pytest.mark.parametrize("percent", [90, 99])
def test_a_percentile_is_withheld_below_the_samples_it_needs(percent):
    needed = SAMPLES_NEEDED[percent]
    beyond = 1 - percent / 100
    assert stats.binom.cdf(1, needed, beyond) <= 0.01 < stats.binom.cdf(1, needed - 1, beyond)
    assert tail_percentile([5] * (needed - 1), percent) is None
    assert tail_percentile(range(1000, 0, -1), percent) == percent * 10


def test_a_tail_percentile_is_never_shown_below_the_median():
    assert figures.latency(rounds([5, 5], tail_ms=[6] * 64)).p90 == 6
    assert figures.latency(rounds([5, 5], tail_ms=[4] * 64)).p90 is None


@pytest.mark.parametrize(
    ("estimate", "verdict"),
    [
        ((1.03, 1.01, 1.05), "slower"),
        ((0.97, 0.95, 0.99), "faster"),
        ((1.01, 1.005, 1.015), "same"),
        ((1.015, 1.005, 1.025), "inconclusive"),
        ((1.10, 0.99, 1.22), "inconclusive"),
        ((2.0, None, None), "inconclusive"),
    ],
)
def test_verdicts(estimate, verdict):
    assert judge(Estimate(*estimate), threshold_pct=2) == verdict
