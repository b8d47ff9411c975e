"""Names, with their versions, policies and pins."""

from fastapi import APIRouter, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import ValidationError

from onnxlab.errors import InputError, describe_invalid
from onnxlab.schema.names import (
    DEFAULT_TARGET_BRANCH,
    Name,
    NameInfo,
    NameList,
    NewPin,
    NewPolicy,
    VersionPage,
)
from onnxlab.schema.spec import parse_spec
from onnxlab.schema.spec_file import read_spec
from onnxlab_api.context import Lab
from onnxlab_api.gate import names
from onnxlab_api.models import files, samples
from onnxlab_api.web.dependencies import Submitter, TheLab, Viewer
from onnxlab_api.web.paging import Cursor, Limit
from onnxlab_api.web.submitting import FILES, SPEC_FIELD, request_bodies
from onnxlab_api.web.uploads import is_form, read_form

router = APIRouter(prefix="/names", tags=["gates"])

_HOW = """Send -F policy=@policy.toml, or JSON such as {"policy": {"threshold_pct": 5}}."""
_REVISION = {
    "type": "string",
    "description": "The name's `revision` when it was read. If it has changed, the answer is 409.",
}
_POLICY_BODIES = request_bodies(
    {"policy": SPEC_FIELD, "inputs": FILES, "revision": _REVISION},
    {
        "policy": {"$ref": "#/components/schemas/Spec"},
        "real_samples": {"type": "object"},
        "revision": _REVISION,
    },
    "policy",
)


@router.get("")
def list_names(lab: TheLab, caller: Viewer, limit: Limit = 25, after: Cursor = None) -> NameList:
    return names.list_names(lab, caller.project_id, limit, after)


@router.get("/{name}")
def get_name(lab: TheLab, caller: Viewer, name: Name) -> NameInfo:
    return names.get_name(lab, caller.project_id, name)


@router.get("/{name}/versions")
def list_versions(
    lab: TheLab,
    caller: Viewer,
    name: Name,
    limit: Limit = 50,
    before: Cursor = None,
) -> VersionPage:
    return names.list_versions(lab, caller.project_id, name, limit, before)


async def _read_policy(lab: Lab, project_id: int, request: Request) -> NewPolicy:
    if not is_form(request):
        try:
            return NewPolicy.model_validate_json(await request.body())
        except ValidationError as error:
            raise InputError("invalid_request", describe_invalid(error.errors()), _HOW) from error
    share = await run_in_threadpool(files.room_for, lab, project_id)
    form = await read_form(request, lab.store, share, ["policy", "revision"], files=["inputs"])
    if "policy" not in form.documents:
        raise InputError("invalid_request", "The form has no policy.", _HOW)
    if not form.documents["policy"].strip():
        raise InputError("invalid_spec", "The policy is empty.", "To clear a policy, send {}.")
    policy = parse_spec(read_spec(bytes(form.documents["policy"]), "The policy"))
    inputs = await run_in_threadpool(
        samples.add_uploaded, lab, project_id, form.files["inputs"], []
    )
    revision = bytes(form.documents.get("revision", b"")).decode(errors="replace") or None
    return NewPolicy(policy=policy, real_samples=inputs, revision=revision)


@router.put("/{name}/policy", openapi_extra=_POLICY_BODIES)
async def set_policy(lab: TheLab, caller: Submitter, name: Name, request: Request) -> NameInfo:
    """Replace what every check of this name measures and requires. A new name is made."""
    new = await _read_policy(lab, caller.project_id, request)
    return await run_in_threadpool(names.set_policy, lab, caller, name, new)


@router.put("/{name}/pin")
def pin(lab: TheLab, caller: Submitter, name: Name, new: NewPin) -> NameInfo:
    """Hold every later check against this version too."""
    return names.pin(lab, caller, name, new)


@router.delete("/{name}/pin")
def unpin(
    lab: TheLab, caller: Submitter, name: Name, target_branch: str = DEFAULT_TARGET_BRANCH
) -> NameInfo:
    return names.unpin(lab, caller, name, target_branch)
