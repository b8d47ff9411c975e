"""Tunings."""

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool

from onnxlab.schema.runs import NewRun, Run
from onnxlab_api.runs import submission
from onnxlab_api.runs.report_routes import SUBMITTED, Form, Wait, answer
from onnxlab_api.web.dependencies import Submitter, TheLab
from onnxlab_api.web.submitting import Key, Reader

router = APIRouter(tags=["runs"])

_TUNING = Reader(NewRun, """-F model=@model.onnx -F 'spec={"objective":"latency"}'""")


@router.post(
    "/tunings",
    status_code=202,
    response_model=Run,
    responses=SUBMITTED,
    openapi_extra=_TUNING.openapi,
)
async def submit_tuning(
    lab: TheLab,
    caller: Submitter,
    request: Request,
    key: Key = None,
    wait: Wait = 0,
    form: Form = "json",
) -> Response:
    """Search every matching pool for the best correct settings. `recommended` is the answer, and
    the formats `python` and `spec` give it as code and as a spec for a check."""
    new = await _TUNING.read(lab, caller.project_id, request, key)
    run = await run_in_threadpool(
        submission.submit, lab, caller.project_id, new, key or None, "tune"
    )
    return await answer(lab, caller.project_id, run, wait, form)
