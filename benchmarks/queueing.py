"""Holds the Poisson scenario, on the real clock, against the M/D/1 queue.

    python -m benchmarks.queueing

The probe is fake: each of its calls keeps a CPU busy for 5 ms.
"""

import time

from onnxlab.jobs.load.arrivals import find_highest_rate, measure_arrivals
from onnxlab.jobs.load.cell_under_load import LOAD_TEST_BUDGETS
from onnxlab.probe.traffic import Traffic
from tests import queues

SERVICE_MS, REQUESTS, BOUND_MS = 5, 8000, 25
NORMAL = LOAD_TEST_BUDGETS["normal"]


def serve():
    end = time.perf_counter_ns() + SERVICE_MS * 10**6
    while time.perf_counter_ns() < end:
        pass


def target(seconds):
    return queues.target_of(Traffic([serve]), SERVICE_MS / 1000, 5, seconds, NORMAL.longest_s)


if __name__ == "__main__":
    for load in (0.3, 0.6, 0.8):
        rate = 1000 * load / SERVICE_MS
        found = target(REQUESTS / rate).run(measure_arrivals, rate, threads=1).latency_ms
        mean, p99 = (SERVICE_MS * f(load) for f in (queues.mean_latency, queues.p99_latency))
        print(f"{load:.0%} busy: mean {found.mean:.2f} ms, in theory {mean:.2f};", end=" ")
        print(f"p99 {found.p99:.1f} ({found.p99_low:.1f} to {found.p99_high:.1f}), {p99:.1f}")
    highest = target(NORMAL.duration_s).run(find_highest_rate, BOUND_MS, threads=1)
    theory = 1000 * queues.highest_load(BOUND_MS / SERVICE_MS) / SERVICE_MS
    print(f"p99 within {BOUND_MS} ms: {highest.rate:.0f} a second, in theory {theory:.0f}")
