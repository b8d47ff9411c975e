"""Validates what a user gives as flags or as arguments. Errors say which one to correct."""

from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import ValidationError

from onnxlab.errors import InputError, describe_invalid
from onnxlab.schema.document import Document
from onnxlab.schema.names import checked_name

D = TypeVar("D", bound=Document)


def from_flags(kind: type[D], flags: dict[str, Any]) -> D:
    """Validate a document whose keys are named as their flags are. Errors name the flag."""
    try:
        return kind.model_validate(flags)
    except ValidationError as error:
        first = error.errors()[0]
        flag = f"--{first['loc'][0]}".replace("_", "-")
        message = f"{describe_invalid([{**first, 'loc': [flag]}])}."
        raise InputError("invalid_flag", message, f"Correct {flag}.") from error


def given_name(text: str, check: Callable[[str], str] = checked_name) -> str:
    try:
        return check(text)
    except ValueError as error:
        message = f"{text[:120]!r} cannot be a name: {error}."
        raise InputError("invalid_name", message, "For example: resnet50-int8") from error
