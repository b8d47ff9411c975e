"""What a report says of how a candidate's outputs differ from another model's.

That is not the output check, which holds a model to its own unoptimized run: see `outputs`.
"""

from collections.abc import Iterable

from onnxlab.schema.results import Comparison, Drift
from onnxlab.schema.values import Valued
from onnxlab.schema.wording import ABSENT, printable, shortened

_ROUNDING = 1e-3
"""Two exports of the same float32 weights can be this far apart."""


def notable(comparison: Comparison | None) -> Drift | None:
    """Its drift, if the outputs were compared and differ by more than rounding explains."""
    if comparison is None or comparison.inputs_differ or not (drift := comparison.drift):
        return None
    return drift if drift.note or drift.size > _ROUNDING else None


def furthest(comparisons: Iterable[Comparison]) -> Drift | None:
    """Of the notable ones."""
    return max(filter(None, map(notable, comparisons)), key=lambda each: each.size, default=None)


def percent(error: float) -> str:
    """A relative error to two digits, as --max-drift takes it."""
    return f"{error:,.0%}" if error >= 0.1 else f"{error * 100:.2g}%"


def amount(drift: Drift) -> str:
    """What follows the word `differ`."""
    name = shortened(drift.output, 24)
    size = f"({name}: {drift.note})" if drift.note else f"by {percent(drift.size)} ({name})"
    return printable(size)


def column(comparison: Comparison | None) -> str:
    if comparison is None or comparison.change_pct is None:
        return ABSENT
    if comparison.inputs_differ or not (drift := comparison.drift):
        return "not compared"
    if drift.error == 0:
        return "identical"
    word = "DIFFER" if notable(comparison) else "differ"
    more = {"by %": drift.error and drift.error * 100, "in": drift.output, "note": drift.note}
    return Valued(f"{word} {amount(drift)}", word, more=more)
