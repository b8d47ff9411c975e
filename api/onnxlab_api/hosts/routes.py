"""The lab's hosts, for people."""

from fastapi import APIRouter

from onnxlab.schema.hosts import HostInfo, HostList, NewPrice
from onnxlab_api.hosts import service
from onnxlab_api.web.dependencies import Admin, Cursor, Limit, TheLab, Viewer

router = APIRouter(tags=["hosts"])


@router.get("/hosts")
def list_hosts(lab: TheLab, caller: Viewer, limit: Limit = 25, after: Cursor = None) -> HostList:
    return service.list_hosts(lab, caller, limit, after)


@router.get("/hosts/{host}")
def get_host(lab: TheLab, caller: Viewer, host: str) -> HostInfo:
    return service.get_host(lab, caller, host)


@router.post("/hosts/{host}/calibrate", status_code=202)
def calibrate_host(lab: TheLab, caller: Admin, host: str) -> HostInfo:
    """When it is next idle, the host calibrates and runs the reference suite again."""
    return service.request_calibration(lab, caller, host)


@router.put("/hosts/{host}/price")
def set_price(lab: TheLab, caller: Admin, host: str, new: NewPrice) -> HostInfo:
    """What an hour on the host costs, from which the pages work out the cost of inferences."""
    return service.set_price(lab, caller, host, new.hourly_price)


@router.post("/hosts/{host}/drain")
def drain_host(lab: TheLab, caller: Admin, host: str) -> HostInfo:
    """The host, given by name or id, finishes its job and takes no other."""
    return service.set_drained(lab, caller, host, drained=True)


@router.post("/hosts/{host}/resume")
def resume_host(lab: TheLab, caller: Admin, host: str) -> HostInfo:
    return service.set_drained(lab, caller, host, drained=False)


@router.delete("/hosts/{host}", status_code=204)
def remove_host(lab: TheLab, caller: Admin, host: str) -> None:
    """Forget an offline host, so that targets no longer wait for it. Its results stay."""
    service.remove_host(lab, caller, host)
