"""The verdict on a sustained run's memory, on scripted readings."""

import numpy as np
import pytest

from onnxlab.schema.memory import MIB
from onnxlab.stats.growth import judge_growth

CALLS = [1000] * 30
WINDOW = np.arange(30)


def judged(sizes, allocated=None, calls=CALLS):
    resident, *others = (
        [int(100 * MIB + each) for each in some] for some in (sizes, allocated) if some is not None
    )
    return judge_growth(calls[: len(resident)], resident, *others)


def test_a_leak_has_its_size_for_each_call_however_the_speed_varies():
    calls = np.random.default_rng(0).integers(200, 2000, 30)
    found = judged(calls.cumsum() * 500 // 4096 * 4096, calls=calls.tolist())
    assert (found.verdict, found.measure) == ("growing", "resident")
    assert found.bytes_per_call_low <= 500 <= found.bytes_per_call_high
    assert found.bytes_per_call == pytest.approx(500, rel=0.01)


@pytest.mark.parametrize("at", range(1, 30))
def test_one_step_is_no_growth_and_hides_no_leak(at):
    step = 64 * MIB * (at <= WINDOW)
    found = judged(step)
    assert (found.verdict, found.bytes_per_call_high) == ("steady", 0)
    assert found.warm_up_mb + found.largest_step_mb == 64
    for sign in (1, -1):
        leaking = judged(sign * step + WINDOW * 100_000)
        assert (leaking.verdict, leaking.bytes_per_call) == ("growing", 100)


@pytest.mark.parametrize(
    "sizes",
    [
        50 * MIB * (1 - np.exp(-WINDOW / 8)),
        8 * MIB * (WINDOW // 7),
        MIB * np.minimum(WINDOW, 20),
        4096 * WINDOW,
        MIB * WINDOW[:5],
        0 * WINDOW[:3],
    ],
    ids=[
        "a fading warm-up",
        "several steps",
        "a late plateau",
        "a trickle",
        "few windows",
        "the fewest",
    ],
)
def test_what_may_be_either_is_inconclusive(sizes):
    assert judged(sizes).verdict == "inconclusive"


def test_a_warm_up_within_the_first_third_is_steady():
    found = judged(5 * MIB * np.minimum(WINDOW, 8))
    assert (found.verdict, found.warm_up_mb, found.growth_mb) == ("steady", 40, 0)


def test_a_leak_that_fills_freed_memory_is_found_by_what_is_allocated():
    found = judged(0 * WINDOW, WINDOW * 100_000)
    assert (found.verdict, found.measure, found.bytes_per_call) == ("growing", "allocated", 100)


def test_noise_is_not_growth():
    noise = np.random.default_rng(0).normal(0, 2 * MIB, (1000, 30))
    assert sum(judged(each).verdict == "growing" for each in noise) <= 1
