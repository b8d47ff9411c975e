"""The base of every document that is sent or stored, and the notice that most of them carry."""

from pydantic import BaseModel, ConfigDict

from onnxlab.errors import OnnxlabError


class Document(BaseModel):
    """Unknown fields are ignored, so that a server can be upgraded before its clients and hosts."""

    model_config = ConfigDict(
        allow_inf_nan=False,
        json_schema_serialization_defaults_required=True,
    )


class Notice(Document):
    """A warning or an error, as data."""

    code: str
    message: str
    hint: str = ""

    @classmethod
    def of(cls, error: OnnxlabError) -> "Notice":
        return cls(code=error.code, message=error.message, hint=error.hint)
