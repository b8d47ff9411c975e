"""How numbers, times and names are written in messages and reports."""

from __future__ import annotations

import math
from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnxlab.schema.results import Comparison

ABSENT = "-"
"""What stands in place of a value that is not known."""


def figure(value: float | None) -> str:
    """Write a number with three significant digits, which is as many as a timing ever has."""
    if value is None:
        return ABSENT
    decimals = max(0, 2 - math.floor(math.log10(value))) if value > 0 else 0
    return f"{value:,.{decimals}f}"


def scaled(count: int, base: int, units: Sequence[str]) -> str:
    """Write a count in the largest of `units` that fits. Each is `base` times the one before."""
    power = sum(count >= base**step for step in range(1, len(units)))
    return f"{figure(count / base**power) if power else count}{units[power]}"


def size_text(count: int) -> str:
    """Write a number of bytes, such as `1.50 MiB`."""
    return scaled(count, 1024, [" B", " KiB", " MiB", " GiB"])


def local_time(moment: datetime | None) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}" if moment else ABSENT


def printable(text: str) -> str:
    """Escape the characters that cannot be printed.

    Names come from uploads, so a line break or a terminal's escape code in one must not act.
    """
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def shortened(name: str, most: int = 48) -> str:
    """Cut a long name at its start, since exporters put what tells names apart at the end."""
    return name if len(name) <= most else f"...{name[3 - most :]}"


def counted(count: int, noun: str) -> str:
    """Write a count with its noun, such as `1 thread` or `2 threads`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def is_tie(comparison: Comparison) -> bool:
    """Return whether a comparison has an interval, and that interval shows no difference."""
    return comparison.change_low_pct is not None and comparison.verdict in ("same", "inconclusive")


def confidence_text(confidence: float) -> str:
    """Write an interval's confidence, such as `99%`. Only an exact figure's is `100%`."""
    decimals = max(2, 1 - math.floor(math.log10(100 * (1 - confidence) or 1)))
    return f"{confidence * 100:.{decimals}f}".rstrip("0").rstrip(".") + "%"


def change(percent: float | None) -> str:
    """Write a change with its sign, such as `+3.2%`."""
    return ABSENT if percent is None else f"{percent:+.1f}%"


def change_interval(comparison: Comparison) -> str:
    """Write the interval of a comparison's change, such as `+1.0 to +5.4`."""
    if comparison.of_same_bytes:
        return "same bytes"
    low, high = comparison.change_low_pct, comparison.change_high_pct
    return ABSENT if low is None or high is None else f"{low:+.1f} to {high:+.1f}"
