"""Errors that reach users. HTTP statuses and exit statuses are mapped at the edges."""

import errno
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any

FILES_DAMAGED = "files_damaged"
"""The code of the error that a lab's own copy of a file is not whole."""
FOUND_BY_WORKERS = {
    *("prompt_too_long", "not_generative", "cannot_generate", "batch_fixed", "invalid_pipeline"),
    *("needs_tokenizer", "needs_labels", "bad_labels", "label_out_of_range", "metric_unsuited"),
    "unknown_release",
    *("batch_conflict", "not_streaming", "transcript_cut", "several_shapes"),
    *("samples_incomplete", "invalid_preprocessing"),
}
"""The codes of the faults in a request that show only once a job has read or run the model."""

_PLAIN_PROBLEMS = {
    **dict.fromkeys(
        ["float_parsing", "float_type", "finite_number"], "write a number, such as 2 or 0.5"
    ),
    **dict.fromkeys(["int_parsing", "int_type", "int_from_float"], "write a whole number"),
    **dict.fromkeys(["bool_parsing", "bool_type"], "write true or false"),
    **dict.fromkeys(["dict_type", "model_type", "model_attributes_type"], "give keys with values"),
    **dict.fromkeys(["list_type", "tuple_type"], "give a list"),
    "int_parsing_size": "write a smaller number",
    "string_type": "give text",
    "string_too_short": "it is empty or too short",
    "string_too_long": "it may have at most {max_length} characters",
    "string_pattern_mismatch": "it does not have the form {pattern}",
    "too_short": "give at least {min_length}",
    "too_long": "give at most {max_length}",
    "missing": "it is missing",
    "extra_forbidden": "there is no such key",
}
"""By the type of pydantic's error."""


class OnnxlabError(Exception):
    """A failure with a stable `code`, a `message` that names the cause and a `hint` at the fix."""

    def __init__(self, code: str, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.hint = hint


class InputError(OnnxlabError):
    """The model, the spec or a setting is wrong; trying again will not help."""


class TooLargeError(InputError):
    """The input is past a stated limit."""


class NotFoundError(InputError):
    """The thing named does not exist."""


class ConflictError(OnnxlabError):
    """The request came too late: what it concerns has moved on."""


class BusyError(OnnxlabError):
    """The lab has too much to do; trying again later may help."""


class UnreachableError(OnnxlabError):
    """The lab did not answer; trying again may help."""


class MeasureError(OnnxlabError):
    """A probe could not do what it was asked."""


def is_disk_full(error: Exception) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def listing(names: Iterable[object], most: int = 20) -> str:
    """Join names for a message, cutting a long list short."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest if texts else "none"


def choices_hint(typed: str, real: Iterable[str], what: str) -> str:
    """List the names that exist, led by the one that `typed` most resembles."""
    names = list(real)
    close = get_close_matches(typed, names, n=1)
    guess = f"Did you mean {close[0]!r}? " if close else ""
    return f"{guess}The {what} are: {listing(names)}."


def plain_problem(problem: Mapping[str, Any]) -> str:
    """What one of pydantic's validation errors says is wrong, without its jargon."""
    if plain := _PLAIN_PROBLEMS.get(problem["type"]):
        return plain.format_map(problem.get("ctx", {}))
    message: str = problem["msg"]
    if problem["type"] == "value_error":
        return message.removeprefix("Value error, ")
    return message.replace("Input should", "it must")


def describe_invalid(problems: Iterable[Mapping[str, Any]]) -> str:
    """Word pydantic's validation errors as one line."""
    lines = []
    for problem in problems:
        place = ".".join(str(part) for part in problem["loc"] if not isinstance(part, int))
        message = plain_problem(problem)
        lines.append(f"{place}: {message}" if place else message)
    return "; ".join(dict.fromkeys(lines))
