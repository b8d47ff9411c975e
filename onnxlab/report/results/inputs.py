"""A scenario's inputs in words: each shape and range of values, with the reason for it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from onnxlab.schema.input_plan import DEGENERATE, PlannedInput, Scenario, shape_text
from onnxlab.schema.results import Result
from onnxlab.schema.wording import counted

_MAX_LINES = 12


def if_degenerate(results: Iterable[Result]) -> str:
    """Return the words that a headline must add if a result was fed a degenerate input."""
    codes = {warning.code for result in results for warning in result.warnings}
    return " on a degenerate input" if DEGENERATE in codes else ""


def _why(reason: str, guessed: bool) -> str:
    return f"({'guess: ' if guessed else ''}{reason})"


def _description(planned: PlannedInput) -> str:
    form = f"{planned.dtype} {shape_text(planned.shape)}"
    if planned.length is not None:
        form = f"a sequence of {planned.length} {form}"
    if planned.keys is not None:
        form = f"a map of {counted(len(planned.keys), 'key')} to {planned.dtype}"
    return f"{form}, {planned.values} {_why(planned.values_reason, planned.values_guessed)}"


def _first_few(lines: list[str], noun: str) -> Iterator[str]:
    yield from lines[:_MAX_LINES]
    if (more := len(lines) - _MAX_LINES) > 0:
        yield f"And {counted(more, f'more {noun}')}, which --format json lists."


def describe(scenario: Scenario) -> Iterator[str]:
    """Yield a line for each input and each free size.

    Inputs that are fed alike, such as a decoder's caches, share a line.
    """
    alike: dict[str, list[str]] = defaultdict(list)
    for planned in scenario.inputs:
        alike[_description(planned)].append(planned.name)
    lines = []
    for text, (first, *others) in alike.items():
        more = f" and {others[0] if len(others) == 1 else f'{len(others)} more'}" if others else ""
        lines.append(f"Input {first}{more}: {text}")
    yield from _first_few(lines, "input")
    axes = dict.fromkeys(
        f"Size of {axis.name}: {axis.size} {_why(axis.reason, axis.guessed)}"
        for planned in scenario.inputs
        for axis in planned.free_axes
    )
    yield from _first_few(list(axes), "free size")
