"""Reads a spec file in TOML, YAML or JSON. What the keys mean is checked by `parse_spec`."""

import json
import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from onnxlab.errors import InputError, TooLargeError

MAX_SPEC_BYTES = 128 * 2**10

_FIRST_LINE = re.compile(r"^[ \t]*([^#\s].*)", re.MULTILINE)
_TOML_LINE = re.compile(r"""\[[^,]*\]\s*(#.*)?$|[\w.\-"' \t]+=""")


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r} is given twice")
        found[key] = value
    return found


def _read_json(text: str) -> Any:
    return json.loads(text, object_pairs_hook=_without_duplicates)


def _read_toml(text: str) -> Any:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        last_line = f"line {text.rstrip().count(chr(10)) + 1}"
        raise ValueError(str(error).replace("end of document", last_line)) from error


def _read_yaml(text: str) -> Any:
    # Few commands need PyYAML, and every command would import it.
    from onnxlab.schema.plain_yaml import read_yaml

    return read_yaml(text)


_READERS: dict[str, Callable[[str], Any]] = {
    "JSON": _read_json,
    "TOML": _read_toml,
    "YAML": _read_yaml,
}
_SUFFIXES = {".json": "JSON", ".toml": "TOML", ".yaml": "YAML", ".yml": "YAML"}


def _language_of(text: str) -> str:
    """A form field or a pipe has no suffix to go by."""
    first = match[1] if (match := _FIRST_LINE.search(text)) else ""
    if first.startswith("{"):
        return "JSON"
    return "TOML" if _TOML_LINE.match(first) else "YAML"


def read_spec(data: bytes, name: str = "The spec") -> dict[str, Any]:
    if len(data) > MAX_SPEC_BYTES:
        message = f"{name} is over the limit of {MAX_SPEC_BYTES >> 10} KiB for a spec."
        raise TooLargeError("spec_too_large", message, "Give whole tensors with --inputs.")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        message = f"{name} is not UTF-8 text (line {line})."
        raise InputError("invalid_spec", message, "Save it as UTF-8.") from error
    language = _SUFFIXES.get(Path(name).suffix.lower()) or _language_of(text)
    hint = "A spec is TOML, YAML or JSON. docs/usage.md has an example."
    try:
        found = _READERS[language](text) if text.strip() else None
    except (ValueError, RecursionError) as error:
        why = "it is nested too deeply" if isinstance(error, RecursionError) else error
        message = f"{name} cannot be read as {language}: {why}."
        raise InputError("invalid_spec", message, hint) from error
    if not isinstance(found, dict | None):
        message = f"{name} must hold keys with values, not {text.strip()[:40]!r}."
        raise InputError("invalid_spec", message, f"{hint} With curl, send -F spec=@FILE.")
    return found or {}


def read_spec_file(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_SPEC_BYTES + 1)
    except OSError as error:
        message = f"Cannot read {path}: {error.strerror}."
        hint = "--spec takes the path of a TOML, YAML or JSON file."
        raise InputError("unreadable_file", message, hint) from error
    if not data.strip():
        raise InputError("invalid_spec", f"{path} is empty.", "For the defaults, leave out --spec.")
    return read_spec(data, path.name)
