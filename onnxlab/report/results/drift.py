"""Drift in words: how a candidate's outputs differ from another model's.

Drift is not the output check, which compares a model with its own unoptimized run. For that, see
`outputs`.
"""

from collections.abc import Iterable

from onnxlab.report.table import Cell, Value
from onnxlab.schema.outputs import Drift
from onnxlab.schema.results import Comparison
from onnxlab.schema.wording import ABSENT, shortened

_ROUNDING = 1e-3
"""Two exports of the same float32 weights can be this far apart."""


def notable(comparison: Comparison | None) -> Drift | None:
    """Return a comparison's drift, if the outputs differ by more than rounding explains."""
    if comparison is None or comparison.inputs_differ or not (drift := comparison.drift):
        return None
    return drift if drift.note or drift.size > _ROUNDING else None


def furthest(comparisons: Iterable[Comparison]) -> Drift | None:
    """Return the largest of the notable drifts."""
    return max(filter(None, map(notable, comparisons)), key=lambda each: each.size, default=None)


def _percent(error: float) -> str:
    """Write a relative error with two digits, as --max-drift takes it."""
    return f"{error:,.0%}" if error >= 0.1 else f"{error * 100:.2g}%"


def amount(drift: Drift) -> str:
    """Return the words that follow "differ", such as `by 3% (logits)`."""
    name = shortened(drift.output, 24)
    return f"({name}: {drift.note})" if drift.note else f"by {_percent(drift.size)} ({name})"


def cell(comparison: Comparison | None) -> Cell:
    """Return whether two models' outputs differ, in capitals if that is by more than rounding."""
    if comparison is None or comparison.change_pct is None:
        return Cell(ABSENT)
    if comparison.inputs_differ or not (drift := comparison.drift):
        return Cell("not compared")
    if drift.error == 0:
        return Cell("identical")
    word = "DIFFER" if notable(comparison) else "differ"
    extra = {"by %": drift.error and drift.error * 100, "in": drift.output, "note": drift.note}
    return Cell(f"{word} {amount(drift)}", word, extra_columns=extra)


def error_cell(drift: Drift | None) -> Cell:
    """Return how far a variant's outputs are from the original's, as a relative error."""
    if drift is None:
        return Cell("not compared")
    if drift.error == 0:
        return Cell("none", 0)
    text = f"{drift.note or f'{drift.error:.2g}'} ({shortened(drift.output, 24)})"
    return Cell(text, drift.note or drift.error, extra_columns={"in": drift.output})


def csv_columns(drift: Drift | None) -> dict[str, Value]:
    """Return a drift's fields for CSV. A note with no `drift` is a difference with no size."""
    return {
        "drift": drift.error if drift else None,
        "drift_output": drift.output if drift else None,
        "drift_note": drift.note if drift else None,
    }
