"""Alerts about a project's names."""

from typing import Annotated

from fastapi import APIRouter, Query

from onnxlab.schema.alerts import Alert, AlertPage, AlertState
from onnxlab.schema.gate import NewAcceptance
from onnxlab_api.alerts import triage
from onnxlab_api.web.dependencies import Submitter, TheLab, Viewer
from onnxlab_api.web.paging import Cursor, Limit

router = APIRouter(prefix="/alerts", tags=["alerts"])


@router.get("")
def list_alerts(
    lab: TheLab,
    caller: Viewer,
    state: Annotated[list[AlertState] | None, Query(description="Repeat it for several.")] = None,
    name: str | None = None,
    limit: Limit = 50,
    before: Cursor = None,
) -> AlertPage:
    return triage.list_alerts(lab, caller.project_id, limit, before, state or (), name)


@router.get("/{alert_id}")
def get_alert(lab: TheLab, caller: Viewer, alert_id: str) -> Alert:
    return triage.get_alert(lab, caller.project_id, alert_id)


@router.post("/{alert_id}/acknowledge")
def acknowledge_alert(lab: TheLab, caller: Submitter, alert_id: str) -> Alert:
    """Say that somebody is looking into it. It still resolves by itself."""
    return triage.acknowledge(lab, caller, alert_id)


@router.post("/{alert_id}/accept")
def accept_alert(lab: TheLab, caller: Submitter, alert_id: str, new: NewAcceptance) -> Alert:
    """Take it as the new normal. If a check opened it, that version becomes the baseline."""
    return triage.accept(lab, caller, alert_id, new.reason)
