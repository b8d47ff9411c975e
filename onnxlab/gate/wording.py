"""The phrases that a gate's reasons share with reports: paired figures, and wrong outputs."""

from collections.abc import Iterator
from typing import Literal

from onnxlab.schema.metrics import COMPARED_METRICS
from onnxlab.schema.outputs import OutputCheck, OutputDetail
from onnxlab.schema.results import Comparison
from onnxlab.schema.wording import change, change_interval, confidence_text, figure

Remark = tuple[str, Literal["warning", "error"]]
"""A sentence about an output check, and how serious it is."""


def from_to(base: float | None, candidate: float | None, unit: str = "ms") -> str:
    """Return words such as ", from 2.00 to 3.00 ms", or nothing if a figure is unknown."""
    if base is None or candidate is None:
        return ""
    return f", from {figure(base)} to {figure(candidate)} {unit}"


def paired_clause(comparison: Comparison) -> str:
    """Return `from_to` for the two paired figures that a comparison's change came from."""
    unit = COMPARED_METRICS[comparison.metric].unit
    return from_to(comparison.base_value, comparison.candidate_value, unit)


def change_in_words(comparison: Comparison) -> str:
    """Return a change with its two figures and, unless it is exact, its interval."""
    text, details = change(comparison.change_pct), paired_clause(comparison)
    if comparison.change_low_pct is not None and comparison.confidence < 1:
        details += (
            f", {confidence_text(comparison.confidence)} interval {change_interval(comparison)}"
        )
    return f"{text} ({details.removeprefix(', ')})" if details else text


def _why_wrong(detail: OutputDetail, check: OutputCheck) -> str:
    why = detail.note or f"off by {detail.error:.2g}, where {check.tolerance:g} is allowed"
    if not detail.export_at_fault:
        return f"Output {detail.name} is wrong: {why}."
    return (
        f"Output {detail.name} is not as expected: {why}. The unoptimized CPU run already differs, "
        "so no optimization level is the cause. If the expected values belong to these inputs, "
        "either the export is at fault or one of onnxruntime's CPU kernels is."
    )


def output_remarks(check: OutputCheck) -> Iterator[Remark]:
    """Say which outputs are wrong or were not checked, and what is known of the cause."""
    if check.note:
        yield check.note, "warning"
    for detail in check.details:
        if detail.verdict == "mismatch":
            yield _why_wrong(detail, check), "error"
        elif detail.verdict != "match":
            yield f"Output {detail.name} was not checked: {detail.note}.", "warning"
    if check.threads_at_fault:
        text = "On one thread the outputs are right, so the threads are the cause and not a level."
        yield f"{text} That is a race in onnxruntime: use one thread for this model.", "error"
    elif check.first_wrong_level == "disable":
        yield "Wrong already at level disable, so no optimization is the cause.", "error"
    elif check.first_wrong_level:
        yield f"The wrong outputs first appear at level {check.first_wrong_level}.", "error"
