"""The base of every document that is sent or stored, and the notice that most of them carry."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, model_validator

from onnxlab.errors import InputError, OnnxlabError, choices_hint, describe_invalid
from onnxlab.schema.descriptions import Described

REPLY = "reply"
"""The validation context of what a lab sent. See `onnxlab.client.replies`."""


class Document(Described, BaseModel):
    """Anything that is sent or stored as JSON.

    Unknown fields are ignored, so that a server can be upgraded before its clients and hosts.
    """

    model_config = ConfigDict(
        allow_inf_nan=False,
        defer_build=True,  # A process uses few of the documents that it imports.
        json_schema_serialization_defaults_required=True,
    )


D = TypeVar("D", bound=Document)


def parse_document(kind: type[D], given: bytes | Mapping[str, Any], hint: str = "") -> D:
    """Read what a user has sent, as JSON or as keys with values. Raises an `InputError`."""
    try:
        if isinstance(given, bytes):
            return kind.model_validate_json(given)
        return kind.model_validate(given)
    except ValidationError as error:
        raise InputError("invalid_request", describe_invalid(error.errors()), hint) from None


class Strict(Document, extra="forbid", json_schema_serialization_defaults_required=False):
    """A document that users write, in which a misspelt key must not pass for a default.

    Unknown keys are refused, except in a lab's reply, which may come from a later version.
    """

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any, info: ValidationInfo) -> Any:
        if not isinstance(data, Mapping):
            return data
        for key in data:
            if key not in cls.model_fields and info.context != REPLY:
                hint = choices_hint(str(key), cls.model_fields, "keys")
                raise ValueError(f"unknown key {key!r}. {hint}")
        return {key: value for key, value in data.items() if value is not None}


class Notice(Document):
    """A warning or an error, as data."""

    code: str
    """A stable identifier, such as `host_busy`, for programs to branch on."""
    message: str
    """What happened, for people to read."""
    hint: str = ""
    """What to do about it. May be empty."""

    @classmethod
    def of(cls, error: OnnxlabError) -> "Notice":
        return cls(code=error.code, message=error.message, hint=error.hint)
