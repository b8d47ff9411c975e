"""Rewords messages for pages. The library's messages name flags, and a page has fields instead."""

import re
from collections.abc import Mapping
from typing import Any

from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError

from onnxlab.errors import OnnxlabError, plain_problem
from onnxlab.schema.config import AXES, OPTIONAL_AXES, Axis
from onnxlab.schema.document import Notice
from onnxlab.schema.load_spec import Load
from onnxlab.schema.spec import Limits, Spec
from onnxlab_dashboards.view import OTHER_KEYS


def axis_label(axis: Axis) -> str:
    """Return the label of an optional axis' field in the New run form."""
    return axis.noun[:1].upper() + axis.noun[1:]


def _flag_of(key: str) -> str:
    """Return the flag that is named after a spec's key, such as `--wait` for `wait_s`."""
    name = re.sub(r"_(s|ms|mb|pct)$", "", key.rpartition(".")[2])
    return f"--{name.replace('_', '-')}"


_KEYS = [
    *Spec.model_fields,
    *(f"limits.{key}" for key in Limits.model_fields),
    *(f"load.{key}" for key in Load.model_fields),
]
_SPEC_KEYS = {
    **{_flag_of(key): key for key in _KEYS},
    **{axis.flag: axis.spec_key for axis in AXES},
    "--value": "values",
    "--batch": "batches",
    "--chunk-ms": "chunk_ms",
    "--memory-limit": "limits.memory_mb",
}
"""The key of each flag. A key with no field is written under "More settings" or in a policy."""
_IN_FORMS = {
    **{axis.flag: f"“{axis_label(axis)}”" for axis in OPTIONAL_AXES},
    "--effort": "effort",
    "--threads": "threads",
    "--threshold": "threshold",
    "--max-drift": "allowed drift (max_drift)",
    "--max-increase": "allowed increase (max_increase_pct)",
    "--max-loss": "allowed loss of quality",
    "--metric": "the metric",
    "--dataset": "the data set",
    "--strict": "a strict policy",
    "--profile": "“Profile each configuration”",
    "--level": "the level",
    "--provider": "the provider",
    "--on": "the choice of hardware",
    "--dim": "the axes' sizes",
    "--shape": "the inputs' shapes",
    "--budget": "a budget",
    "--objective": "the kind of run",
    "--good": "“Good release”",
    "--bad": "“Bad release”",
    "--no-advance": "“May move baselines” off",
    "--format json": "the JSON",
}
"""The words for each flag that has a field in some form."""
_FOR_EACH_NAME = {"--dim": "Size", "--shape": "Shape"}
"""The flags that take NAME=VALUE, and have a field for each name."""
_ONLY_IN_COMMANDS = {
    "--inputs": "bench",
    "--expected": "bench",
    "--labels": "datasets add",
    "--tokenizer": "datasets add",
    "--preprocess": "datasets add",
    "--no-test-data": "bench",
    "--branch": "check",
    "--target-branch": "check",
    "--merges": "check",
}
"""The flags that a page has nothing for, each with a command that takes it."""
_FLAG = re.compile(
    # A whole command comes first, so that the flags in it are passed over.
    r"(?P<command>`[^`]*`|\b(?:onnxlab [a-z]+|python -m)(?: \S*[^\s.,;)](?=[\s.,;)]|$))*)"
    # A flag starts a word, and may be followed by NAME=VALUE or by FILE.
    r"|(?<![^\s(])(?P<flag>--format json|--[a-z][a-z-]*[a-z])"
    r"(?: (?P<name>\S+)=(?P<value>\S*[^\s.,;])|(?P<file> FILE))?"
)
_FOR_CURL = re.compile(r" With curl, .*")


def _reworded(found: re.Match[str]) -> str:
    flag, name, value = found["flag"], found["name"], found["value"]
    if flag in _ONLY_IN_COMMANDS:
        return f"`onnxlab {_ONLY_IN_COMMANDS[flag]} {found[0]}`"
    if flag in _FOR_EACH_NAME and name:
        return f"“{_FOR_EACH_NAME[flag]} of {name}”" + f" at {value}" * (not value.isupper())
    if flag in _IN_FORMS:
        return found[0].replace(flag, _IN_FORMS[flag], 1)
    if key := _SPEC_KEYS.get(flag):
        setting = f"{key}.{name}" + f" = {value}" * (not value.isupper()) if name else key
        return f"“{setting}”"
    return found[0]


def without_flags(text: str) -> str:
    """Replace each flag in a text with a form's field, a key of the spec, or a whole command."""
    return _FLAG.sub(_reworded, text) if "--" in text else text


def _describe(problem: Mapping[str, Any], labels: Mapping[str, str]) -> str:
    place = [str(part) for part in problem["loc"]]
    keys = (".".join(place[:length]) for length in range(len(place), 0, -1))
    label = next((labels[key] for key in keys if key in labels), None)
    if label is None:
        named = ".".join(part for part in problem["loc"] if isinstance(part, str))
        label = ", ".join(filter(None, [labels.get(OTHER_KEYS), named]))
    text = plain_problem(problem).rstrip(".")
    return f"{label}: {text}." if label else f"{text[:1].upper()}{text[1:]}."


def invalid_fields(error: Exception, labels: Mapping[str, str]) -> str | None:
    """Say what is wrong with each field, under its label. None if the error is not about fields."""
    if isinstance(error, RequestValidationError):
        problems = [each | {"loc": each["loc"][1:]} for each in error.errors()]
    elif isinstance(error.__cause__, ValidationError):
        problems = [*error.__cause__.errors()]
    else:
        return None
    return " ".join(dict.fromkeys(_describe(each, labels) for each in problems))


def for_form(error: OnnxlabError, labels: Mapping[str, str]) -> Notice:
    """Say why a form's input was refused, calling each key by its label in `labels`."""
    if invalid := invalid_fields(error, labels):
        return Notice(code=error.code, message=invalid)
    hint = without_flags(_FOR_CURL.sub("", error.hint))
    return Notice(code=error.code, message=without_flags(error.message), hint=hint)
