"""What a report says about the output check, and about the real samples behind it."""

from collections.abc import Iterator
from typing import Literal

from onnxlab.results import OutputCheck, Result
from onnxlab.runs import Run

Remark = tuple[str, Literal["warning", "error"]]

_WORDS = {"mismatch": "WRONG", "inconclusive": "unchecked"}


def column(check: OutputCheck) -> str:
    """The verdict as a table gives it, with the size of the error."""
    word = _WORDS.get(check.verdict, check.verdict)
    return word if check.error is None else f"{word} {check.error:.2g}"


def remarks(check: OutputCheck) -> Iterator[Remark]:
    if check.note:
        yield check.note, "warning"
    for detail in check.details:
        if detail.verdict == "mismatch":
            why = detail.note or f"off by {detail.error:.2g}, where {check.tolerance:g} is allowed"
            yield f"Output {detail.name} is wrong: {why}.", "error"
        elif detail.verdict != "match":
            yield f"Output {detail.name} was not checked: {detail.note}.", "warning"


def legend(run: Run, results: list[Result]) -> Iterator[str]:
    """What the outputs of one scenario's results were held against."""
    checks = [result.outputs for result in results if result.outputs and result.outputs.precision]
    if allowed := dict.fromkeys(f"{check.tolerance:g} for {check.precision}" for check in checks):
        yield (
            "Outputs were compared with an unoptimized CPU run. The figure is the largest "
            f"relative error; allowed: {', '.join(allowed)}."
        )
