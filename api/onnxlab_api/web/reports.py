"""Replies that hold a run's report, in the format that the caller asks for."""

from typing import Annotated, Any

from fastapi import Depends, Query, Response

from onnxlab.report.formats import FORMATS, ReportFormat, render, require_tuning
from onnxlab.schema.runs import Run

Tracked = dict[str, dict[str, dict[str, float]]] | list[dict[str, str | float]]
"""The JSON of the formats `bencher` and `github-benchmark`."""
REPORTS: dict[str, Any] = {media_type: {} for media_type in FORMATS.values()}
_TEXTS: dict[str, Any] = {media_type: {} for media_type in REPORTS if media_type != FORMATS["json"]}
SUBMITTED: dict[int | str, dict[str, Any]] = {
    200: {"description": "The run has ended.", "model": Run | Tracked, "content": _TEXTS},
    202: {"description": "The run is open.", "model": Run | Tracked, "content": _TEXTS},
}

Wait = Annotated[float, Query(ge=0, le=3600, description="Seconds to wait for the run's end.")]
Format = Annotated[ReportFormat, Query(alias="format")]


def _gate_format(form: Format = "json") -> ReportFormat:
    require_tuning(form, tuning=False)
    return form


GateFormat = Annotated[ReportFormat, Depends(_gate_format)]


def report_response(run: Run, form: ReportFormat, status: int = 200) -> Response:
    """Return a run's report, with headers that let a script act on the gate in any format."""
    headers = {"Onnxlab-Run": run.id, "X-Content-Type-Options": "nosniff"}
    if run.gate:
        headers["Onnxlab-Outcome"] = run.gate.outcome
        headers["Onnxlab-Exit-Status"] = str(run.gate.exit_status)
    return Response(render(run, form), status, headers, FORMATS[form])
