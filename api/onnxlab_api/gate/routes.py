"""Comparisons and checks, each in one call, and accepting what a check found."""

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool

from onnxlab.schema.ancestry import Ancestry
from onnxlab.schema.gate import NewAcceptance
from onnxlab.schema.names import Origin
from onnxlab.schema.runs import NewCheck, NewComparison, Run
from onnxlab_api.gate import acceptance, checks
from onnxlab_api.runs.report_routes import SUBMITTED, GateForm, Wait, answer
from onnxlab_api.web.dependencies import Submitter, TheLab
from onnxlab_api.web.submitting import Key, Reader

router = APIRouter(tags=["gates"])

_COMPARISON = Reader(NewComparison, "-F base=@old.onnx -F model=@new.onnx")
_CHECK = Reader(
    NewCheck,
    "-F model=@model.onnx -F name=NAME -F branch=main",
    ["name", *Origin.model_fields, *Ancestry.model_fields],
)


@router.post(
    "/comparisons",
    status_code=202,
    response_model=Run,
    responses=SUBMITTED,
    openapi_extra=_COMPARISON.openapi,
)
async def submit_comparison(
    lab: TheLab,
    caller: Submitter,
    request: Request,
    form: GateForm,
    key: Key = None,
    wait: Wait = 0,
) -> Response:
    """Measure two models interleaved, or one model on two runtimes."""
    new = await _COMPARISON.read(lab, caller.project_id, request, key)
    run = await run_in_threadpool(
        checks.submit_comparison, lab, caller.project_id, new, key or None
    )
    return await answer(lab, caller.project_id, run, wait, form)


@router.post(
    "/checks",
    status_code=202,
    response_model=Run,
    responses=SUBMITTED,
    openapi_extra=_CHECK.openapi,
)
async def submit_check(
    lab: TheLab,
    caller: Submitter,
    request: Request,
    form: GateForm,
    key: Key = None,
    wait: Wait = 0,
) -> Response:
    """Gate a version against its name's baseline and policy. A gate that fails is no HTTP error:
    `gate.exit_status` and the header `Onnxlab-Exit-Status` say how it ended."""
    new = await _CHECK.read(lab, caller.project_id, request, key)
    run = await run_in_threadpool(checks.submit_check, lab, caller, new, key or None)
    return await answer(lab, caller.project_id, run, wait, form)


@router.post("/runs/{run_id}/accept")
def accept_run(lab: TheLab, caller: Submitter, run_id: str, new: NewAcceptance) -> Run:
    """Approve an intended slowdown, up to its measured size."""
    return acceptance.accept_run(lab, caller, run_id, new.reason)


@router.delete("/runs/{run_id}/accept")
def withdraw_acceptance(lab: TheLab, caller: Submitter, run_id: str) -> Run:
    """Take back the approval of a change that has not landed."""
    return acceptance.withdraw(lab, caller, run_id)
