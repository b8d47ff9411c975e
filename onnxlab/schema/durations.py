"""Lengths of time, as people write them."""

import re
from typing import Any

from pydantic import BeforeValidator, PlainSerializer

from onnxlab.schema.spec_values import with_decimal_point

UNITS_S = {"w": 7 * 86_400, "d": 86_400, "h": 3600, "m": 60, "s": 1}
_PART = re.compile(
    r"(\d{1,9}(?:\.\d+)?) *(weeks?|w|days?|d|hours?|hrs?|h|minutes?|mins?|m|seconds?|secs?|s) *"
)


def _seconds(value: Any) -> float:
    text = value.strip().lower() if isinstance(value, str) else ""
    text = re.sub(r"\d+,\d+", lambda number: with_decimal_point(number[0]), text[:61])
    if not text or len(text) > 60 or _PART.sub("", text):
        raise ValueError("write it with its unit, as in 30m, 6h or 1d")
    return sum(float(count) * UNITS_S[unit[0]] for count, unit in _PART.findall(text))


def duration(least: str, most: str, zero: str | None = None) -> BeforeValidator:
    """Reads a field of whole seconds from text such as `6h`. `zero` is a word that gives 0."""

    def read(value: Any) -> int:
        if str(value).strip().lower() == zero:
            return 0
        if not _seconds(least) <= (seconds := _seconds(value)) <= _seconds(most):
            raise ValueError(f"it must be from {least} to {most}")
        return round(seconds)

    return BeforeValidator(read, json_schema_input_type=str)


def written(zero: str = "0s") -> PlainSerializer:
    """Writes such a field, so that it can be read again."""
    return PlainSerializer(lambda seconds: f"{seconds}s" if seconds else zero)
