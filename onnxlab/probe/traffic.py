"""Puts a session under load. onnxruntime releases the GIL while it runs, so threads overlap."""

from __future__ import annotations

import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Callable, Sequence, TypeVar

import numpy as np

from . import this_process

T = TypeVar("T")
_MAX_RETURNED = 5_000


class Traffic:
    """The request patterns of a load test. Successive requests cycle through `calls`."""

    def __init__(
        self,
        calls: Sequence[Callable[[], Any]],
        clock: Callable[[], int] = time.perf_counter_ns,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        self._calls, self._clock, self._sleep = calls, clock, sleep
        self._settle_ns = 0
        self._start_on: Sequence[int] = ()
        self._began = 0

    def turn(
        self, pattern: str, settle_ns: int, start_on: Sequence[int], **arguments: Any
    ) -> dict[str, Any]:
        """Run one of the patterns below, after `settle_ns` of untimed calls on each thread.

        A single thread starts on the CPU `start_on`.
        """
        self._settle_ns, self._start_on = settle_ns, start_on
        reply: dict[str, Any] = getattr(self, pattern)(**arguments)
        return {**reply, "ended_on": this_process.current_cpus()}

    def _settle(self) -> None:
        deadline = self._clock() + self._settle_ns
        while self._clock() < deadline:
            self._calls[-1]()

    def _begin(self) -> None:
        self._began = self._clock()

    def _on_threads(self, work: Callable[[], list[T]], threads: int) -> list[T]:
        """Let so many threads settle, and then all begin the work at one moment."""
        if threads == 1:
            with this_process.pinned_to(self._start_on):
                self._settle()
            self._begin()
            return work()
        settled = threading.Barrier(threads, self._begin)

        def settle_and_work() -> list[T]:
            try:
                self._settle()
            finally:  # The others would wait for ever for a thread whose call has failed.
                settled.wait()
            return work()

        with ThreadPoolExecutor(threads) as pool:
            try:
                running = [pool.submit(settle_and_work) for _ in range(threads)]
            except RuntimeError:  # The system allows no more threads.
                settled.abort()
                raise
            return [each for future in running for each in future.result()]

    def streams(
        self, threads: int, duration_ns: int, least: int, most_kept: int = _MAX_RETURNED
    ) -> dict[str, Any]:
        """Have each thread make its next request as soon as its last is answered.

        This goes on until `duration_ns` have passed and at least `least` requests were made. The
        last pass through the calls is completed. Only a random sample of the latencies is kept as
        they come, so that a long run's own records take no more memory than a short one's.
        """
        calls, clock, numbers = self._calls, self._clock, itertools.count()
        ends: list[int] = []
        kept: dict[int, int] = {}

        def stream() -> list[int]:
            began, made, chance = self._began, 0, random.random
            for number in numbers:
                start = clock()
                if not number % len(calls) and number >= least and start - began >= duration_ns:
                    ends.append(number)
                if ends and number >= min(ends):
                    break
                calls[number % len(calls)]()
                took, made = clock() - start, made + 1
                place = number if number < most_kept else chance() * (number + 1)
                if place < most_kept:
                    kept[int(place)] = took
            return [made]

        inferences = sum(self._on_threads(stream, threads))
        span_ns = clock() - self._began
        return {"latencies_ns": [*kept.values()], "inferences": inferences, "span_ns": span_ns}

    def arrivals(
        self,
        threads: int,
        rate: float,
        seed: Sequence[int],
        first: int,
        least: int,
        most: int,
        patience_ns: int,
    ) -> dict[str, Any]:
        """Serve Poisson arrivals from one queue, first come first served, from request `first` on.

        The schedule is fixed before the start, so a slow answer never delays an arrival. After
        `least` requests, it stops as soon as none is waiting or being served. Poisson arrivals have
        no memory, so the next turn goes on from there as if there had been no pause. It also stops
        after `most` requests, and gives up once one has waited for `patience_ns`.
        """
        calls, clock = self._calls, self._clock
        gaps = np.random.default_rng(seed).exponential(1e9 / rate, most)
        schedule = gaps.cumsum().astype(np.int64).tolist()
        numbers, answers = itertools.count(), itertools.count(1)
        end, gave_up = most, False

        def serve() -> list[tuple[int, int, int, bool]]:
            nonlocal end, gave_up
            began, served = self._began, []
            while (number := next(numbers)) < end:
                due = began + schedule[number]
                idle_ns = due - clock()
                if idle_ns < -patience_ns:
                    gave_up = True
                    break
                if idle_ns > 0:
                    self._sleep(idle_ns / 1e9)
                if number >= end:
                    break
                start = clock()
                calls[(first + number) % len(calls)]()
                finish, answered = clock(), next(answers)
                served.append((number, start - due, finish - start, idle_ns > 0))
                if least <= answered < end and finish < began + schedule[answered]:
                    end = answered
            return served

        found = sorted(self._on_threads(serve, threads))
        return {
            "waits_ns": [waited for _, waited, _, _ in found],
            "services_ns": [took for _, _, took, _ in found],
            "wakings_ns": [waited for _, waited, _, was_idle in found if was_idle],
            "span_ns": max(
                (schedule[n] + waited + took for n, waited, took, _ in found), default=0
            ),
            "gave_up": gave_up,
        }

    def sequence(self, numbers: Sequence[int]) -> dict[str, Any]:
        """Time the calls that have these numbers, in this order."""

        def timed(number: int) -> int:
            start = self._clock()
            self._calls[number]()
            return self._clock() - start

        return {"latencies_ns": self._on_threads(lambda: [*map(timed, numbers)], 1)}
