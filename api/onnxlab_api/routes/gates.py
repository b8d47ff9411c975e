"""Comparisons and checks, each in one call, and accepting what a check found."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from onnxlab.gate.documents import NewAcceptance
from onnxlab.names import Origin
from onnxlab.report.formats import ReportFormat
from onnxlab.runs import NewCheck, NewComparison, Run
from onnxlab_api.lab import acceptance, checks, runs
from onnxlab_api.lab.context import Lab
from onnxlab_api.routes.dependencies import Submitter, TheLab
from onnxlab_api.routes.reports import respond
from onnxlab_api.routes.submitting import Key, Reader

router = APIRouter(tags=["gates"])

_COMPARISON = Reader(NewComparison, "-F base=@old.onnx -F model=@new.onnx")
_CHECK = Reader(
    NewCheck, "-F model=@model.onnx -F name=NAME -F branch=main", ["name", *Origin.model_fields]
)
_ENDED: dict[int | str, dict[str, Any]] = {200: {"description": "The run has ended.", "model": Run}}

Wait = Annotated[float, Query(ge=0, le=3600, description="Seconds to wait for the run's end.")]
Form = Annotated[ReportFormat, Query(alias="format")]


async def _answer(lab: Lab, project_id: int, run: Run, wait: float, form: ReportFormat) -> Response:
    if wait:
        run = await runs.wait_for_run(lab, project_id, run.id, wait)
    response = await run_in_threadpool(respond, run, form, 200 if run.ended else 202)
    response.headers["Location"] = f"/api/v1/runs/{run.id}"
    return response


@router.post(
    "/comparisons",
    status_code=202,
    response_model=Run,
    responses=_ENDED,
    openapi_extra=_COMPARISON.openapi,
)
async def submit_comparison(
    lab: TheLab,
    caller: Submitter,
    request: Request,
    key: Key = None,
    wait: Wait = 0,
    form: Form = "json",
) -> Response:
    """Measure two models interleaved, or one model on two runtimes."""
    new = await _COMPARISON.read(lab, caller.project_id, request, key)
    run = await run_in_threadpool(
        checks.submit_comparison, lab, caller.project_id, new, key or None
    )
    return await _answer(lab, caller.project_id, run, wait, form)


@router.post(
    "/checks",
    status_code=202,
    response_model=Run,
    responses=_ENDED,
    openapi_extra=_CHECK.openapi,
)
async def submit_check(
    lab: TheLab,
    caller: Submitter,
    request: Request,
    key: Key = None,
    wait: Wait = 0,
    form: Form = "json",
) -> Response:
    """Gate a version against its name's baseline and policy. A gate that fails is no HTTP error:
    `gate.exit_status` and the header `Onnxlab-Exit-Status` say how it ended."""
    new = await _CHECK.read(lab, caller.project_id, request, key)
    run = await run_in_threadpool(checks.submit_check, lab, caller, new, key or None)
    return await _answer(lab, caller.project_id, run, wait, form)


@router.post("/runs/{run_id}/accept")
def accept_run(lab: TheLab, caller: Submitter, run_id: str, new: NewAcceptance) -> Run:
    """Approve an intended slowdown, up to its measured size."""
    return acceptance.accept_run(lab, caller, run_id, new.reason)


@router.delete("/runs/{run_id}/accept")
def withdraw_acceptance(lab: TheLab, caller: Submitter, run_id: str) -> Run:
    """Take back the approval of a change that has not landed."""
    return acceptance.withdraw(lab, caller, run_id)
