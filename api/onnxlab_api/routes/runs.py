"""Runs and their results."""

from typing import Annotated, Any

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import ValidationError

from onnxlab.errors import InputError, describe_invalid
from onnxlab.results import Samples
from onnxlab.runs import NewRun, Run, RunPage
from onnxlab.spec import parse_spec
from onnxlab.spec_file import read_spec
from onnxlab_api.lab import models, runs, samples, submission
from onnxlab_api.lab.context import Lab
from onnxlab_api.routes.dependencies import Submitter, TheLab, Viewer
from onnxlab_api.routes.uploads import Form, read_form

router = APIRouter(tags=["runs"])

_HOW = """Send -F model=@model.onnx -F 'spec={"levels":["all"]}', or JSON with a model's id."""
_SPEC = {"$ref": "#/components/schemas/Spec"}
_FILES = {"type": "array", "items": {"type": "string", "format": "binary"}}
_BODIES: dict[str, dict[str, Any]] = {
    "multipart/form-data": {
        "model": {"type": "string", "format": "binary"},
        "data": _FILES,
        "inputs": _FILES | {"description": "Real samples: .npz, .npy or input_K.pb."},
        "expected": _FILES | {"description": "Their outputs: .npz, .npy or output_K.pb."},
        "spec": {"type": "string", "description": "JSON, TOML or YAML.", "default": "{}"},
    },
    "application/json": {
        "model": {"type": "string"},
        "file_name": {"type": "string"},
        "spec": _SPEC,
        "real_samples": {"type": "object", "description": "Uploaded files, by name and hash."},
    },
}
_CONTENT = {
    media_type: {"schema": {"type": "object", "properties": properties, "required": ["model"]}}
    for media_type, properties in _BODIES.items()
}

_ABOUT_KEY = "Sending the same request with the same key again gives the same run."

Key = Annotated[
    str | None, Header(alias="Idempotency-Key", pattern=r"^[ -~]{0,255}$", description=_ABOUT_KEY)
]


def _from_form(lab: Lab, project_id: int, form: Form) -> NewRun:
    spec = parse_spec(read_spec(bytes(form.documents.get("spec", b""))))
    model = models.add_uploaded(lab, project_id, form.files["model"], form.files["data"])
    real = samples.add_uploaded(lab, project_id, form.files["inputs"], form.files["expected"])
    return NewRun(model=model.id, file_name=model.file_name, spec=spec, real_samples=real)


async def _read_new_run(lab: Lab, project_id: int, request: Request, key: str | None) -> NewRun:
    if request.headers.get("Content-Type", "").lower().startswith("multipart/form-data"):
        await run_in_threadpool(submission.check_room, lab, project_id, key)
        files = ["model", "data", "inputs", "expected"]
        form = await read_form(request, lab.store, documents=["spec"], files=files)
        return await run_in_threadpool(_from_form, lab, project_id, form)
    return NewRun.model_validate_json(await request.body())


@router.post("/runs", status_code=202, openapi_extra={"requestBody": {"content": _CONTENT}})
async def submit_run(
    lab: TheLab, caller: Submitter, request: Request, reply: Response, key: Key = None
) -> Run:
    """Queue a run, of a model in the form or of one that the lab has."""
    try:
        new = await _read_new_run(lab, caller.project_id, request, key)
    except ValidationError as error:
        raise InputError("invalid_request", describe_invalid(error.errors()), _HOW) from error
    run = await run_in_threadpool(submission.submit, lab, caller.project_id, new, key or None)
    reply.headers["Location"] = f"{request.url.path}/{run.id}"
    return run


@router.get("/room", status_code=204)
def check_room(lab: TheLab, caller: Submitter, upload_bytes: int = 0) -> None:
    """Gives the refusal that a run would get for a full queue or a file of this size, if any."""
    lab.store.check_size(upload_bytes)
    submission.check_room(lab, caller.project_id)


@router.get("/runs")
def list_runs(
    lab: TheLab,
    caller: Viewer,
    limit: Annotated[int, Query(ge=1, le=200)] = 50,
    before: str | None = None,
) -> RunPage:
    return runs.list_runs(lab, caller.project_id, limit, before)


@router.get("/runs/{run_id}")
async def get_run(
    lab: TheLab,
    caller: Viewer,
    run_id: str,
    wait: Annotated[float, Query(ge=0, le=3600)] = 0,
) -> Run:
    """With `wait`, answer when the run ends or after that many seconds, whichever is first."""
    return await runs.wait_for_run(lab, caller.project_id, run_id, wait)


@router.post("/runs/{run_id}/cancel")
def cancel_run(lab: TheLab, caller: Submitter, run_id: str) -> Run:
    return runs.cancel_run(lab, caller.project_id, run_id)


@router.get("/results/{result_id}/samples")
def get_samples(lab: TheLab, caller: Viewer, result_id: str) -> Samples:
    """The raw timings from which a result's figures were computed."""
    return runs.get_samples(lab, caller.project_id, result_id)
