"""A run as a report."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Response
from fastapi.concurrency import run_in_threadpool

from onnxlab.report.formats import FORMATS, ReportFormat, render, require_tuning
from onnxlab.schema.runs import Run
from onnxlab_api.context import Lab
from onnxlab_api.runs import service as runs
from onnxlab_api.web.dependencies import TheLab, Viewer

router = APIRouter(tags=["runs"])

Tracked = dict[str, dict[str, dict[str, float]]] | list[dict[str, str | float]]
"""The formats `bencher` and `github-benchmark`."""
_REPORTS: dict[str, Any] = {media_type: {} for media_type in FORMATS.values()}
_TEXTS: dict[str, Any] = {
    media_type: {} for media_type in _REPORTS if media_type != FORMATS["json"]
}
SUBMITTED: dict[int | str, dict[str, Any]] = {
    200: {"description": "The run has ended.", "model": Run | Tracked, "content": _TEXTS},
    202: {"description": "The run is open.", "model": Run | Tracked, "content": _TEXTS},
}

Wait = Annotated[float, Query(ge=0, le=3600, description="Seconds to wait for the run's end.")]
Form = Annotated[ReportFormat, Query(alias="format")]


def _gate_form(form: Form = "json") -> ReportFormat:
    require_tuning(form, tuning=False)
    return form


GateForm = Annotated[ReportFormat, Depends(_gate_form)]


def respond(run: Run, form: ReportFormat, status: int = 200) -> Response:
    """The headers let a script act on the gate, whatever the body's format."""
    headers = {"Onnxlab-Run": run.id, "X-Content-Type-Options": "nosniff"}
    if run.gate:
        headers["Onnxlab-Outcome"] = run.gate.outcome
        headers["Onnxlab-Exit-Status"] = str(run.gate.exit_status)
    return Response(render(run, form), status, headers, FORMATS[form])


async def answer(lab: Lab, project_id: int, run: Run, wait: float, form: ReportFormat) -> Response:
    if wait:
        run = await runs.wait_for_run(lab, project_id, run.id, wait)
    response = await run_in_threadpool(respond, run, form, 200 if run.ended else 202)
    response.headers["Location"] = f"/api/v1/runs/{run.id}"
    return response


@router.get(
    "/runs/{run_id}/report",
    response_class=Response,
    responses={200: {"content": _REPORTS}},
)
async def get_report(
    lab: TheLab,
    caller: Viewer,
    run_id: str,
    form: Form = "text",
    wait: Wait = 0,
) -> Response:
    """With `wait`, answer when the run ends or after that many seconds. Once there is a gate, the
    headers `Onnxlab-Outcome` and `Onnxlab-Exit-Status` give it."""
    run = await runs.wait_for_run(lab, caller.project_id, run_id, wait)
    return await run_in_threadpool(respond, run, form)
