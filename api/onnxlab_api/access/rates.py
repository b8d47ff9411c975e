"""How often a caller may ask. Each replica counts for itself, in memory."""

import ipaddress
import logging
import math
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from datetime import UTC, datetime

from onnxlab.errors import BusyError

log = logging.getLogger(__name__)

MOST_KEYS = 10_000
_MINUTE_NS = 60 * 10**9


class TooOftenError(BusyError):
    """Nothing of the request was done, so it is safe to send it again."""

    def __init__(self, code: str, message: str, hint: str, retry_after_s: int) -> None:
        super().__init__(code, message, hint)
        self.retry_after_s = retry_after_s


class RateLimiter:
    """For each key: a minute's worth at once, which comes back evenly over a minute."""

    def __init__(self, per_minute: int, clock_ns: Callable[[], int]) -> None:
        self.per_minute, self._clock_ns = per_minute, clock_ns
        self._lock = threading.Lock()
        self._refilled_at: OrderedDict[str, int] = OrderedDict()

    def __len__(self) -> int:
        return len(self._refilled_at)

    def take(self, key: str) -> int:
        """0 if it is granted, else the seconds until it would be. A refusal costs nothing."""
        with self._lock:
            at = self._clock_ns()
            before = max(self._refilled_at.pop(key, at), at)
            after = before + _MINUTE_NS // self.per_minute
            wait_s = max(0, math.ceil((after - at - _MINUTE_NS) / 1e9))
            self._refilled_at[key] = before if wait_s else after
            if len(self._refilled_at) > MOST_KEYS:
                self._refilled_at.popitem(last=False)  # The one that has been silent for longest.
            return wait_s


def _network_of(address: str) -> str:
    """One machine may use any address of its IPv6 network."""
    try:
        parsed = ipaddress.ip_address(address)
    except ValueError:
        return "an unknown address"
    if isinstance(parsed, ipaddress.IPv6Address):
        return str(parsed.ipv4_mapped or ipaddress.IPv6Network((int(parsed), 64), strict=False))
    return str(parsed)


class Rates:
    def __init__(
        self,
        requests_per_minute: int = 6000,
        bad_tokens_per_minute: int = 30,
        clock_ns: Callable[[], int] = time.monotonic_ns,
    ) -> None:
        # Apart, so that a crowd of addresses cannot make the lab forget a token.
        self._tokens = RateLimiter(requests_per_minute, clock_ns)
        self._guests = RateLimiter(requests_per_minute, clock_ns)
        self._bad_tokens = RateLimiter(bad_tokens_per_minute, clock_ns)

    @staticmethod
    def _count(limiter: RateLimiter, key: str) -> None:
        if wait_s := limiter.take(key):
            message = f"The lab takes {limiter.per_minute:,} requests a minute from each caller."
            hint = f"Try again in {wait_s} s. An admin can raise ONNXLAB_REQUESTS_PER_MINUTE."
            raise TooOftenError("rate_limited", message, hint, wait_s)

    def count_request(self, caller_id: str) -> None:
        self._count(self._tokens, caller_id)

    def count_guest(self, address: str) -> None:
        self._count(self._guests, _network_of(address))

    def count_bad_token(self, address: str) -> None:
        """Only what has failed is counted and refused, so nobody can lock their neighbours out."""
        if wait_s := self._bad_tokens.take(origin := _network_of(address)):
            message = "The lab does not know this token, and has had too many such from here."
            hint = "Check that the token is whole, and is this lab's. A right one works at once."
            raise TooOftenError("too_many_bad_tokens", message, hint, wait_s)
        fields = {"event": "bad_token", "address": origin}
        log.warning("Refused an unknown token", extra={"fields": fields})


class TokenUses:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._unsaved: dict[str, datetime] = {}

    def note(self, digest: str) -> None:
        """By the secret's hash, which unlike a token's id stays with it through a rotation."""
        with self._lock:
            self._unsaved[digest] = datetime.now(UTC)

    def unsaved(self) -> dict[str, datetime]:
        with self._lock:
            return dict(self._unsaved)

    def forget(self, saved: dict[str, datetime]) -> None:
        """A use that came since stays."""
        with self._lock:
            self._unsaved = dict(self._unsaved.items() - saved.items())
