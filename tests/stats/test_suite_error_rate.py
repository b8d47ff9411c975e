"""A suite of 100 changed models keeps one check's rate of false alarms."""

from random import Random

import pytest

from tests.simulated_suites import Noise, has_false_alarm, is_slower

pytestmark = pytest.mark.slow
NOISY = Noise(spread_pct=6, round_s=6)
"""So noisy, and so few rounds, that the threshold itself keeps no false alarm away."""


def test_a_hundred_models_fail_by_chance_only_if_they_do_not_share_the_risk():
    random = Random(0)
    assert sum(has_false_alarm(random, 100, NOISY, shares=1) for _ in range(20)) >= 4
    assert sum(has_false_alarm(random, 100, NOISY, shares=100) for _ in range(100)) <= 1


def test_measuring_inconclusive_models_again_adds_little_risk():
    random = Random(0)
    assert sum(has_false_alarm(random, 10, NOISY, shares=10, tries=8) for _ in range(300)) <= 5


def test_the_one_slower_model_among_a_hundred_is_still_found():
    random, usual = Random(0), Noise(spread_pct=2, round_s=0.5)
    assert sum(is_slower(random, 3, usual, shares=100) for _ in range(100)) >= 97


def test_repeats_do_not_multiply_the_risk_of_one_check():
    random = Random(1)
    assert sum(has_false_alarm(random, 1, NOISY, shares=1, tries=4) for _ in range(2000)) <= 24
