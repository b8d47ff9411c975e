"""The channels through which a project's alerts go out."""

from fastapi import APIRouter, Response

from onnxlab.schema.alerts import ChannelCheck, ChannelList, IssuedChannel, NewChannel
from onnxlab_api.alerts import channels
from onnxlab_api.web.dependencies import Admin, TheLab

router = APIRouter(prefix="/channels", tags=["alerts"])


@router.post("", status_code=201)
def add_channel(lab: TheLab, caller: Admin, new: NewChannel, reply: Response) -> IssuedChannel:
    """A webhook's secret is in this reply and in no other."""
    reply.headers["Cache-Control"] = "no-store"
    return channels.add(lab, caller.project_id, new, caller)


@router.get("")
def list_channels(lab: TheLab, caller: Admin) -> ChannelList:
    return channels.list_channels(lab, caller.project_id)


@router.delete("/{name}", status_code=204)
def remove_channel(lab: TheLab, caller: Admin, name: str) -> None:
    """What was still waiting for it is not sent."""
    channels.remove(lab, caller.project_id, name, caller)


@router.post("/{name}/test")
def send_test(lab: TheLab, caller: Admin, name: str) -> ChannelCheck:
    """Send a test message now, and say what came of it."""
    return channels.send_test(lab, caller.project_id, name)
