from itertools import combinations

import numpy as np
import pytest
from scipy.signal import lfilter

from onnxlab.stats.change_points import MIN_HISTORY, History, best_splits, find_step, threshold_pct
from tests.replay import replay


def drifting(seed, points, spread, correlation):
    """Medians whose noise has heavy tails, and is correlated in time."""
    shocks = np.random.default_rng(seed).standard_t(4, points + 30) / np.sqrt(2)
    logs = lfilter([spread * np.sqrt(1 - correlation**2)], [1, -correlation], shocks)
    return np.exp(logs[30:])


def alarms(series):
    return [(at, step) for at, step in replay(list(series), 2) if step.slower]


def stepped(series, position, factor):
    return [*series[:position], *(series[position:] * factor)]


@pytest.mark.parametrize("count", [1, 2, 3])
def test_the_splits_are_the_best_of_all_that_are_possible(count):
    for length in range(4, 14):
        signal = drifting(length, length, 0.1, 0.5)
        squares = {
            splits: sum(part.var() * len(part) for part in np.split(signal, splits))
            for splits in combinations(range(1, length), count)
        }
        assert best_splits(signal, count) == list(min(squares, key=squares.get))


def test_drift_with_heavy_tails_seldom_raises_an_alarm():
    kinds = [(0.02, 0.6), (0.05, 0.2), (0.05, 0.8), (0.15, 0.6)]
    series = [drifting(seed, 112, *kinds[seed % 4]) for seed in range(100, 112)]
    assert sum(len(alarms(each)) for each in series) <= 3  # In 1,200 looks.


@pytest.mark.parametrize(("spread", "factor"), [(0.015, 1.1), (0.05, 1.4)])
def test_a_step_is_confirmed_soon_and_placed_well(spread, factor):
    found = [
        step
        for seed in range(200, 220)
        for at, step in alarms(stepped(drifting(seed, 36, spread, 0.5), 30, factor))
        if at >= 32 and abs(step.first - 30) <= 1
    ]
    assert len(found) >= 18
    assert sum(s.change_low_pct < (factor - 1) * 100 < s.change_high_pct for s in found) >= 17


def test_the_threshold_follows_the_history_and_has_a_floor():
    calm, wild = (History(list(drifting(1, 60, spread, 0.5)), [], 2) for spread in (0.001, 0.08))
    assert threshold_pct(calm) == 2
    assert threshold_pct(wild) > 15
    assert not alarms([1.0] * 20 + [1.015] * 20)
    assert [(at, step.first) for at, step in alarms([1.0] * 20 + [1.03] * 20)] == [(22, 20)]


def test_a_short_history_decides_nothing():
    short = [1.0] * (MIN_HISTORY - 4) + [5.0] * 3
    assert threshold_pct(History(short, [], 2)) is None
    assert find_step(History(short, [], 2)) is None
    assert [step.first for _, step in alarms(short + [5.0] * 3)] == [MIN_HISTORY - 4]


def test_spikes_raise_no_alarm_and_hide_no_step():
    series = drifting(3, 50, 0.01, 0.3)
    series[[15, 24, 25]] *= [4, 1.1, 1.1]
    assert not alarms(series)
    assert [step.first for _, step in alarms(stepped(series, 40, 1.2))] == [40]


def test_a_slow_spell_that_ends_by_itself_raises_the_threshold():
    series = drifting(4, 70, 0.01, 0.3)
    for start in (20, 40, 60):
        series[start : start + 4] *= 1.15
    assert [step.first for _, step in alarms(series)] == [20]


def test_a_spell_at_half_speed_does_not_blind_the_series():
    series = drifting(5, 45, 0.01, 0.3)
    series[15:19] *= 2
    assert [step.first for _, step in alarms(stepped(series, 40, 1.5))] == [15, 40]


def test_a_spike_just_before_a_step_does_not_move_it():
    series = [*drifting(6, 20, 0.01, 0.3), 1.4, 1.1, 2.2, 2.2, 2.2]
    assert [(at, step.first) for at, step in alarms(series)] == [(24, 22)]
