"""Poisson arrivals: latency at a given rate, and the highest rate that keeps p99 within a bound."""

import itertools
import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field

from onnxlab.jobs.load.cell_under_load import (
    CellUnderLoad,
    LoadTest,
    Round,
    Turn,
    latencies_of,
    turns_in,
)
from onnxlab.jobs.load.streams import per_second, run_streams, warm_up
from onnxlab.schema.document import Notice
from onnxlab.schema.load import Arrivals, HighestRate, RateTrial
from onnxlab.stats.tails import SAMPLES_NEEDED, tail_is_within

_SETTLING = 0.1
"""This share of a round's first requests is left out, since they meet an empty queue."""
_FOR_P99 = SAMPLES_NEEDED[99] / (1 - _SETTLING) + 1
_MIN_REQUESTS = 10
_MAX_REQUESTS = 50_000
_EACH_IN_A_TURN = 10
"""The fewest requests for each serving thread in a turn, at whose end each sleeps through one."""
_SATURATED = 0.97
"""At this utilization a queue grows without end, and so has no latency to report."""
_RELAXATIONS = 3
_WAKING_MATTERS = 0.1
_HALVINGS = 5
_MAX_SESSIONS_PER_TRIAL = 6
_HOPELESS_SHARE = 0.02
"""A trial of a rate is given up once this share of its requests has been late."""
_STEPS_DOWN = (0.95, 0.85, 0.72, 0.61)
"""The shares of a rate that are tried if it fails its second trial. Most such rates lie right at
the limit, so the first step is small."""


def _after_settling(values: list[int]) -> list[int]:
    return values[int(len(values) * _SETTLING) :]


@dataclass
class _Served:
    """The requests of one round, in the order in which they arrived."""

    waits_ns: list[int] = field(default_factory=list)
    services_ns: list[int] = field(default_factory=list)
    wakings_ns: list[int] = field(default_factory=list)
    """The waits of the requests that found a thread asleep."""
    span_ns: int = 0
    gave_up: bool = False

    @property
    def latencies_ns(self) -> list[int]:
        return _after_settling([*map(sum, zip(self.waits_ns, self.services_ns, strict=True))])


def _serve(
    tested: CellUnderLoad, rate: float, threads: int, count: int, seed: int, patience_s: float
) -> LoadTest[_Served]:
    """Serve `count` requests, in turns that end only when the queue is empty.

    Cells that give the same seed meet the same arrivals.
    """
    yield from warm_up(tested, threads)
    least = math.ceil(count / turns_in(count / rate, _EACH_IN_A_TURN * threads / rate))
    fixed = {"threads": threads, "rate": rate, "least": least, "patience_ns": int(patience_s * 1e9)}
    served, turns = _Served(), itertools.count()
    while (first := len(served.waits_ns)) < count and not served.gave_up:
        arguments = fixed | {"seed": (seed, next(turns)), "first": first, "most": count - first}
        reply = yield Turn("arrivals", arguments, count / rate + patience_s, first / count)
        served.waits_ns += reply["waits_ns"]
        served.services_ns += reply["services_ns"]
        served.wakings_ns += reply["wakings_ns"]
        served.span_ns += reply["span_ns"]
        served.gave_up = reply["gave_up"]
    return served


def _caveats(found: Arrivals, rounds: list[_Served], count: int) -> Iterator[Notice]:
    if not found.latency_ms:
        return
    # A queue forgets its start in about this many requests.
    if count < _RELAXATIONS / (1 - math.sqrt(found.utilization)) ** 2:
        message = f"At {found.rate:g} a second, the rounds were too short for the queue to settle,"
        message += " so a longer run would see longer waits."
        yield Notice(code="queue_unsettled", message=message, hint="Give a longer --duration.")
    waking_ms = statistics.fmean([ns for each in rounds for ns in each.wakings_ns] or [0]) / 1e6
    if waking_ms > _WAKING_MATTERS * found.latency_ms.mean:
        message = f"At {found.rate:g} a second, an idle thread took {waking_ms:.2g} ms to wake up."
        hint = "That is part of the latency, as it is for any server that sleeps between requests."
        yield Notice(code="slow_to_wake", message=message, hint=hint)


def measure_arrivals(tested: CellUnderLoad, rate: float, threads: int) -> LoadTest[Arrivals]:
    """Measure the latency, queueing included, of requests that arrive at random at a rate."""
    count = min(_MAX_REQUESTS, max(_MIN_REQUESTS, tested.requests(rate, _FOR_P99)))
    patience_s, rounds = max(count / rate, 20 * threads * tested.latency_s, 1), []
    for seed, fresh in enumerate(tested.rounds(f"{rate:g} arrivals a second", threads)):
        yield fresh
        rounds.append((yield from _serve(tested, rate, threads, count, seed, patience_s)))
        if rounds[-1].gave_up:
            break
    busy = sum(sum(each.services_ns) for each in rounds) / threads
    utilization = min(1, busy / sum(each.span_ns for each in rounds))
    # What the rate asks for: a short round ends with idle time even if the rate is too high.
    demand = rate * busy / 1e9 / sum(len(each.waits_ns) for each in rounds)
    found = Arrivals(
        rate=rate, concurrency=threads, utilization=utilization, latency_ms=None, wait_ms=None
    )
    if not rounds[-1].gave_up and max(utilization, demand) < _SATURATED:
        found.latency_ms = latencies_of([each.latencies_ns for each in rounds])
        found.wait_ms = (
            statistics.fmean(ns for r in rounds for ns in _after_settling(r.waits_ns)) / 1e6
        )
    tested.warnings.extend(_caveats(found, rounds, count))
    return found


@dataclass(frozen=True)
class _RateSearch:
    """A bisection for the highest rate at which p99 stays within a bound."""

    tested: CellUnderLoad
    bound_ms: float
    threads: int
    trials: list[RateTrial] = field(default_factory=list)
    seeds: Iterator[int] = field(default_factory=itertools.count)

    @property
    def lowest_rate(self) -> float:
        """The rate below which a trial would take too long."""
        return _FOR_P99 / self.tested.budget.longest_s

    def _latencies_at(self, rate: float, count: int) -> LoadTest[list[int] | None]:
        """Serve `count` requests at a rate, and return their latencies. None if it fell behind."""
        seed, patience_s = next(self.seeds), max(1, 10 * self.bound_ms / 1e3)
        yield Round(f"the highest rate, round {seed + 1}", self.threads)
        served = yield from _serve(self.tested, rate, self.threads, count, seed, patience_s)
        if served.gave_up:
            return None
        demand = rate * statistics.fmean(served.services_ns) / 1e9 / self.threads
        return served.latencies_ns if demand < _SATURATED else None

    def passes(self, rate: float) -> LoadTest[bool]:
        """Try a rate, and return whether p99 was shown to be within the bound.

        As in MLPerf, a trial that is not yet clear goes on: here, in another process.
        """
        budget = self.tested.budget
        count = min(_MAX_REQUESTS, math.ceil(max(_FOR_P99, rate * budget.duration_s)))
        self.trials.append(trial := RateTrial(rate=rate, requests=0, late=0, passed=False))
        affordable = int(budget.longest_s * rate / count)
        for _ in range(max(1, min(_MAX_SESSIONS_PER_TRIAL, affordable))):
            if not (latencies := (yield from self._latencies_at(rate, count))):
                break
            trial.requests += len(latencies)
            trial.late += sum(ns > self.bound_ms * 1e6 for ns in latencies)
            trial.passed = tail_is_within(trial.late, trial.requests, 99)
            if trial.passed or trial.late > _HOPELESS_SHARE * trial.requests:
                break
        return trial.passed

    def find(self, capacity: float) -> LoadTest[float | None]:
        """Return the highest rate that passes twice, since one pass may have been luck."""
        low, high = 0.0, capacity
        for _ in range(_HALVINGS):
            if (rate := max((low + high) / 2, self.lowest_rate)) >= high:
                break
            low, high = (rate, high) if (yield from self.passes(rate)) else (low, rate)
        if low and (yield from self.passes(low)):
            return low
        lower = (low * share for share in _STEPS_DOWN)
        for rate in itertools.takewhile(lambda rate: rate >= self.lowest_rate, lower):
            if (yield from self.passes(rate)) and (yield from self.passes(rate)):
                return rate
        return None


def find_highest_rate(
    tested: CellUnderLoad, bound_ms: float, threads: int
) -> LoadTest[HighestRate]:
    """Find the highest rate of arrivals that keeps p99 within a bound, or say why none does."""
    yield Round("finding the capacity", threads)
    replies = yield from run_streams(tested, [threads], tested.budget.duration_s / 4)
    capacity = per_second(replies[threads])
    search, alone_ms = _RateSearch(tested, bound_ms, threads), tested.latency_s * 1e3
    rate = (yield from search.find(capacity)) if alone_ms < bound_ms else None
    why = "A lower one than those tried may; more --effort tries lower ones."
    if alone_ms >= bound_ms:
        why = f"A single inference takes {alone_ms:.3g} ms."
    elif not search.trials:
        why = f"A trial takes {SAMPLES_NEEDED[99]} requests, for which this model is too slow."
        why += " Give more --effort, or a longer --duration."
    missed = (each.rate for each in search.trials if not each.passed and each.rate > (rate or 0))
    return HighestRate(
        p99_ms=bound_ms,
        concurrency=threads,
        rate=rate,
        missed_rate=min(missed, default=None),
        capacity=capacity,
        why="" if rate else why,
        trials=search.trials,
    )
