"""Messages in a page's words. The library words them for the command line and for programs."""

import re
from collections.abc import Mapping
from typing import Any

from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError

from onnxlab.errors import OnnxlabError, plain_problem
from onnxlab.schema.document import Notice
from onnxlab_dashboards.view import OTHER_KEYS

_IN_FORMS = {
    "--effort": "effort",
    "--threads": "threads",
    "--threshold": "threshold",
    "--max-drift": "allowed drift (max_drift)",
    "--strict": "a strict policy",
    "--profile": "“Profile each cell”",
    "--level": "the level",
    "--provider": "the provider",
    "--on": "the choice of hardware",
    "--dim": "the axes' sizes",
    "--shape": "the inputs' shapes",
    "--budget": "a budget",
    "--objective": "the kind of run",
    "--no-advance": "“May move baselines” off",
    "--format json": "the JSON",
}
_FOR_EACH_NAME = {"--dim": "Size", "--shape": "Shape"}
_SPEC_KEYS = {
    "--value": "values",
    "--runtime": "runtimes",
    "--copies": "copies",
    "--wait": "wait_s",
    "--timeout": "limits.timeout_s",
    "--memory-limit": "limits.memory_mb",
    "--duration": "load.duration_s",
}
"""These have no field of their own, and are written under "More settings" or in a policy."""
_ONLY_IN_COMMANDS = {
    "--inputs": "bench",
    "--no-test-data": "bench",
    "--branch": "check",
    "--target-branch": "check",
    "--merges": "check",
}
_FLAG = re.compile(
    r"(?P<command>`[^`]*`|\b(?:onnxlab [a-z]+|python -m)(?: \S*[^\s.,;)](?=[\s.,;)]|$))*)"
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
    if key := _SPEC_KEYS.get(flag):
        setting = f"{key}.{name}" + f" = {value}" * (not value.isupper()) if name else key
        return f"“{setting}”"
    return found[0].replace(flag, _IN_FORMS[flag], 1) if flag in _IN_FORMS else found[0]


def without_flags(text: str) -> str:
    """Each flag becomes a form's field, a key of the spec, or a whole command. Commands stay."""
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
    """What is wrong with each field, under its label. None if the error is not about fields."""
    if isinstance(error, RequestValidationError):
        problems = [each | {"loc": each["loc"][1:]} for each in error.errors()]
    elif isinstance(error.__cause__, ValidationError):
        problems = [*error.__cause__.errors()]
    else:
        return None
    return " ".join(dict.fromkeys(_describe(each, labels) for each in problems))


def for_form(error: OnnxlabError, labels: Mapping[str, str]) -> Notice:
    """Why what was typed into a form is refused. `labels` are the form's."""
    if invalid := invalid_fields(error, labels):
        return Notice(code=error.code, message=invalid)
    hint = without_flags(_FOR_CURL.sub("", error.hint))
    return Notice(code=error.code, message=without_flags(error.message), hint=hint)
