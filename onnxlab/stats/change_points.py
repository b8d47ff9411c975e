"""Finds steps in a series of figures from separate runs, without taking a host's drift for one.

A level is a stretch of the series between two steps.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

WINDOW = 120
"""Only this many of the latest points are looked at."""
MIN_HISTORY = 12
"""With fewer points before the newest, nothing is decided."""
MIN_LEVEL = 3
"""The fewest points that make a level."""

_RISK = 0.0005
"""The one-sided risk of one test. Every new point is a test, and drift is not Gaussian."""
_INTERVAL_RISK = 0.005
_MIN_DEGREES = 10
"""With fewer, the t quantile would let a short or drifting history hide a step of 30%."""
_MAX_CORRELATION = 0.9
_SPLITS_TRIED = 3
_FURTHEST = math.log(1.2)
_FURTHEST_DEVIATIONS = 5
_RANGE_MARGIN = 1.25


@dataclass(frozen=True)
class History:
    """The figures of a series, with the steps that have been confirmed in it."""

    figures: Sequence[float]
    """Oldest first."""
    cuts: Sequence[int]
    """The indices at which a confirmed step starts a new level, ascending."""
    floor_pct: float
    """The smallest step that counts, however quiet the series is."""
    ranges_pct: Sequence[float] = ()
    """If each figure is the highest of its run's rounds: how far it is above the lowest."""

    @property
    def least_pct(self) -> float:
        """The floor, raised above the range between the rounds of the latest runs.

        A peak that only some rounds reach can be absent for many runs and then show in three in a
        row. Their other rounds are still on the old level, which after a real step they are not.
        """
        latest = self.ranges_pct[-MIN_LEVEL:] or [0]
        return max(self.floor_pct, _RANGE_MARGIN * statistics.median(latest))

    @property
    def start(self) -> int:
        """The first point of the present level."""
        return self.cuts[-1] if self.cuts else 0


class Step(NamedTuple):
    """A change from one level to another."""

    first: int
    """The first point on the new level."""
    points: int
    """How many points the new level has."""
    before: float
    after: float
    change_low_pct: float
    """With `change_high_pct`, a 99% interval."""
    change_high_pct: float
    threshold_pct: float

    @property
    def change_pct(self) -> float:
        return _percent(math.log(self.after / self.before))

    @property
    def slower(self) -> bool:
        return self.after > self.before


def _without_spikes(logs: np.ndarray) -> np.ndarray:
    """Take medians of three: a lone outlier is never confirmed, so must not raise the threshold."""
    if len(logs) < 3:
        return logs
    inner = np.sort([logs[:-2], logs[1:-1], logs[2:]], axis=0)[1]
    return np.concatenate([inner[:1], inner, inner[-1:]])


def _residuals(logs: np.ndarray) -> np.ndarray:
    """Return how far each point is from its level.

    The distances are capped, or one spell at half speed would hide every step while it is in view.
    """
    level = _without_spikes(logs)
    level = level - np.median(level)
    cap = max(_FURTHEST, _FURTHEST_DEVIATIONS * float(np.median(np.abs(level))))
    capped: np.ndarray = level.clip(-cap, cap)
    capped -= capped.mean()
    return capped


class _Noise(NamedTuple):
    """How a series varies within its levels, in logarithms."""

    spread: float
    memory: float
    """How many points in a row are worth one independent point."""
    degrees: float
    """The degrees of freedom of `spread`."""

    @classmethod
    def of(cls, logs: np.ndarray, cuts: Sequence[int]) -> "_Noise":
        levels = [_residuals(logs[a:b]) for a, b in pairwise([0, *cuts, len(logs)]) if a < b]
        rest = np.concatenate(levels)
        squares, free = float(rest @ rest), max(len(rest) - len(levels), 1)
        correlation = float(rest[1:] @ rest[:-1]) / squares if squares else 0
        # Taking out each level's mean hides a part of the correlation, most of all in a short one.
        correlation += len(levels) * (1 + 3 * correlation) / len(rest)
        correlation = min(max(correlation, 0), _MAX_CORRELATION)
        memory = (1 + correlation) / (1 - correlation)
        return cls(math.sqrt(squares / free), memory, max(free / memory, _MIN_DEGREES))

    def reach(self, before: int, after: int, risk: float) -> float:
        """Return how far apart chance puts two levels of so many points, in logarithms."""
        from scipy.special import stdtrit

        variance = sum(min(1, self.memory / points) for points in (before, after))
        return float(stdtrit(self.degrees, 1 - risk)) * self.spread * math.sqrt(variance)


def _percent(log_ratio: float) -> float:
    return math.expm1(log_ratio) * 100


def threshold_pct(history: History) -> float | None:
    """Return what a step must exceed to be confirmed at once. None if the history is too short."""
    count = len(history.figures)
    if count < MIN_HISTORY or count - history.start < MIN_LEVEL:
        return None
    noise = _Noise.of(np.log(history.figures), history.cuts)
    return max(history.least_pct, _percent(noise.reach(count - history.start, MIN_LEVEL, _RISK)))


def best_splits(signal: np.ndarray, count: int) -> list[int]:
    """Return the `count` places at which to cut a signal so that its parts vary least.

    The places are ascending. The search is exact, by dynamic programming.
    """
    sums = np.append(0, np.cumsum(signal - signal.mean()))
    places = np.arange(len(sums))
    lengths = places - places[:, None]
    # By a part's start and end: how much of the signal's sum of squares its mean explains.
    gains = np.where(lengths > 0, (sums - sums[:, None]) ** 2 / lengths.clip(1), -np.inf)
    best, last_starts = gains[0], []
    for _ in range(count):
        totals = best[:, None] + gains
        best = totals.max(axis=0)
        last_starts.append(totals.argmax(axis=0))
    ends = [len(signal)]
    for starts in reversed(last_starts):
        ends.insert(0, int(starts[ends[0]]))
    return ends[:-1]


def _splits(logs: np.ndarray) -> list[int]:
    signal = np.append(_without_spikes(logs)[:-1], logs[-1])
    splits = best_splits(signal, min(_SPLITS_TRIED, len(logs) - MIN_LEVEL))
    return [split for split in splits if split >= MIN_LEVEL]


def _step_at(history: History, first: int) -> Step:
    logs = np.log(history.figures)
    old, new = logs[history.start : first], logs[first:]
    before, after = statistics.median(old), statistics.median(new)
    if abs(new[0] - before) < abs(new[0] - after):  # Removing a spike can make a step seem earlier.
        return _step_at(history, first + 1)
    noise = _Noise.of(logs, [*history.cuts, first])
    margin, needed = (noise.reach(len(old), len(new), risk) for risk in (_INTERVAL_RISK, _RISK))
    return Step(
        first=first,
        points=len(new),
        before=math.exp(before),
        after=math.exp(after),
        change_low_pct=_percent(after - before - margin),
        change_high_pct=_percent(after - before + margin),
        threshold_pct=max(history.least_pct, _percent(needed)),
    )


def _excess(step: Step) -> float:
    """Return the step's size as a multiple of its threshold."""
    return abs(math.log(step.after / step.before)) / math.log1p(step.threshold_pct / 100)


def _is_on_new_level(step: Step, figure: float) -> bool:
    return (figure > math.sqrt(step.before * step.after)) == step.slower


def find_step(history: History) -> Step | None:
    """Return the clearest step away from the present level, if the latest points bear it out."""
    figures, level = history.figures, history.figures[history.start :]
    if len(figures) <= MIN_HISTORY or len(level) <= MIN_LEVEL:
        return None
    steps = [
        step
        for step in (_step_at(history, history.start + at) for at in _splits(np.log(level)))
        if _excess(step) > 1
        and all(_is_on_new_level(step, figure) for figure in figures[step.first :][-MIN_LEVEL:])
    ]
    return max(steps, key=_excess, default=None)


def judge_suspicion(
    suspected: Step, found: Step | None
) -> Literal["confirmed", "dismissed", "suspected"]:
    """Say what becomes of a suspected step, given the step `found` after one more run."""
    if found is None or found.slower != suspected.slower:
        return "dismissed"
    return "confirmed" if found.points >= MIN_LEVEL else "suspected"


def points_since_return(step: Step, since: Sequence[float]) -> int:
    """Return how many of the latest points are back where a step began, or 0 if too few are.

    Undoing a step takes as many points as confirming it did, so that noise does not close an alert.
    """
    away = (n for n, figure in enumerate(reversed(since)) if _is_on_new_level(step, figure))
    back = next(away, len(since))
    level = statistics.median(since[-max(step.points, MIN_LEVEL) :])
    near = abs(math.log(level / step.before)) <= math.log1p(step.threshold_pct / 100)
    returned = near or (level > step.before) != step.slower
    return back if returned and back >= MIN_LEVEL and not _is_on_new_level(step, level) else 0
