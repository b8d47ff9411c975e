"""The routes for alerts, and for the channels through which they are sent."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from onnxlab.schema.alerts import (
    Alert,
    AlertPage,
    AlertState,
    ChannelCheck,
    ChannelList,
    IssuedChannel,
    NewChannel,
)
from onnxlab.schema.gate import NewAcceptance
from onnxlab_api.alerts import channels, service
from onnxlab_api.web.dependencies import Admin, Cursor, Limit, Submitter, TheLab, Viewer

router = APIRouter(tags=["alerts"])


@router.get("/alerts")
def list_alerts(
    lab: TheLab,
    caller: Viewer,
    state: Annotated[list[AlertState] | None, Query(description="Repeat it for several.")] = None,
    name: str | None = None,
    limit: Limit = 50,
    before: Cursor = None,
) -> AlertPage:
    """List the project's alerts, the newest first."""
    return service.list_alerts(lab, caller.project_id, limit, before, state or (), name)


@router.get("/alerts/{alert_id}")
def get_alert(lab: TheLab, caller: Viewer, alert_id: str) -> Alert:
    """Get an alert, with the state of its deliveries."""
    return service.get_alert(lab, caller.project_id, alert_id)


@router.post("/alerts/{alert_id}/acknowledge")
def acknowledge_alert(lab: TheLab, caller: Submitter, alert_id: str) -> Alert:
    """Say that somebody is looking into the alert. The lab can still resolve it."""
    return service.acknowledge(lab, caller, alert_id)


@router.post("/alerts/{alert_id}/accept")
def accept_alert(lab: TheLab, caller: Submitter, alert_id: str, new: NewAcceptance) -> Alert:
    """Accept the change as normal. If a check opened the alert, that check is accepted too."""
    return service.accept(lab, caller, alert_id, new.reason)


@router.post("/channels", status_code=201)
def add_channel(lab: TheLab, caller: Admin, new: NewChannel, reply: Response) -> IssuedChannel:
    """Add a channel. A webhook's secret is in this reply and in no other."""
    reply.headers["Cache-Control"] = "no-store"
    return channels.add(lab, caller.project_id, new, caller)


@router.get("/channels")
def list_channels(lab: TheLab, caller: Admin) -> ChannelList:
    """List the project's channels, without their URLs."""
    return channels.list_channels(lab, caller.project_id)


@router.delete("/channels/{name}", status_code=204)
def remove_channel(lab: TheLab, caller: Admin, name: str) -> None:
    """Remove a channel. Messages that still wait for it are not sent."""
    channels.remove(lab, caller.project_id, name, caller)


@router.post("/channels/{name}/test")
def send_test(lab: TheLab, caller: Admin, name: str) -> ChannelCheck:
    """Send a test message now, and say what came of it."""
    return channels.send_test(lab, caller.project_id, name)
