"""Parses flags into a spec. Flags override the spec file."""

from pathlib import Path
from typing import Any

from onnxlab.errors import InputError
from onnxlab.schema.spec import Budget, Spec, laid_over, parse_spec
from onnxlab.schema.spec_file import read_spec_file


def named_values(flag: str, example: str, texts: list[str] | None) -> dict[str, Any]:
    """Read flags such as `batch=1,8`. They split at the last `=`, since a name may hold one."""
    named: dict[str, list[str]] = {}
    for text in texts or []:
        name, _, value = text.rpartition("=")
        if not name or not value:
            message = f"{flag} takes a name and a value, not {text!r}."
            raise InputError("invalid_flag", message, f"For example: {flag} {example}")
        named.setdefault(name, []).append(value)
    return {name: values if values[1:] else values[0] for name, values in named.items()}


def named_shapes(texts: list[str] | None) -> dict[str, Any]:
    """Read `--shape` flags. `x=8` and `x=16` are two shapes, and not one with two axes."""
    return {
        name: [[s] if s.isdigit() else s for s in shapes] if isinstance(shapes, list) else shapes
        for name, shapes in named_values("--shape", "image=1x3x224x224", texts).items()
    }


def named_options(flag: str, example: str, texts: list[str] | None) -> dict[str, str]:
    """Read flags such as `KEY=VALUE`. They split at the first `=`, since a value may hold one."""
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


def budget_keys(text: str) -> dict[str, str]:
    """Read a `--budget` flag. A target or a scenario may hold `,` and `=`, and ends at the next
    key.
    """
    pairs: list[str] = []
    for part in filter(None, map(str.strip, text.split(","))):
        runs_on = pairs and pairs[-1].startswith(("on=", "scenario="))
        if runs_on and part.partition("=")[0] not in Budget.model_fields:
            pairs[-1] += f",{part}"
        else:
            pairs.append(part)
    return named_options("--budget", "p50_ms=5,p99_ms=7.5", pairs or [text])


def build_spec(path: Path | None, **flags: Any) -> Spec:
    """Return the spec that the flags make of the spec file, if there is one."""
    return parse_spec(laid_over(read_spec_file(path) if path else {}, flags))
