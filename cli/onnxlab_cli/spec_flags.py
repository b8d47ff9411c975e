"""Turns flags into a spec."""

from typing import Any

from onnxlab.errors import InputError
from onnxlab.spec import Spec, parse_spec


def named_values(flag: str, example: str, texts: list[str] | None) -> dict[str, list[str]]:
    """Split at the last `=`, since a name may hold any character."""
    named: dict[str, list[str]] = {}
    for text in texts or []:
        name, _, value = text.rpartition("=")
        if not name or not value:
            message = f"{flag} takes a name and a value, not {text!r}."
            raise InputError("invalid_flag", message, f"For example: {flag} {example}")
        named.setdefault(name, []).append(value)
    return named


def _given(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value not in (None, [], {})}


def build_spec(*, limits: dict[str, Any], **flags: Any) -> Spec:
    return parse_spec(_given({**flags, "limits": _given(limits)}))
