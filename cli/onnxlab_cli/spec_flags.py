"""Turns flags, and the spec file under them, into a spec."""

from pathlib import Path
from typing import Any

from onnxlab.errors import InputError
from onnxlab.spec import Spec, laid_over, parse_spec
from onnxlab.spec_file import read_spec_file


def named_values(flag: str, example: str, texts: list[str] | None) -> dict[str, Any]:
    """Split at the last `=`, since a name may hold any character."""
    named: dict[str, list[str]] = {}
    for text in texts or []:
        name, _, value = text.rpartition("=")
        if not name or not value:
            message = f"{flag} takes a name and a value, not {text!r}."
            raise InputError("invalid_flag", message, f"For example: {flag} {example}")
        named.setdefault(name, []).append(value)
    return {name: values if values[1:] else values[0] for name, values in named.items()}


def named_shapes(texts: list[str] | None) -> dict[str, Any]:
    """`x=8` and `x=16` are two shapes, where the list of 8 and 16 would be one."""
    return {
        name: [[s] if s.isdigit() else s for s in shapes] if isinstance(shapes, list) else shapes
        for name, shapes in named_values("--shape", "image=1x3x224x224", texts).items()
    }


def named_options(flag: str, example: str, texts: list[str] | None) -> dict[str, str]:
    """Split at the first `=`, since only the value may hold another."""
    options: dict[str, str] = {}
    for text in texts or []:
        key, _, value = text.partition("=")
        if not key or not value:
            message = f"{flag} takes a key and a value, not {text!r}."
            raise InputError("invalid_flag", message, f"For example: {flag} {example}")
        if options.setdefault(key, value) != value:
            message = f"{flag} gives {key} two values."
            raise InputError("invalid_flag", message, "An option has one value in a run.")
    return options


def build_spec(path: Path | None, **flags: Any) -> Spec:
    return parse_spec(laid_over(read_spec_file(path) if path else {}, flags))
