"""Rows as CSV that a spreadsheet can open safely."""

import csv
import io
from collections.abc import Iterable
from typing import Any

from onnxlab.schema.wording import printable


def _inert(value: Any) -> Any:
    """A spreadsheet runs text that starts like a formula."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def rows_to_csv(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_inert, row) for row in rows)
    return text.getvalue()
