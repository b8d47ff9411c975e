"""Uploading a model file by file, so that only what the lab lacks is sent."""

from fastapi import APIRouter, Request
from fastapi.concurrency import run_in_threadpool

from onnxlab.schema.manifest import FileHashes, FileRef, Manifest, ModelRef, Sha256
from onnxlab_api.context import Lab
from onnxlab_api.models import files, registration
from onnxlab_api.models.quotas import UNLIMITED
from onnxlab_api.models.registration import ModelInfo
from onnxlab_api.web.dependencies import Admin, Submitter, TheLab, Viewer
from onnxlab_api.web.uploads import pour
from onnxlab_db.store import Upload

router = APIRouter(tags=["models"])

RAW_BODY = {"requestBody": {"content": {"application/octet-stream": {}}, "required": True}}


async def receive_file(
    lab: Lab, project_id: int, sha256: str, request: Request, *, measured: bool = False
) -> FileRef:
    """`measured`: a worker made it, so it is taken whatever the project's share."""
    share = UNLIMITED
    if not measured:
        share = await run_in_threadpool(files.room_for, lab, project_id, sha256)
    with lab.store.scratch() as scratch, Upload(lab.store) as upload:
        await pour(request, lab.store, share, upload.write)
        ref = await run_in_threadpool(upload.hold, scratch, sha256)
        await run_in_threadpool(files.record, lab, project_id, [ref], measured=measured)
    return ref


@router.post("/files/missing")
def missing_files(lab: TheLab, caller: Submitter, hashes: FileHashes) -> FileHashes:
    """Which of these files must be uploaded."""
    return FileHashes(sha256=files.missing(lab, caller.project_id, hashes.sha256))


@router.put("/files/{sha256}", openapi_extra=RAW_BODY)
async def put_file(lab: TheLab, caller: Submitter, sha256: Sha256, request: Request) -> FileRef:
    """Upload one file as the raw body."""
    return await receive_file(lab, caller.project_id, sha256, request)


@router.post("/models")
def add_model(lab: TheLab, caller: Submitter, manifest: Manifest) -> ModelRef:
    """Validate uploaded files as a model, whose id can then be given to a run."""
    return registration.add_model(lab, caller.project_id, manifest)


@router.get("/models/{model_id}")
def get_model(lab: TheLab, caller: Viewer, model_id: str) -> ModelInfo:
    return registration.get_model(lab, caller.project_id, model_id)


@router.put("/models/{model_id}/kept")
def keep_model(lab: TheLab, caller: Admin, model_id: str) -> ModelInfo:
    """Retention never removes a kept model's files."""
    return registration.set_kept(lab, caller.project_id, model_id, kept=True)


@router.delete("/models/{model_id}/kept")
def release_model(lab: TheLab, caller: Admin, model_id: str) -> ModelInfo:
    return registration.set_kept(lab, caller.project_id, model_id, kept=False)
