"""The routes that submit runs of one model, and read any run with its results and reports."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse

from onnxlab.schema.listed_results import ResultPage
from onnxlab.schema.profiles import Profile, ProfileFile
from onnxlab.schema.run_filter import RunFilter
from onnxlab.schema.runs import NewRun, Run, RunPage
from onnxlab.schema.timings import RawTimings
from onnxlab_api.models import files
from onnxlab_api.runs import bug_reports, profiles, result_lists, service, submission
from onnxlab_api.web.dependencies import Cursor, Limit, Submitter, TheLab, UntilSent, Viewer
from onnxlab_api.web.reports import REPORTS, Format, Wait, report_response
from onnxlab_api.web.submitting import RunRequestReader, Submission

router = APIRouter(tags=["runs"])

_RUN = RunRequestReader(NewRun, """-F model=@model.onnx -F 'spec={"levels":["all"]}'""")


@router.post("/runs", status_code=202, openapi_extra=_RUN.openapi)
async def submit_run(sent: Submission, reply: Response) -> Run:
    """Queue a benchmark, of a model in the form or of one that the lab has."""
    run = await sent.queue(_RUN, partial(submission.submit, sent.lab, sent.caller.project_id))
    reply.headers["Location"] = f"{sent.request.url.path}/{run.id}"
    return run


@router.get("/room", status_code=204)
def check_room(lab: TheLab, caller: Submitter, upload_bytes: int = 0) -> None:
    """Ask before uploading whether a run would be refused for a full queue or a file's size."""
    lab.store.check_size(upload_bytes)
    submission.check_room(lab, caller.project_id)
    files.check_room(lab, caller.project_id, upload_bytes)


class RunQuery(RunFilter):
    """The filters and the page of a list of runs, or of their results."""

    limit: Limit = 50
    before: Cursor = None


@router.get("/runs")
def list_runs(lab: TheLab, caller: Viewer, asked: Annotated[RunQuery, Query()]) -> RunPage:
    """List the project's runs, the newest first. A date with no time zone is in the server's."""
    return service.list_runs(lab, caller.project_id, asked.limit, asked.before, asked)


@router.get("/runs/{run_id}")
async def get_run(lab: TheLab, caller: Viewer, run_id: str, wait: Wait = 0) -> Run:
    """Get a run. With `wait`, answer when it ends or after that many seconds."""
    return await service.wait_for_run(lab, caller.project_id, run_id, wait)


@router.post("/runs/{run_id}/cancel")
def cancel_run(lab: TheLab, caller: Submitter, run_id: str) -> Run:
    """Cancel a run. One that has ended stays as it is."""
    return service.cancel_run(lab, caller.project_id, run_id)


@router.get("/results")
def list_results(lab: TheLab, caller: Viewer, asked: Annotated[RunQuery, Query()]) -> ResultPage:
    """List the results of the runs that meet the filters, those of the newest run first.

    `host` leaves out what other hosts measured, and a `model` that is an id or a file name leaves
    out the other models of a comparison.
    """
    return result_lists.list_results(lab, caller.project_id, asked.limit, asked.before, asked)


@router.get("/results/{result_id}/samples")
def get_samples(lab: TheLab, caller: Viewer, result_id: str) -> RawTimings:
    """Get the raw timings from which a result's figures were computed."""
    return service.get_samples(lab, caller.project_id, result_id)


_TUNING = RunRequestReader(NewRun, """-F model=@model.onnx -F 'spec={"objective":"latency"}'""")


@_TUNING.route(router, "/tunings")
async def submit_tuning(sent: Submission, wait: Wait = 0, form: Format = "json") -> Response:
    """Search every matching pool for the best correct configuration.

    `recommended` is the answer. The formats `python` and `spec` give it as code and as a spec for a
    check.
    """
    rule = partial(submission.submit, sent.lab, sent.caller.project_id, kind="tune")
    return await sent.report(await sent.queue(_TUNING, rule), wait, form)


_BISECTION = RunRequestReader(
    NewRun, """-F model=@model.onnx -F 'spec={"good":"1.24","bad":"1.32"}'"""
)


@_BISECTION.route(router, "/bisections")
async def submit_bisection(sent: Submission, wait: Wait = 0, form: Format = "json") -> Response:
    """Find, on every matching pool, the release of onnxruntime at which a model became slower.

    The spec has `good` and `bad`, or else `runtimes` from the good one to the bad one. Each job's
    `bisection` is the answer.
    """
    rule = partial(submission.submit, sent.lab, sent.caller.project_id, kind="bisect")
    return await sent.report(await sent.queue(_BISECTION, rule), wait, form)


@router.get("/runs/{run_id}/jobs/{job_id}/bug-report.zip", response_class=FileResponse)
def get_bug_report(
    lab: TheLab, caller: Viewer, run_id: str, job_id: str, held: UntilSent
) -> FileResponse:
    """Download a bisection's cut-out model with random weights, its script and its text."""
    path = held.enter_context(bug_reports.archive(lab, caller.project_id, run_id, job_id))
    return FileResponse(path, filename="bug-report.zip")


@router.get(
    "/runs/{run_id}/report",
    response_class=Response,
    responses={200: {"content": REPORTS}},
)
async def get_report(
    lab: TheLab,
    caller: Viewer,
    run_id: str,
    form: Format = "text",
    wait: Wait = 0,
) -> Response:
    """Get a run's report. With `wait`, answer when it ends or after that many seconds.

    Once there is a gate, the headers `Onnxlab-Outcome` and `Onnxlab-Exit-Status` give it.
    """
    run = await service.wait_for_run(lab, caller.project_id, run_id, wait)
    return await run_in_threadpool(report_response, run, form)


@router.get("/results/{result_id}/profile")
def get_profile(lab: TheLab, caller: Viewer, result_id: str) -> Profile:
    """Get a result's profile with every kernel. The run's document has only the slowest."""
    return profiles.get_profile(lab, caller.project_id, result_id)


@router.get("/results/{result_id}/profile/{name}", response_class=FileResponse)
def get_profile_file(
    lab: TheLab, caller: Viewer, result_id: str, name: ProfileFile, held: UntilSent
) -> FileResponse:
    """Download a trace for Perfetto, the optimized graph, or the weights that go with it."""
    path = held.enter_context(profiles.profile_file(lab, caller.project_id, result_id, name))
    return FileResponse(path, filename=name)
