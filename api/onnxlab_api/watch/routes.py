"""The routes for series, and for the schedules that add to them."""

from typing import Annotated

from fastapi import APIRouter, Path, Query

from onnxlab.schema.series import (
    NewSchedule,
    Schedule,
    ScheduleList,
    SeriesHistory,
    SeriesPage,
    WatchRuns,
)
from onnxlab_api.watch import remeasuring, schedules, service
from onnxlab_api.web.dependencies import Cursor, NameToFind, Submitter, TheLab, Viewer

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
