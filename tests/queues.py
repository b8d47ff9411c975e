"""A fake probe of fixed service time, and what queueing theory says of it."""

import math
import threading
from dataclasses import dataclass
from decimal import Decimal, localcontext

from scipy.optimize import brentq

from onnxlab.jobs.load.cell_under_load import CellUnderLoad, LoadTestBudget, Turn
from onnxlab.probe.traffic import Traffic


class VirtualTime:
    def __init__(self):
        self.now_ns, self.lock = 0, threading.Lock()

    def clock(self):
        return self.now_ns

    def sleep(self, seconds):
        with self.lock:
            self.now_ns += round(seconds * 1e9)


@dataclass
class Target:
    traffic: Traffic
    cell: CellUnderLoad

    def run(self, measure, *arguments, **keys):
        """Take every turn of a load test, with no other cell beside it."""
        test, reply = measure(self.cell, *arguments, **keys), None
        while True:
            try:
                step = test.send(reply)
            except StopIteration as end:
                return end.value
            is_turn = isinstance(step, Turn)
            reply = is_turn and getattr(self.traffic, step.pattern)(**step.arguments)


def target_of(traffic, service_s, rounds, duration_s, longest_s=0):
    budget = LoadTestBudget(rounds, duration_s, max(duration_s, longest_s))
    return Target(traffic, CellUnderLoad(service_s, budget))


def fixed_service(service_s, rounds=5, duration_s=100, longest_s=0):
    time = VirtualTime()
    traffic = Traffic([lambda: time.sleep(service_s)], time.clock, time.sleep)
    return target_of(traffic, service_s, rounds, duration_s, longest_s)


def mean_latency(load):
    """Return an M/D/1 queue's mean latency in service times, by Pollaczek and Khinchine."""
    return 1 + load / (2 * (1 - load))


def share_within(latency, load):
    """Return the share served within a latency, by Erlang's formula. Floats are too coarse."""
    with localcontext(prec=200):
        wait, load = Decimal(latency - 1), Decimal(load)
        terms = ((k, load * (k - wait)) for k in range(int(wait) + 1))
        total = sum((x**k if k else 1) * (-x).exp() / math.factorial(k) for k, x in terms)
        return float((1 - load) * total)


def p99_latency(load):
    return brentq(lambda latency: share_within(latency, load) - 0.99, 1, 100)


def highest_load(bound):
    return brentq(lambda load: share_within(bound, load) - 0.99, 0.001, 0.99)
