"""Poisson arrivals: latency at a given rate, and the highest rate that keeps p99 within a bound."""

import itertools
import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field

from onnxlab.jobs.load.cell_under_load import CellUnderLoad, Reply, SendTraffic, latencies_of
from onnxlab.jobs.load.streams import per_second, run_streams, warm_up
from onnxlab.schema.document import Notice
from onnxlab.schema.load import Arrivals, HighestRate, RateTrial
from onnxlab.stats.tails import SAMPLES_NEEDED, tail_is_within

_SETTLING = 0.1
"""This share of a round's first requests is left out, since they meet an empty queue."""
_FOR_P99 = SAMPLES_NEEDED[99] / (1 - _SETTLING) + 1
_MIN_REQUESTS = 10
_MAX_REQUESTS = 50_000
_SATURATED = 0.97
"""At this utilization a queue grows without end, and so has no latency to report."""
_RELAXATIONS = 3
_WAKING_MATTERS = 0.1
_HALVINGS = 5
_MAX_SESSIONS_PER_TRIAL = 6
_HOPELESS_SHARE = 0.02
"""A trial of a rate is given up once this share of its requests has been late."""
_CONFIRMATIONS = 4
_STEP_DOWN = 0.85


def _send_arrivals(
    send: SendTraffic, rate: float, threads: int, count: int, seed: int, patience_s: float
) -> Reply:
    arguments = {"threads": threads, "rate": rate, "count": count, "seed": seed}
    expected_s = count / rate + patience_s
    return send("arrivals", expected_s, patience_ns=int(patience_s * 1e9), **arguments)


def _after_settling(values: list[int]) -> list[int]:
    return values[int(len(values) * _SETTLING) :]


def _latencies_ns(reply: Reply) -> list[int]:
    return _after_settling([*map(sum, zip(reply["waits_ns"], reply["services_ns"], strict=True))])


def _caveats(found: Arrivals, rounds: list[Reply], count: int) -> Iterator[Notice]:
    if not found.latency_ms:
        return
    # A queue forgets its start in about this many requests.
    if count < _RELAXATIONS / (1 - math.sqrt(found.utilization)) ** 2:
        message = f"At {found.rate:g} a second, the rounds were too short for the queue to settle,"
        message += " so a longer run would see longer waits."
        yield Notice(code="queue_unsettled", message=message, hint="Give a longer --duration.")
    waking_ms = statistics.fmean(each["waking_ns"] for each in rounds) / 1e6
    if waking_ms > _WAKING_MATTERS * found.latency_ms.mean:
        message = f"At {found.rate:g} a second, an idle thread took {waking_ms:.2g} ms to wake up."
        hint = "That is part of the latency, as it is for any server that sleeps between requests."
        yield Notice(code="slow_to_wake", message=message, hint=hint)


def measure_arrivals(tested: CellUnderLoad, rate: float, threads: int) -> Arrivals:
    """Measure the latency, queueing included, of requests that arrive at random at a rate."""
    count = min(_MAX_REQUESTS, max(_MIN_REQUESTS, tested.requests(rate, _FOR_P99)))
    patience_s, rounds = max(count / rate, 20 * threads * tested.latency_s, 1), []
    for seed, session in tested.rounds(f"{rate:g} arrivals a second"):
        with session as send:
            warm_up(send, tested, threads)
            rounds.append(_send_arrivals(send, rate, threads, count, seed, patience_s))
        if gave_up := len(rounds[-1]["waits_ns"]) < count:
            break
    busy = sum(sum(each["services_ns"]) for each in rounds) / threads
    utilization = min(1, busy / sum(each["span_ns"] for each in rounds))
    # What the rate asks for: a short round ends with idle time even if the rate is too high.
    demand = rate * busy / 1e9 / sum(len(each["waits_ns"]) for each in rounds)
    found = Arrivals(
        rate=rate, concurrency=threads, utilization=utilization, latency_ms=None, wait_ms=None
    )
    if not gave_up and max(utilization, demand) < _SATURATED:
        found.latency_ms = latencies_of([*map(_latencies_ns, rounds)])
        found.wait_ms = (
            statistics.fmean(ns for r in rounds for ns in _after_settling(r["waits_ns"])) / 1e6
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

    def _serve(self, rate: float, count: int) -> list[int] | None:
        """Serve `count` requests at a rate, and return their latencies. None if it fell behind."""
        with self.tested.session(f"trying {rate:.3g} arrivals a second") as send:
            warm_up(send, self.tested, self.threads)
            patience_s = max(1, 10 * self.bound_ms / 1e3)
            reply = _send_arrivals(send, rate, self.threads, count, next(self.seeds), patience_s)
        demand = rate * statistics.fmean(reply["services_ns"]) / 1e9 / self.threads
        kept_up = len(reply["waits_ns"]) == count and demand < _SATURATED
        return _latencies_ns(reply) if kept_up else None

    def passes(self, rate: float) -> bool:
        """Try a rate, and return whether p99 was shown to be within the bound.

        As in MLPerf, a trial that is not yet clear goes on: here, in another process.
        """
        budget = self.tested.budget
        count = min(_MAX_REQUESTS, math.ceil(max(_FOR_P99, rate * budget.duration_s)))
        self.trials.append(trial := RateTrial(rate=rate, requests=0, late=0, passed=False))
        affordable = int(budget.longest_s * rate / count)
        for _ in range(max(1, min(_MAX_SESSIONS_PER_TRIAL, affordable))):
            if not (latencies := self._serve(rate, count)):
                break
            trial.requests += len(latencies)
            trial.late += sum(ns > self.bound_ms * 1e6 for ns in latencies)
            trial.passed = tail_is_within(trial.late, trial.requests, 99)
            if trial.passed or trial.late > _HOPELESS_SHARE * trial.requests:
                break
        return trial.passed

    def find(self, capacity: float) -> float | None:
        """Return the highest rate that passes twice, since one pass may have been luck."""
        low, high = 0.0, capacity
        for _ in range(_HALVINGS):
            if (rate := max((low + high) / 2, self.lowest_rate)) >= high:
                break
            low, high = (rate, high) if self.passes(rate) else (low, rate)
        if low and self.passes(low):
            return low
        lower = (low * _STEP_DOWN**step for step in range(1, _CONFIRMATIONS))
        affordable = itertools.takewhile(lambda rate: rate >= self.lowest_rate, lower)
        return next((rate for rate in affordable if self.passes(rate) and self.passes(rate)), None)


def find_highest_rate(tested: CellUnderLoad, bound_ms: float, threads: int) -> HighestRate:
    """Find the highest rate of arrivals that keeps p99 within a bound, or say why none does."""
    with tested.session("finding the capacity") as send:
        warm_up(send, tested, threads)
        capacity = per_second(run_streams(send, tested, threads, tested.budget.duration_s / 4))
    search, alone_ms = _RateSearch(tested, bound_ms, threads), tested.latency_s * 1e3
    rate = search.find(capacity) if alone_ms < bound_ms else None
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
