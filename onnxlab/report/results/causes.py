"""The causes of a change in latency, in words."""

from collections.abc import Iterable, Iterator

from onnxlab.report.sections import Line, notice_line
from onnxlab.schema.profiles import Cause
from onnxlab.schema.results import Comparison
from onnxlab.schema.wording import figure

_MAX_CAUSES = 5


def _signed_ms(change_ms: float) -> str:
    return f"{'-' if change_ms < 0 else '+'}{figure(abs(change_ms))} ms"


def cause_text(cause: Cause) -> str:
    size = "Time unknown" if cause.change_ms is None else _signed_ms(cause.change_ms)
    return f"{size}{', from a disturbed profile' * cause.disturbed}: {cause.message}"


def unexplained_text(rest_ms: float, causes: list[Cause], change: float | None) -> str:
    """Describe the part of a change that its causes leave over. Only `change`'s sign is used."""
    size = _signed_ms(rest_ms)
    if any(cause.change_ms is None for cause in causes):
        return f"{size} cannot be shared out: this provider gives no times for nodes."
    if not causes:
        return f"{size} is unexplained: no change to the graph accounts for it."
    if rest_ms * (change or 0) < 0:
        return f"{size} is unexplained: the profiles show more than was measured."
    return f"{size} is unexplained: more was measured than these causes show."


def cause_lines(name: str, comparison: Comparison) -> Iterator[Line]:
    """Say why a comparison came out slower or faster. `name` names what was compared."""
    for notice in (*comparison.notes, *comparison.warnings):
        yield notice_line(notice, "warning", about=name)
    if comparison.change_ms is None or comparison.unexplained_ms is None or comparison.notes:
        return
    yield Line(f"Why {name} is {comparison.verdict}, by {figure(abs(comparison.change_ms))} ms:")
    yield from (Line(cause_text(cause)) for cause in comparison.causes[:_MAX_CAUSES])
    if others := comparison.causes[_MAX_CAUSES:]:
        size = _signed_ms(sum(cause.change_ms or 0 for cause in others))
        yield Line(f"{size}: {len(others)} smaller causes, which --format json lists.")
    if abs(comparison.unexplained_ms) > abs(comparison.change_ms) / 1000:
        rest = unexplained_text(comparison.unexplained_ms, comparison.causes, comparison.change_ms)
        yield Line(rest, "quiet")


def largest_changes(named: Iterable[tuple[str, Comparison]], most: int) -> list[list[Line]]:
    """Explain only the `most` largest changes, since configurations mostly share their causes."""
    changed = [(name, each) for name, each in named if each.change_ms is not None]
    changed.sort(key=lambda pair: -abs(pair[1].change_pct or 0))
    return [lines for pair in changed[:most] if (lines := [*cause_lines(*pair)])]
