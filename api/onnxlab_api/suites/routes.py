"""The routes that submit, read, cancel and accept suites."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import ValidationError

from onnxlab.errors import InputError, describe_invalid
from onnxlab.report.formats import FORMATS
from onnxlab.report.suites.formats import SUITE_FORMATS, SuiteFormat, render_suite
from onnxlab.schema.descriptions import field_descriptions
from onnxlab.schema.suites import NewSuite, Suite
from onnxlab_api.context import Lab
from onnxlab_api.gate.routes import ACCEPTANCE
from onnxlab_api.models import files
from onnxlab_api.suites import forms, service, submission
from onnxlab_api.web.dependencies import Submitter, TheLab, Viewer
from onnxlab_api.web.reports import Wait
from onnxlab_api.web.submitting import Key, request_bodies
from onnxlab_api.web.uploads import is_form, read_form

router = APIRouter(tags=["gates"])

Format = Annotated[SuiteFormat, Query(alias="format")]
_FIELDS = {
    key: {"type": "array" if key == "models" else "string", "description": text}
    for key, text in field_descriptions(NewSuite).items()
}
_TEXT_FIELDS = {key: field for key, field in _FIELDS.items() if key != "models"}
_TEXT_FIELDS["suite"] = {"type": "string", "description": "The suite's file."}
_MODELS = {
    "type": "array",
    "items": {"type": "string", "format": "binary"},
    "description": "Each model's file, or an archive of its folder, named as its `path` is.",
}
_TEXTS: dict[str, Any] = {FORMATS[f]: {} for f in SUITE_FORMATS if FORMATS[f] != FORMATS["json"]}
_REPORT: dict[str, Any] = {"model": Suite, "content": _TEXTS}


async def _read(lab: Lab, project_id: int, request: Request) -> NewSuite:
    try:
        if not is_form(request):
            return NewSuite.model_validate_json(await request.body())
        share = await run_in_threadpool(files.room_for, lab, project_id)
        async with read_form(request, lab.store, share, [*_TEXT_FIELDS], ["model"]) as form:
            sent = form.documents, form.files["model"]
            return await run_in_threadpool(forms.suite_of_form, lab, project_id, *sent)
    except ValidationError as error:
        hint = "Send -F suite=@suite.toml -F model=@a.onnx -F model=@b.onnx, or JSON with `models`."
        raise InputError("invalid_request", describe_invalid(error.errors()), hint) from error


async def _report(
    lab: Lab, request: Request, suite: Suite, form: SuiteFormat, status: int = 200
) -> Response:
    """Return a suite's report, with headers that let a script act on it in any format."""
    if not lab.transient:
        suite.lab_url = suite.lab_url or str(request.base_url).rstrip("/")
    headers = {"Onnxlab-Suite": suite.id, "X-Content-Type-Options": "nosniff"}
    if suite.outcome:
        headers |= {"Onnxlab-Outcome": suite.outcome, "Onnxlab-Exit-Status": str(suite.exit_status)}
    text = await run_in_threadpool(render_suite, suite, form)
    return Response(text, status, headers, FORMATS[form])


@router.post(
    "/suites",
    status_code=202,
    response_model=None,
    responses={
        200: {"description": "The suite has ended.", **_REPORT},
        202: {"description": "The suite is running.", **_REPORT},
    },
    openapi_extra=request_bodies(_TEXT_FIELDS | {"model": _MODELS}, _FIELDS),
)
async def submit_suite(
    lab: TheLab,
    caller: Submitter,
    request: Request,
    key: Key = None,
    form: Format = "json",
    wait: Wait = 0,
) -> Response:
    """Check several models of one commit, each against its name's baseline and policy.

    Models that have not changed are not measured. `exit_status` and the header
    `Onnxlab-Exit-Status` say how the suite ended.
    """
    new = await _read(lab, caller.project_id, request)
    suite_id = await run_in_threadpool(submission.submit_suite, lab, caller, new, key or None)
    suite = await service.wait_for_suite(lab, caller.project_id, suite_id, wait)
    response = await _report(lab, request, suite, form, 200 if suite.ended else 202)
    response.headers["Location"] = f"/api/v1/suites/{suite_id}"
    return response


@router.get("/suites/{suite_id}", response_model=None, responses={200: _REPORT})
async def get_suite(
    lab: TheLab,
    caller: Viewer,
    request: Request,
    suite_id: str,
    form: Format = "json",
    wait: Wait = 0,
) -> Response:
    """Get a suite, or its report. With `wait`, answer when it ends or after that many seconds."""
    suite = await service.wait_for_suite(lab, caller.project_id, suite_id, wait)
    return await _report(lab, request, suite, form)


@router.post("/suites/{suite_id}/cancel")
def cancel_suite(lab: TheLab, caller: Submitter, suite_id: str) -> Suite:
    """Cancel all the checks of a suite. One that has ended stays as it is."""
    return service.cancel_suite(lab, caller.project_id, suite_id)


@router.post("/suites/{suite_id}/accept", openapi_extra=ACCEPTANCE.openapi)
async def accept_suite(lab: TheLab, caller: Submitter, suite_id: str, request: Request) -> Suite:
    """Approve every failure of a suite that can be approved, each up to its measured size."""
    new = await ACCEPTANCE.read(lab, request)
    return await run_in_threadpool(service.accept_suite, lab, caller, suite_id, new.reason)


@router.delete("/suites/{suite_id}/accept")
def withdraw_suite_acceptance(lab: TheLab, caller: Submitter, suite_id: str) -> Suite:
    """Take back the approvals of a suite whose change has not landed."""
    return service.withdraw_suite(lab, caller, suite_id)
