"""Reads a lab's replies, which may come from a later version of onnxlab than this one."""

import json
import logging
import threading
from functools import cache
from types import UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from pydantic import TypeAdapter, ValidationError

import onnxlab
from onnxlab.errors import OnnxlabError, describe_invalid
from onnxlab.schema.document import REPLY, Document, Strict

log = logging.getLogger(__name__)

D = TypeVar("D", bound=Document)
UPGRADE = f"Upgrade onnxlab here, which is {onnxlab.__version__}, to the lab's version."
met_new_values = threading.Event()
"""Set once a reply has had some, which not every report can word."""
_IGNORING_KEYS: dict[str, Any] = {"extra": "ignore", "context": REPLY}


@cache
def _adapter(annotation: Any) -> TypeAdapter[Any]:
    return TypeAdapter(annotation)


def _is_new_word(problem: Any) -> bool:
    return bool(problem["type"] == "literal_error" and isinstance(problem["input"], str))


def _document(kind: type[Document], data: dict[str, Any], *, asked: bool) -> Document:
    fields = kind.model_fields
    if any(field.is_required() and name not in data for name, field in fields.items()):
        raise ValueError
    asked = asked or issubclass(kind, Strict)
    given = {name: field for name, field in fields.items() if name in data}
    values: dict[str, Any] = {
        name: _tolerantly(field.rebuild_annotation(), data[name], asked=asked)
        for name, field in given.items()
    }
    return kind.model_construct(**values)


def _tolerantly(annotation: Any, value: Any, *, asked: bool = False) -> Any:
    """Validate a value, but let an enumeration hold any word. Raises a ValueError.

    In what a user `asked` for, such as a spec, only the types count: the lab has already held it to
    its own rules.
    """
    try:
        return _adapter(annotation).validate_python(value, **_IGNORING_KEYS)
    except ValidationError as error:
        problems = error.errors()
    origin, parts = get_origin(annotation), get_args(annotation)
    is_strict = isinstance(annotation, type) and issubclass(annotation, Strict)
    if not (asked or is_strict or any(each["loc"] or _is_new_word(each) for each in problems)):
        raise ValueError
    if origin is Literal and isinstance(value, str) and isinstance(parts[0], str):
        return value
    if origin is Annotated:
        return _tolerantly(parts[0], value, asked=asked)
    if origin in (Union, UnionType):
        for part in parts:
            try:
                return _tolerantly(part, value, asked=asked)
            except ValueError:
                continue
    if origin is list and isinstance(value, list):
        return [_tolerantly(parts[0], each, asked=asked) for each in value]
    if origin is dict and isinstance(value, dict):
        return {
            _tolerantly(parts[0], key, asked=asked): _tolerantly(parts[1], each, asked=asked)
            for key, each in value.items()
        }
    if (
        isinstance(value, dict)
        and isinstance(annotation, type)
        and issubclass(annotation, Document)
    ):
        return _document(annotation, value, asked=asked)
    raise ValueError


def read_reply(kind: type[D], content: bytes, *, exact_values: bool = False) -> D:
    """Read a lab's reply as a document, ignoring unknown keys at any depth.

    Unknown words, such as a new level or a new kind of reason, are kept as they are. A reader that
    must act on all of them asks for `exact_values`, and gets an error instead.
    """
    try:
        return kind.model_validate_json(content, **_IGNORING_KEYS)
    except ValidationError as error:
        problems = error.errors()
    try:
        if exact_values:
            raise ValueError
        found: D = _tolerantly(kind, json.loads(content))
    except ValueError:
        message = f"The lab's reply cannot be read: {describe_invalid(problems[:5])}."
        hint = f"If ONNXLAB_URL is a lab's address, the versions differ. {UPGRADE}"
        raise OnnxlabError("unreadable_reply", message, hint) from None
    if not met_new_values.is_set():
        met_new_values.set()
        log.warning("The lab's reply has values that are new to this onnxlab. %s", UPGRADE)
    return found
