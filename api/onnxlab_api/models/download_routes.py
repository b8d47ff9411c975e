"""A model's files and its variants."""

import tarfile
from collections.abc import Iterator
from functools import partial
from urllib.parse import quote

from fastapi import APIRouter, Response
from fastapi.responses import FileResponse, StreamingResponse

from onnxlab.errors import NotFoundError
from onnxlab.schema.manifest import Manifest, Sha256
from onnxlab_api.models import files, registration, variants
from onnxlab_api.models.variants import VariantList
from onnxlab_api.web.dependencies import TheLab, Viewer
from onnxlab_db.store import Store

router = APIRouter(prefix="/models/{model_id}", tags=["models"])

_BYTES = "application/octet-stream"


def _tar(store: Store, manifest: Manifest) -> Iterator[bytes]:
    """tarfile cannot yield while it copies a file, and weights can be gigabytes."""
    for name, ref in manifest.files.items():
        member = tarfile.TarInfo(name)
        member.size = ref.size
        yield member.tobuf()
        with store.path(ref.sha256).open("rb") as file:
            yield from iter(partial(file.read, 2**20), b"")
        yield bytes(-ref.size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)


@router.get("/variants")
def list_variants(lab: TheLab, caller: Viewer, model_id: str) -> VariantList:
    """The models that the lab built from this one."""
    return variants.of_model(lab, caller.project_id, model_id)


@router.get("/manifest")
def get_manifest(lab: TheLab, caller: Viewer, model_id: str) -> Manifest:
    return registration.open_model(lab, caller.project_id, model_id)


@router.get("/files/{sha256}", response_class=FileResponse)
def get_model_file(lab: TheLab, caller: Viewer, model_id: str, sha256: Sha256) -> FileResponse:
    """One of the files in its manifest."""
    names = files.model_names(
        registration.open_model(lab, caller.project_id, model_id).model_dump()
    )
    if sha256 not in names:
        raise NotFoundError("unknown_file", f"The model has no file {sha256}.", "See its manifest.")
    files.verify(lab, {sha256: names[sha256]})
    return FileResponse(lab.store.path(sha256), media_type=_BYTES)


@router.get("/download", response_class=FileResponse)
def download_model(lab: TheLab, caller: Viewer, model_id: str) -> Response:
    """The model's file or, if it has external data, a tar of all its files."""
    manifest = registration.open_model(lab, caller.project_id, model_id)
    files.verify(lab, files.model_names(manifest.model_dump()))
    if len(manifest.files) == 1:
        path = lab.store.path(manifest.files[manifest.graph].sha256)
        return FileResponse(path, media_type=_BYTES, filename=manifest.graph)
    name = f"{manifest.graph}.tar"
    named = f'filename="{name}"' if quote(name) == name else f"filename*=utf-8''{quote(name)}"
    headers = {"Content-Disposition": f"attachment; {named}"}
    return StreamingResponse(_tar(lab.store, manifest), 200, headers, "application/x-tar")
