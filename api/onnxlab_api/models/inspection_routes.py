"""What is in a model, without running it."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.concurrency import run_in_threadpool

from onnxlab.schema.inspection import Inspection, NodeDetail
from onnxlab.schema.profiles import GraphDiff
from onnxlab.schema.spec import Spec, parse_spec
from onnxlab.schema.spec_file import read_spec
from onnxlab_api.context import Lab
from onnxlab_api.models import files, inspections, registration
from onnxlab_api.web.dependencies import Submitter, TheLab, Viewer
from onnxlab_api.web.uploads import Form, read_form

router = APIRouter(tags=["inspections"])

_ABOUT_SPEC = 'A spec, of which dims, shapes and values count, as in {"dims": {"batch": 8}}.'
_FILE = {"type": "string", "format": "binary"}
_FIELDS = {
    "model": _FILE,
    "data": {"type": "array", "items": _FILE},
    "spec": {"type": "string", "description": _ABOUT_SPEC, "default": "{}"},
}
_SCHEMA = {"type": "object", "properties": _FIELDS, "required": ["model"]}
_BODY = {"requestBody": {"content": {"multipart/form-data": {"schema": _SCHEMA}}}}

SpecText = Annotated[str, Query(description=_ABOUT_SPEC)]


def _spec(text: bytes) -> Spec:
    return parse_spec(read_spec(text))


def _from_form(lab: Lab, project_id: int, form: Form) -> Inspection:
    spec = _spec(bytes(form.documents.get("spec", b"")))
    model = registration.add_uploaded(lab, project_id, form.files["model"], form.files["data"])
    inspection = inspections.inspect_model(lab, project_id, model.id, spec)
    return inspection.model_copy(update={"file_name": model.file_name})


@router.post("/inspections", openapi_extra=_BODY)
async def inspect_upload(lab: TheLab, caller: Submitter, request: Request) -> Inspection:
    """Store a model and inspect it. The answer's `model` is its id."""
    share = await run_in_threadpool(files.room_for, lab, caller.project_id)
    form = await read_form(request, lab.store, share, documents=["spec"], files=["model", "data"])
    return await run_in_threadpool(_from_form, lab, caller.project_id, form)


@router.get("/models/{model_id}/inspection")
def inspect_model(lab: TheLab, caller: Viewer, model_id: str, spec: SpecText = "") -> Inspection:
    return inspections.inspect_model(lab, caller.project_id, model_id, _spec(spec.encode()))


@router.get("/models/{model_id}/node")
def inspect_node(
    lab: TheLab, caller: Viewer, model_id: str, name: str, spec: SpecText = ""
) -> NodeDetail:
    """The name is in the query because exporters put slashes in names."""
    return inspections.inspect_node(lab, caller.project_id, model_id, _spec(spec.encode()), name)


@router.get("/models/{model_id}/diff")
def diff_models(
    lab: TheLab, caller: Viewer, model_id: str, base: str, spec: SpecText = ""
) -> GraphDiff:
    """How this model's graph differs from that of `base`, another model's id."""
    return inspections.diff_models(lab, caller.project_id, base, model_id, _spec(spec.encode()))
