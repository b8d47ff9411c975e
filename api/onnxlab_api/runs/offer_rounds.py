"""Lets one round of offers serve all the requests that were waiting when it began."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class OfferRounds:
    """One replica's rounds of offers.

    A round reads the whole queue, and all replicas take turns at that. The busier the lab is, the
    more requests share a round, so the rounds set no limit to the rate of requests.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._begun = 0

    @contextmanager
    def joined(self) -> Iterator[bool]:
        """Yield whether the caller is to make a round, as none has begun since this call."""
        before = self._begun
        with self._lock:
            leading = self._begun == before
            self._begun += leading
            yield leading
