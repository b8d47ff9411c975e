"""Runs and their results."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from onnxlab.schema.results import Samples
from onnxlab.schema.run_filter import RunFilter
from onnxlab.schema.runs import NewRun, Run, RunPage
from onnxlab_api.models import files
from onnxlab_api.runs import service as runs
from onnxlab_api.runs import submission
from onnxlab_api.web.dependencies import Submitter, TheLab, Viewer
from onnxlab_api.web.paging import Cursor, Limit
from onnxlab_api.web.submitting import Key, Reader

router = APIRouter(tags=["runs"])

_RUN = Reader(NewRun, """-F model=@model.onnx -F 'spec={"levels":["all"]}'""")


@router.post("/runs", status_code=202, openapi_extra=_RUN.openapi)
async def submit_run(
    lab: TheLab, caller: Submitter, request: Request, reply: Response, key: Key = None
) -> Run:
    """Queue a run, of a model in the form or of one that the lab has."""
    new = await _RUN.read(lab, caller.project_id, request, key)
    run = await run_in_threadpool(submission.submit, lab, caller.project_id, new, key or None)
    reply.headers["Location"] = f"{request.url.path}/{run.id}"
    return run


@router.get("/room", status_code=204)
def check_room(lab: TheLab, caller: Submitter, upload_bytes: int = 0) -> None:
    """Gives the refusal that a run would get for a full queue or a file of this size, if any."""
    lab.store.check_size(upload_bytes)
    submission.check_room(lab, caller.project_id)
    files.check_room(lab, caller.project_id, upload_bytes)


class RunQuery(RunFilter):
    limit: Limit = 50
    before: Cursor = None


@router.get("/runs")
def list_runs(lab: TheLab, caller: Viewer, asked: Annotated[RunQuery, Query()]) -> RunPage:
    """The newest first. A date with no time zone is in the server's."""
    return runs.list_runs(lab, caller.project_id, asked.limit, asked.before, asked)


@router.get("/runs/{run_id}")
async def get_run(
    lab: TheLab,
    caller: Viewer,
    run_id: str,
    wait: Annotated[float, Query(ge=0, le=3600)] = 0,
) -> Run:
    """With `wait`, answer when the run ends or after that many seconds, whichever is first."""
    return await runs.wait_for_run(lab, caller.project_id, run_id, wait)


@router.post("/runs/{run_id}/cancel")
def cancel_run(lab: TheLab, caller: Submitter, run_id: str) -> Run:
    return runs.cancel_run(lab, caller.project_id, run_id)


@router.get("/results/{result_id}/samples")
def get_samples(lab: TheLab, caller: Viewer, result_id: str) -> Samples:
    """The raw timings from which a result's figures were computed."""
    return runs.get_samples(lab, caller.project_id, result_id)
