"""Takes a request that has no files, as a form or as JSON."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from fastapi import Request

from onnxlab.errors import InputError
from onnxlab.schema.document import Document, parse_document
from onnxlab_api.context import Lab
from onnxlab_api.models.quotas import UNLIMITED
from onnxlab_api.web.submitting import request_bodies
from onnxlab_api.web.uploads import is_form, read_form

D = TypeVar("D", bound=Document)


@dataclass(frozen=True)
class TextFieldsReader(Generic[D]):
    """Reads one kind of request, and describes it for the OpenAPI document."""

    document: type[D]
    example: str
    """curl's arguments for such a request, which a refusal shows."""

    @property
    def openapi(self) -> dict[str, Any]:
        schema = self.document.model_json_schema()
        return request_bodies(schema["properties"], schema["properties"], *schema["required"])

    async def read(self, lab: Lab, request: Request) -> D:
        """Return the request as a document. A form's field that is repeated gives a list."""
        hint = f"Send {self.example}, or the same as JSON."
        if not is_form(request):
            return parse_document(self.document, await request.body(), hint)
        fields = [*self.document.model_fields]
        async with read_form(request, lab.store, UNLIMITED, fields, []) as form:
            sent = form.repeated
        try:
            texts = {key: [text.decode("utf-8-sig") for text in each] for key, each in sent.items()}
        except UnicodeDecodeError as error:
            raise InputError("invalid_request", "The form's text is not UTF-8.", hint) from error
        # An empty field is what a variable that is not set gives.
        given = {key: each if each[1:] else each[0] for key, each in texts.items() if any(each)}
        return parse_document(self.document, given, hint)
