"""Figures and names as a report prints them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING

from onnxlab.schema.values import Valued

if TYPE_CHECKING:
    from onnxlab.schema.results import Comparison, Result

ABSENT = "-"


def figure(value: float | None, unit: str = "") -> str:
    """Three significant digits, which is as many as a timing ever has. `unit` is only for CSV."""
    if value is None:
        return ABSENT
    decimals = max(0, 2 - math.floor(math.log10(value))) if value > 0 else 0
    return Valued(f"{value:,.{decimals}f}", value, unit)


def span(low: float | None, high: float | None) -> str:
    """An interval, for the column after its estimate's."""
    return ABSENT if low is None else Valued(f"{figure(low)}-{figure(high)}", bounds=(low, high))


def percentage(share: float | None, decimals: int = 1) -> str:
    return ABSENT if share is None else Valued(f"{share:.{decimals}%}", share * 100, "%")


def scaled(count: int, base: int, units: Sequence[str]) -> str:
    power = sum(count >= base**step for step in range(1, len(units)))
    return f"{figure(count / base**power) if power else count}{units[power]}"


def size_text(count: int) -> str:
    return Valued(scaled(count, 1024, [" B", " KiB", " MiB", " GiB"]), count, "bytes")


def local_time(moment: datetime | None) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}" if moment else ABSENT


def printable(text: str) -> str:
    """Names come from uploads: a line break or an escape code in one must not act."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def shortened(name: str, most: int = 48) -> str:
    """Exporters put what tells a name from the next at its end."""
    return name if len(name) <= most else f"...{name[3 - most :]}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def runtimes_tell_apart(results: list[Result]) -> bool:
    """Whether some provider is there on several runtimes."""
    pairs = {(result.provider, result.runtime.name) for result in results}
    return len(pairs) > len({provider for provider, _ in pairs})


def is_tie(comparison: Comparison) -> bool:
    return comparison.change_low_pct is not None and comparison.verdict in ("same", "inconclusive")


def ratio(comparison: Comparison) -> str:
    if comparison.change_pct is None:
        return ABSENT
    times = 1 + comparison.change_pct / 100
    low, high = comparison.change_low_pct, comparison.change_high_pct
    if low is None or high is None:
        return Valued(f"{times:.2f}x ?", times, "x")
    tie = "tie" if is_tie(comparison) else ""
    text = f"{times:.2f}x ±{(high - low) / 200:.2f} {tie}".strip()
    return Valued(text, times, "x", (1 + low / 100, 1 + high / 100), {"note": tie})


def change(percent: float | None) -> str:
    return ABSENT if percent is None else Valued(f"{percent:+.1f}%", percent, "%")


def change_interval(comparison: Comparison) -> str:
    low, high = comparison.change_low_pct, comparison.change_high_pct
    if low is None or high is None:
        return ABSENT
    return Valued(f"{low:+.1f} to {high:+.1f}", bounds=(low, high))
