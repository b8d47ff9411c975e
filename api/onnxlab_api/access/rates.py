"""Rate limits, and the times at which tokens were last used. Each replica counts in memory."""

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

MAX_KEYS = 10_000
_MINUTE_NS = 60 * 10**9


class TooOftenError(BusyError):
    """A request was refused before any of it was done, so it is safe to send it again."""

    def __init__(self, code: str, message: str, hint: str, retry_after_s: int) -> None:
        super().__init__(code, message, hint)
        self.retry_after_s = retry_after_s


class RateLimiter:
    """A token bucket for each key, which holds a minute's requests and refills over a minute."""

    def __init__(self, per_minute: int, clock_ns: Callable[[], int]) -> None:
        self.per_minute, self._clock_ns = per_minute, clock_ns
        self._lock = threading.Lock()
        self._refilled_at: OrderedDict[str, int] = OrderedDict()

    def __len__(self) -> int:
        return len(self._refilled_at)

    def take(self, key: str) -> int:
        """Return 0 if a request is granted, else the seconds to wait. A refusal costs nothing."""
        with self._lock:
            at = self._clock_ns()
            before = max(self._refilled_at.pop(key, at), at)
            after = before + _MINUTE_NS // self.per_minute
            wait_s = max(0, math.ceil((after - at - _MINUTE_NS) / 1e9))
            self._refilled_at[key] = before if wait_s else after
            if len(self._refilled_at) > MAX_KEYS:
                self._refilled_at.popitem(last=False)  # The one that has been silent for longest.
            return wait_s


def _network_of(address: str) -> str:
    """Return the key for a client's address. One machine may use any address of its IPv6 /64."""
    try:
        parsed = ipaddress.ip_address(address)
    except ValueError:
        return "an unknown address"
    if isinstance(parsed, ipaddress.IPv6Address):
        return str(parsed.ipv4_mapped or ipaddress.IPv6Network((int(parsed), 64), strict=False))
    return str(parsed)


class Rates:
    """The lab's three rate limits. Each method raises TooOftenError once its limit is reached."""

    def __init__(
        self,
        requests_per_minute: int = 6000,
        bad_tokens_per_minute: int = 30,
        clock_ns: Callable[[], int] = time.monotonic_ns,
    ) -> None:
        # Separate limiters, so that a crowd of addresses cannot make the lab forget a token.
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
        """Count an unknown token. Valid ones still pass, so nobody can lock a neighbour out."""
        if wait_s := self._bad_tokens.take(origin := _network_of(address)):
            message = "The lab does not know this token, and your address has tried too many."
            hint = "Check that the token is whole, and is this lab's. A right one works at once."
            raise TooOftenError("too_many_bad_tokens", message, hint, wait_s)
        fields = {"event": "bad_token", "address": origin}
        log.warning("Refused an unknown token", extra={"fields": fields})


class TokenUses:
    """Tokens' last uses until a periodic task saves them, so that no request waits for a write."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._unsaved: dict[str, datetime] = {}

    def note(self, digest: str) -> None:
        """Note a use under the secret's hash, which a rotation does not pass to the new secret."""
        with self._lock:
            self._unsaved[digest] = datetime.now(UTC)

    def unsaved(self) -> dict[str, datetime]:
        with self._lock:
            return dict(self._unsaved)

    def forget(self, saved: dict[str, datetime]) -> None:
        """Drop the uses that have been saved. Any that came since are kept."""
        with self._lock:
            self._unsaved = dict(self._unsaved.items() - saved.items())
