"""Requests share a round of offers only if it began after they asked."""

import threading
from concurrent.futures import ThreadPoolExecutor

from onnxlab_api.runs.offer_rounds import OfferRounds
from tests.processes import PATIENCE_S


class CountingLock:
    def __init__(self):
        self.lock, self.arrivals = threading.Lock(), threading.Semaphore(0)

    def __enter__(self):
        self.arrivals.release()
        self.lock.acquire()

    def __exit__(self, *_):
        self.lock.release()


def test_those_who_ask_during_a_round_share_the_next():
    def join():
        with rounds.joined() as leading:
            return leading

    rounds = OfferRounds()
    rounds._lock = lock = CountingLock()
    with ThreadPoolExecutor(3) as pool, rounds.joined() as first:
        others = [pool.submit(join) for _ in range(3)]
        assert all(lock.arrivals.acquire(timeout=PATIENCE_S) for _ in range(4))
    assert (first, sum(each.result() for each in others), join()) == (True, 1, True)
