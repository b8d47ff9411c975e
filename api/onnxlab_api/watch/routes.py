"""The routes for series, for the schedules that add to them, and for upgrade checks."""

import uuid
from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from onnxlab.report.formats import FORMATS
from onnxlab.report.lab.upgrade import UpgradeFormat, render_upgrade
from onnxlab.schema.series import (
    NewSchedule,
    Schedule,
    ScheduleList,
    SeriesHistory,
    SeriesPage,
    WatchRuns,
)
from onnxlab.schema.upgrades import NewUpgrade, Upgrade
from onnxlab_api.watch import remeasuring, schedules, service, upgrades
from onnxlab_api.web.dependencies import Cursor, NameToFind, Submitter, TheLab, Viewer
from onnxlab_api.web.reports import Wait
from onnxlab_api.web.submitting import Key
from onnxlab_api.web.text_fields import TextFieldsReader

router = APIRouter(tags=["watch"])

Limit = Annotated[int, Query(ge=1, le=1000)]
Before = Annotated[int | None, Query(ge=1, lt=2**31)]


@router.get("/watches")
def list_schedules(
    lab: TheLab, caller: Viewer, limit: Limit = 25, after: Cursor = None
) -> ScheduleList:
    """List the names that are measured on a schedule."""
    return schedules.list_schedules(lab, caller.project_id, limit, after)


@router.put("/names/{name}/watch")
def set_schedule(lab: TheLab, caller: Submitter, name: NameToFind, new: NewSchedule) -> Schedule:
    """Measure the name's baselines again at this interval."""
    return schedules.set_schedule(lab, caller, name, new)


@router.delete("/names/{name}/watch", status_code=204)
def remove_schedule(lab: TheLab, caller: Submitter, name: NameToFind) -> None:
    """Stop measuring the name on a schedule. Its series stay."""
    schedules.remove_schedule(lab, caller, name)


@router.post("/names/{name}/watch/runs", status_code=202)
def measure_now(
    lab: TheLab, caller: Submitter, name: NameToFind, runtimes_only: bool = False
) -> WatchRuns:
    """Measure the name's baselines now. One whose watch run is still open gets no second.

    With `runtimes_only`, queue only the pending comparisons of a new onnxruntime with the old one.
    """
    return remeasuring.measure_now(lab, caller.project_id, name, runtimes_only=runtimes_only)


@router.get("/names/{name}/series")
def list_series(
    lab: TheLab, caller: Viewer, name: NameToFind, limit: Limit = 100, before: Before = None
) -> SeriesPage:
    """List the name's series, the newest first."""
    return service.list_series(lab, caller.project_id, name, limit, before)


@router.get("/names/{name}/series/{series_id}")
def get_series(
    lab: TheLab,
    caller: Viewer,
    name: NameToFind,
    series_id: Annotated[int, Path(ge=0, lt=2**31)],
    limit: Limit = 100,
    before: Before = None,
) -> SeriesHistory:
    """Get a page of a series' points, with the events and change points that fall on them."""
    return service.get_series(lab, caller.project_id, name, series_id, limit, before)


_UPGRADE = TextFieldsReader(NewUpgrade, "-F old=default -F new=next")
_AS_TEXT: dict[str, Any] = {FORMATS[form]: {} for form in ("text", "markdown", "csv")}


@router.post(
    "/upgrade-checks",
    status_code=202,
    response_model=None,
    openapi_extra=_UPGRADE.openapi,
    responses={
        200: {"description": "The check has ended.", "model": Upgrade, "content": _AS_TEXT},
        202: {"description": "The check is open.", "model": Upgrade, "content": _AS_TEXT},
    },
)
async def check_upgrade(
    lab: TheLab,
    caller: Submitter,
    request: Request,
    key: Key = None,
    wait: Wait = 0,
    form: Annotated[UpgradeFormat, Query(alias="format")] = "json",
) -> Response:
    """Compare every baseline on two runtimes, interleaved.

    While the answer is 202, repeat the request with the `Idempotency-Key` that the answer has as a
    header. That queues the baselines for which there was no room, and says how the check stands.
    """
    new, key = await _UPGRADE.read(lab, request), key or uuid.uuid4().hex
    upgrade = await upgrades.check(lab, caller.project_id, new, key, wait)
    headers = {"Idempotency-Key": key, "X-Content-Type-Options": "nosniff"}
    if upgrade.outcome:
        headers["Onnxlab-Outcome"] = upgrade.outcome
        headers["Onnxlab-Exit-Status"] = str(upgrade.exit_status)
    report = await run_in_threadpool(render_upgrade, upgrade, form)
    return Response(report, 200 if upgrade.outcome else 202, headers, FORMATS[form])
