"""Puts a session under load. onnxruntime releases the GIL while it runs, so threads overlap."""

from __future__ import annotations

import itertools
import random
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Callable, Sequence, TypeVar

T = TypeVar("T")
_MAX_RETURNED = 20_000


def _on_threads(work: Callable[[], list[T]], threads: int) -> list[T]:
    if threads == 1:
        return work()
    with ThreadPoolExecutor(threads) as pool:
        running = [pool.submit(work) for _ in range(threads)]
        return [each for future in running for each in future.result()]


class Traffic:
    """The request patterns of a load test. Successive requests cycle through `calls`."""

    def __init__(
        self,
        calls: Sequence[Callable[[], Any]],
        clock: Callable[[], int] = time.perf_counter_ns,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        self._calls, self._clock, self._sleep = calls, clock, sleep

    def streams(self, threads: int, duration_ns: int, least: int) -> dict[str, Any]:
        """Have each thread make its next request as soon as its last is answered.

        This goes on until `duration_ns` have passed and at least `least` requests were made. The
        last pass through the calls is completed.
        """
        calls, clock, numbers = self._calls, self._clock, itertools.count()
        began, ends = clock(), []

        def stream() -> list[int]:
            latencies = []
            for number in numbers:
                start = clock()
                if not number % len(calls) and number >= least and start - began >= duration_ns:
                    ends.append(number)
                if ends and number >= min(ends):
                    break
                calls[number % len(calls)]()
                latencies.append(clock() - start)
            return latencies

        found = _on_threads(stream, threads)
        span_ns, kept = clock() - began, random.sample(found, min(len(found), _MAX_RETURNED))
        return {"latencies_ns": kept, "inferences": len(found), "span_ns": span_ns}

    def arrivals(
        self, threads: int, rate: float, count: int, seed: int, patience_ns: int
    ) -> dict[str, Any]:
        """Serve Poisson arrivals from one queue, first come first served.

        The schedule is fixed before the start, so a slow answer never delays an arrival. The test
        ends early once a request has waited for `patience_ns`.
        """
        calls, clock, numbers = self._calls, self._clock, itertools.count()
        draw = random.Random(seed).expovariate
        schedule = [int(at * 1e9) for at in itertools.accumulate(draw(rate) for _ in range(count))]
        began = clock()

        def serve() -> list[tuple[int, int, int, bool]]:
            served = []
            for number in itertools.takewhile(count.__gt__, numbers):
                due = began + schedule[number]
                idle_ns = due - clock()
                if idle_ns < -patience_ns:
                    break
                if idle_ns > 0:
                    self._sleep(idle_ns / 1e9)
                start = clock()
                calls[number % len(calls)]()
                served.append((number, start - due, clock() - start, idle_ns > 0))
            return served

        found = sorted(_on_threads(serve, threads))
        woken = [waited for _, waited, _, was_idle in found if was_idle]
        return {
            "waits_ns": [waited for _, waited, _, _ in found],
            "services_ns": [took for _, _, took, _ in found],
            "waking_ns": sum(woken) // max(1, len(woken)),
            "span_ns": clock() - began,
        }

    def sequence(self, numbers: Sequence[int]) -> dict[str, Any]:
        """Time the calls that have these numbers, in this order."""
        latencies = []
        for number in numbers:
            start = self._clock()
            self._calls[number]()
            latencies.append(self._clock() - start)
        return {"latencies_ns": latencies}
