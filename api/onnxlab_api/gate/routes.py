"""The routes for comparisons, checks and acceptances, and for names, policies and pins."""

from functools import partial

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool

from onnxlab.errors import InputError
from onnxlab.schema.ancestry import Ancestry
from onnxlab.schema.document import parse_document
from onnxlab.schema.gate import NewAcceptance
from onnxlab.schema.names import (
    DEFAULT_TARGET_BRANCH,
    NameInfo,
    NameList,
    NewPin,
    NewPolicy,
    Origin,
    VersionPage,
)
from onnxlab.schema.runs import NewCheck, NewComparison, Run
from onnxlab.schema.spec import parse_spec
from onnxlab.schema.spec_file import read_spec
from onnxlab_api.context import Lab
from onnxlab_api.gate import acceptance, names, service
from onnxlab_api.models import files
from onnxlab_api.web.dependencies import Cursor, Limit, Submitter, TheLab, ValidName, Viewer
from onnxlab_api.web.reports import GateFormat, Wait
from onnxlab_api.web.submitting import (
    PREPROCESS_FIELD,
    SAMPLE_FIELDS,
    SPEC_FIELD,
    RunRequestReader,
    Submission,
    request_bodies,
    samples_of_form,
)
from onnxlab_api.web.text_fields import TextFieldsReader
from onnxlab_api.web.uploads import Form, is_form, read_form

router = APIRouter(tags=["gates"])

_COMPARISON = RunRequestReader(NewComparison, "-F base=@old.onnx -F model=@new.onnx")
_CHECK = RunRequestReader(
    NewCheck,
    "-F model=@model.onnx -F name=NAME -F branch=main",
    ["name", *Origin.model_fields, *Ancestry.model_fields],
)


@_COMPARISON.route(router, "/comparisons")
async def submit_comparison(sent: Submission, form: GateFormat, wait: Wait = 0) -> Response:
    """Measure two models interleaved, or one model on two runtimes."""
    rule = partial(service.submit_comparison, sent.lab, sent.caller.project_id)
    return await sent.report(await sent.queue(_COMPARISON, rule), wait, form)


@_CHECK.route(router, "/checks")
async def submit_check(sent: Submission, form: GateFormat, wait: Wait = 0) -> Response:
    """Check a version against its name's baseline and policy.

    A gate that fails is no HTTP error. `gate.exit_status` and the header `Onnxlab-Exit-Status` say
    how it ended.
    """
    rule = partial(service.submit_check, sent.lab, sent.caller)
    return await sent.report(await sent.queue(_CHECK, rule), wait, form)


ACCEPTANCE = TextFieldsReader(NewAcceptance, "-F 'reason=A wider head is worth it'")


@router.post("/runs/{run_id}/accept", openapi_extra=ACCEPTANCE.openapi)
async def accept_run(lab: TheLab, caller: Submitter, run_id: str, request: Request) -> Run:
    """Approve an intended slowdown, up to its measured size."""
    new = await ACCEPTANCE.read(lab, request)
    return await run_in_threadpool(acceptance.accept_run, lab, caller, run_id, new.reason)


@router.delete("/runs/{run_id}/accept")
def withdraw_acceptance(lab: TheLab, caller: Submitter, run_id: str) -> Run:
    """Take back the approval of a change that has not landed."""
    return acceptance.withdraw(lab, caller, run_id)


_POLICY_HINT = """Send -F policy=@policy.toml, or JSON such as {"policy": {"threshold_pct": 5}}."""
_REVISION = {
    "type": "string",
    "description": "The name's `revision` when it was read. If it has changed, the answer is 409.",
}
_POLICY_BODIES = request_bodies(
    {"policy": SPEC_FIELD, **SAMPLE_FIELDS, **PREPROCESS_FIELD, "revision": _REVISION},
    {
        "policy": {"$ref": "#/components/schemas/Spec", "description": "The new policy."},
        "real_samples": {
            "type": "object",
            "description": "Uploaded input samples for every check.",
        },
        "revision": _REVISION,
    },
    "policy",
)


@router.get("/names")
def list_names(
    lab: TheLab, caller: Viewer, limit: Limit = 25, after: Cursor = None, archived: bool = False
) -> NameList:
    """List the project's names in alphabetical order: those in use, or else the archived ones."""
    return names.list_names(lab, caller.project_id, limit, after, archived=archived)


@router.get("/names/{name}")
def get_name(lab: TheLab, caller: Viewer, name: ValidName) -> NameInfo:
    """Get a name's policy, baselines and pins, and the approvals that wait to land."""
    return names.get_name(lab, caller.project_id, name)


@router.get("/names/{name}/versions")
def list_versions(
    lab: TheLab,
    caller: Viewer,
    name: ValidName,
    limit: Limit = 50,
    before: Cursor = None,
) -> VersionPage:
    """List a name's checks, the newest first."""
    return names.list_versions(lab, caller.project_id, name, limit, before)


async def _read_policy(lab: Lab, project_id: int, request: Request) -> NewPolicy:
    if not is_form(request):
        return parse_document(NewPolicy, await request.body(), _POLICY_HINT)
    share = await run_in_threadpool(files.room_for, lab, project_id)
    texts = ["policy", "revision", *PREPROCESS_FIELD]
    async with read_form(request, lab.store, share, texts, [*SAMPLE_FIELDS]) as form:
        return await run_in_threadpool(_policy_from_form, lab, project_id, form)


def _policy_from_form(lab: Lab, project_id: int, form: Form) -> NewPolicy:
    if "policy" not in form.documents:
        raise InputError("invalid_request", "The form has no policy.", _POLICY_HINT)
    if not form.documents["policy"].strip():
        raise InputError("invalid_spec", "The policy is empty.", "To clear a policy, send {}.")
    policy = parse_spec(read_spec(bytes(form.documents["policy"]), "The policy"))
    inputs = samples_of_form(lab, project_id, form)
    revision = bytes(form.documents.get("revision", b"")).decode(errors="replace") or None
    return NewPolicy(policy=policy, real_samples=inputs, revision=revision)


@router.put("/names/{name}/policy", openapi_extra=_POLICY_BODIES)
async def set_policy(lab: TheLab, caller: Submitter, name: ValidName, request: Request) -> NameInfo:
    """Replace what every check of this name measures and requires. An unknown name is made."""
    new = await _read_policy(lab, caller.project_id, request)
    return await run_in_threadpool(names.set_policy, lab, caller, name, new)


@router.put("/names/{name}/pin")
def pin(lab: TheLab, caller: Submitter, name: ValidName, new: NewPin) -> NameInfo:
    """Compare every later check with this version, in addition to the baseline."""
    return names.pin(lab, caller, name, new)


@router.delete("/names/{name}/pin")
def unpin(
    lab: TheLab, caller: Submitter, name: ValidName, target_branch: str = DEFAULT_TARGET_BRANCH
) -> NameInfo:
    """Remove the pin of a target branch."""
    return names.unpin(lab, caller, name, target_branch)
