"""Uploading a model file by file, so that only what the lab lacks is sent."""

from fastapi import APIRouter, Request
from fastapi.concurrency import run_in_threadpool

from onnxlab.model.manifest import FileHashes, FileRef, Manifest, Sha256
from onnxlab.runs import ModelRef
from onnxlab_api.lab import models
from onnxlab_api.routes.dependencies import Submitter, TheLab
from onnxlab_api.routes.uploads import pour
from onnxlab_db.store import Upload

router = APIRouter(tags=["models"])

_RAW_BODY = {"requestBody": {"content": {"application/octet-stream": {}}, "required": True}}


@router.post("/files/missing")
def missing_files(lab: TheLab, caller: Submitter, files: FileHashes) -> FileHashes:
    """Which of these files must be uploaded."""
    return FileHashes(sha256=models.missing_files(lab, caller.project_id, files.sha256))


@router.put("/files/{sha256}", openapi_extra=_RAW_BODY)
async def put_file(lab: TheLab, caller: Submitter, sha256: Sha256, request: Request) -> FileRef:
    """Upload one file as the raw body."""
    with Upload(lab.store) as upload:
        await pour(request, lab.store, upload.write)
        ref = await run_in_threadpool(upload.commit, sha256)
    await run_in_threadpool(models.record_files, lab, caller.project_id, [ref])
    return ref


@router.post("/models")
def add_model(lab: TheLab, caller: Submitter, manifest: Manifest) -> ModelRef:
    """Validate uploaded files as a model, whose id can then be given to a run."""
    return models.add_model(lab, caller.project_id, manifest)
