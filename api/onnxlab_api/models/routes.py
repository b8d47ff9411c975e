"""The routes that upload, download and inspect models.

A model can be uploaded file by file, so that only what the lab lacks is sent.
"""

import tarfile
from collections.abc import Iterator
from functools import partial
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse, StreamingResponse
from pydantic import ValidationError

from onnxlab.errors import InputError, NotFoundError, describe_invalid
from onnxlab.schema.descriptions import field_descriptions
from onnxlab.schema.inspection import Inspection, NodeDetail
from onnxlab.schema.manifest import FileHashes, FileRef, Manifest, ModelRef, Sha256
from onnxlab.schema.names import PlainName
from onnxlab.schema.profiles import GraphDiff
from onnxlab.schema.samples import DataSetList, SampleFiles, StoredDataSet
from onnxlab.schema.spec import Spec, parse_spec
from onnxlab.schema.spec_file import read_spec
from onnxlab_api.context import Lab
from onnxlab_api.models import data_sets, files, inspections, service, variants
from onnxlab_api.models.service import ModelInfo
from onnxlab_api.models.variants import VariantList
from onnxlab_api.web.dependencies import Admin, Submitter, TheLab, UntilSent, Viewer
from onnxlab_api.web.submitting import (
    MODEL_FIELDS,
    PREPROCESS_FIELD,
    SAMPLE_FIELDS,
    request_bodies,
    samples_of_form,
)
from onnxlab_api.web.uploads import RAW_BODY, Form, is_form, read_form, receive_file
from onnxlab_db.store import Store

router = APIRouter(tags=["models"])


@router.post("/files/missing")
def missing_files(lab: TheLab, caller: Submitter, hashes: FileHashes) -> FileHashes:
    """Ask which of these files the lab lacks, and so must be uploaded."""
    return FileHashes(sha256=files.missing(lab, caller.project_id, hashes.sha256))


@router.put("/files/{sha256}", openapi_extra=RAW_BODY)
async def put_file(lab: TheLab, caller: Submitter, sha256: Sha256, request: Request) -> FileRef:
    """Upload one file as the raw body."""
    return await receive_file(lab, caller.project_id, sha256, request)


_DATA_SET_BODIES = request_bodies(
    SAMPLE_FIELDS | PREPROCESS_FIELD,
    {
        key: {"description": field_descriptions(SampleFiles)[key]}
        for key in (*SAMPLE_FIELDS, *PREPROCESS_FIELD)
    },
    "inputs",
)


@router.get("/datasets")
def list_data_sets(lab: TheLab, caller: Viewer) -> DataSetList:
    """List the project's data sets."""
    return data_sets.list_data_sets(lab, caller.project_id)


async def _read_data_set(lab: Lab, project_id: int, request: Request) -> SampleFiles | None:
    try:
        if not is_form(request):
            return SampleFiles.model_validate_json(await request.body())
        share = await run_in_threadpool(files.room_for, lab, project_id)
        async with read_form(
            request, lab.store, share, [*PREPROCESS_FIELD], [*SAMPLE_FIELDS]
        ) as form:
            return await run_in_threadpool(samples_of_form, lab, project_id, form)
    except ValidationError as error:
        hint = "Send -F inputs=@x.npy -F labels=@y.npy, or JSON with the hashes of uploaded files."
        raise InputError("invalid_request", describe_invalid(error.errors()), hint) from error


@router.put("/datasets/{name}", openapi_extra=_DATA_SET_BODIES)
async def store_data_set(
    lab: TheLab, caller: Submitter, name: PlainName, request: Request
) -> StoredDataSet:
    """Keep samples and their labels under a name, which a spec's `dataset` can then give."""
    given = await _read_data_set(lab, caller.project_id, request)
    return await run_in_threadpool(data_sets.store, lab, caller, name, given)


@router.delete("/datasets/{name}")
def remove_data_set(lab: TheLab, caller: Submitter, name: PlainName) -> StoredDataSet:
    """Forget a data set that no policy uses."""
    return data_sets.remove(lab, caller, name)


@router.post("/models")
def add_model(lab: TheLab, caller: Submitter, manifest: Manifest) -> ModelRef:
    """Validate uploaded files as a model, whose id can then be given to a run."""
    return service.add_model(lab, caller.project_id, manifest)


@router.get("/models/{model_id}")
def get_model(lab: TheLab, caller: Viewer, model_id: str) -> ModelInfo:
    """Get a model's name and size, and whether the lab still has its files."""
    return service.get_model(lab, caller.project_id, model_id)


@router.put("/models/{model_id}/kept")
def keep_model(lab: TheLab, caller: Admin, model_id: str) -> ModelInfo:
    """Keep the model's files for good, whatever the retention period."""
    return service.set_kept(lab, caller.project_id, model_id, kept=True)


@router.delete("/models/{model_id}/kept")
def release_model(lab: TheLab, caller: Admin, model_id: str) -> ModelInfo:
    """Let retention remove the model's files again."""
    return service.set_kept(lab, caller.project_id, model_id, kept=False)


_BYTES = "application/octet-stream"


def _file_reply(store: Store, sha256: str, name: str | None = None) -> FileResponse:
    """Send a file with its hash as its ETag, so that any replica can resume the download."""
    headers = {"ETag": f'"{sha256}"'}
    return FileResponse(store.path(sha256), 200, headers, _BYTES, filename=name)


def _tar(store: Store, manifest: Manifest) -> Iterator[bytes]:
    """Stream a tar by hand: tarfile cannot yield while it copies, and weights can be gigabytes."""
    for name, ref in manifest.files.items():
        member = tarfile.TarInfo(name)
        member.size = ref.size
        yield member.tobuf()
        with store.path(ref.sha256).open("rb") as file:
            yield from iter(partial(file.read, 2**20), b"")
        yield bytes(-ref.size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)


@router.get("/models/{model_id}/variants")
def list_variants(lab: TheLab, caller: Viewer, model_id: str) -> VariantList:
    """List the models that the lab built from this one."""
    return variants.of_model(lab, caller.project_id, model_id)


@router.get("/models/{model_id}/manifest")
def get_manifest(lab: TheLab, caller: Viewer, model_id: str) -> Manifest:
    """Get the path, hash and size of each of the model's files."""
    return service.open_model(lab, caller.project_id, model_id)


@router.get("/models/{model_id}/files/{sha256}", response_class=FileResponse)
def get_model_file(
    lab: TheLab, caller: Viewer, model_id: str, sha256: Sha256, held: UntilSent
) -> FileResponse:
    """Download one of the files in the model's manifest."""
    names = files.model_names(service.open_model(lab, caller.project_id, model_id).model_dump())
    if sha256 not in names:
        raise NotFoundError("unknown_file", f"The model has no file {sha256}.", "See its manifest.")
    held.enter_context(lab.store.holding([sha256]))
    files.verify(lab, {sha256: names[sha256]})
    return _file_reply(lab.store, sha256)


@router.get("/models/{model_id}/download", response_class=FileResponse)
def download_model(lab: TheLab, caller: Viewer, model_id: str, held: UntilSent) -> Response:
    """Download the model's file or, if it has external data, a tar of all its files."""
    manifest = service.open_model(lab, caller.project_id, model_id)
    held.enter_context(lab.store.holding(names := files.model_names(manifest.model_dump())))
    files.verify(lab, names)
    if len(manifest.files) == 1:
        return _file_reply(lab.store, manifest.files[manifest.graph].sha256, manifest.graph)
    name = f"{manifest.graph}.tar"
    named = f'filename="{name}"' if quote(name) == name else f"filename*=utf-8''{quote(name)}"
    headers = {"Content-Disposition": f"attachment; {named}"}
    return StreamingResponse(_tar(lab.store, manifest), 200, headers, "application/x-tar")


inspection_router = APIRouter(tags=["inspections"])

_ABOUT_SPEC = 'A spec, of which dims, shapes and values count, as in {"dims": {"batch": 8}}.'
_INSPECTION_FIELDS = MODEL_FIELDS | {
    "spec": {"type": "string", "description": _ABOUT_SPEC, "default": "{}"},
}
_INSPECTION_FORM = {"type": "object", "properties": _INSPECTION_FIELDS, "required": ["model"]}
_INSPECTION_BODY = {
    "requestBody": {"content": {"multipart/form-data": {"schema": _INSPECTION_FORM}}}
}

SpecText = Annotated[str, Query(description=_ABOUT_SPEC)]


def _spec(text: bytes) -> Spec:
    return parse_spec(read_spec(text))


def _inspect_form(lab: Lab, project_id: int, form: Form) -> Inspection:
    spec = _spec(bytes(form.documents.get("spec", b"")))
    model = service.add_uploaded(lab, project_id, form.files["model"], form.files["data"])
    inspection = inspections.inspect_model(lab, project_id, model.id, spec)
    return inspection.model_copy(update={"file_name": model.file_name})


@inspection_router.post("/inspections", openapi_extra=_INSPECTION_BODY)
async def inspect_upload(lab: TheLab, caller: Submitter, request: Request) -> Inspection:
    """Store a model and inspect it. The answer's `model` is its id."""
    share = await run_in_threadpool(files.room_for, lab, caller.project_id)
    async with read_form(request, lab.store, share, ["spec"], files=["model", "data"]) as form:
        return await run_in_threadpool(_inspect_form, lab, caller.project_id, form)


@inspection_router.get("/models/{model_id}/inspection")
def inspect_model(lab: TheLab, caller: Viewer, model_id: str, spec: SpecText = "") -> Inspection:
    """Describe what is in a stored model, without running it."""
    return inspections.inspect_model(lab, caller.project_id, model_id, _spec(spec.encode()))


@inspection_router.get("/models/{model_id}/node")
def inspect_node(
    lab: TheLab, caller: Viewer, model_id: str, name: str, spec: SpecText = ""
) -> NodeDetail:
    """Describe one node. Its name is in the query because exporters put slashes in names."""
    return inspections.inspect_node(lab, caller.project_id, model_id, _spec(spec.encode()), name)


@inspection_router.get("/models/{model_id}/diff")
def diff_models(
    lab: TheLab, caller: Viewer, model_id: str, base: str, spec: SpecText = ""
) -> GraphDiff:
    """Say how this model's graph differs from that of `base`, another model's id."""
    return inspections.diff_models(lab, caller.project_id, base, model_id, _spec(spec.encode()))
