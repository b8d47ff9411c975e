"""The kinds of cell that tables share. Each keeps the unrounded value behind its text."""

from datetime import datetime
from urllib.parse import quote, urlencode

from onnxlab.report.table import Cell
from onnxlab.schema import wording
from onnxlab.schema.loops import Figure
from onnxlab.schema.names import name_in_path
from onnxlab.schema.results import Comparison
from onnxlab.schema.wording import ABSENT, figure, local_time, size_text

NO_NUMBER = Cell(ABSENT, numeric=True)


def href(*parts: str, **query: object) -> str:
    """Return the path of one of a lab's pages. Parameters that are None or empty are left out."""
    given = {key: value for key, value in query.items() if value not in (None, "")}
    path = "/" + "/".join(quote(part, safe=":") for part in parts)
    return f"{path}?{urlencode(given, doseq=True, safe=':')}" if given else path


def name_url(name: str) -> str:
    """Return the path of a name's page."""
    return href("names", name_in_path(name))


def commit_page_url(commit: str) -> str:
    """Return the path of the page that shows a commit across all its models."""
    return href("commits", commit)


def number(value: float | None, unit: str = "", *, url: str = "") -> Cell:
    """Return a measured figure, shown with three significant digits."""
    if value is None:
        return NO_NUMBER
    return Cell(figure(value), value, url, numeric=True, unit=unit)


def count(value: float | None) -> Cell:
    """Return an exact number, such as a count of nodes."""
    if value is None:
        return NO_NUMBER
    if value == int(value):
        return Cell(f"{int(value):,}", int(value), numeric=True)
    return Cell(f"{value:g}", value, numeric=True)


def size(size_bytes: int) -> Cell:
    return Cell(size_text(size_bytes), size_bytes, numeric=True, unit="bytes")


def percentage(share: float | None, decimals: int = 1, *, bar: float | None = None) -> Cell:
    """Return a share from 0 to 1 as a percentage."""
    if share is None:
        return NO_NUMBER
    return Cell(f"{share:.{decimals}%}", share * 100, numeric=True, unit="%", bar=bar)


def interval(low: float | None, high: float | None) -> Cell:
    """Return an interval, for the column that follows its estimate."""
    if low is None:
        return NO_NUMBER
    return Cell(f"{figure(low)}-{figure(high)}", numeric=True, bounds=(low, high))


def with_interval(found: Figure | None) -> Cell:
    """Return a figure with its interval in brackets, if it has one."""
    if found is None:
        return NO_NUMBER
    reach = f" ({interval(found.low, found.high).text})" if found.low is not None else ""
    return Cell(figure(found.p50) + reach, found.p50, numeric=True, bounds=(found.low, found.high))


def change(percent: float | None) -> Cell:
    if percent is None:
        return NO_NUMBER
    return Cell(wording.change(percent), percent, numeric=True, unit="%")


def change_and_interval(comparison: Comparison | None) -> list[Cell]:
    """Return two cells: a comparison's change, and the interval of that change."""
    if comparison is None:
        return [NO_NUMBER] * 2
    low, high = comparison.change_low_pct, comparison.change_high_pct
    bounds = None if low is None or high is None else (low, high)
    spread = Cell(wording.change_interval(comparison), numeric=True, bounds=bounds)
    return [change(comparison.change_pct), spread]


def when(moment: datetime | None, url: str = "", *, seconds: bool = False) -> Cell:
    """Return a time in the local zone. CSV gets it whole, with its zone."""
    text = local_time(moment)
    return Cell(text if seconds else text[:16], moment.isoformat() if moment else None, url)
