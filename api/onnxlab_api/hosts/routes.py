"""The routes with which people list and manage hosts."""

from fastapi import APIRouter

from onnxlab.schema.hosts import HostInfo, HostList, NewPrice
from onnxlab_api.hosts import service
from onnxlab_api.web.dependencies import Admin, Cursor, Limit, TheLab, Viewer

router = APIRouter(tags=["hosts"])


@router.get("/hosts")
def list_hosts(lab: TheLab, caller: Viewer, limit: Limit = 25, after: Cursor = None) -> HostList:
    """List the hosts that serve the token's project, by name. A lab admin sees all."""
    return service.list_hosts(lab, caller, limit, after)


@router.get("/hosts/{host}")
def get_host(lab: TheLab, caller: Viewer, host: str) -> HostInfo:
    """Get a host by its name or its id."""
    return service.get_host(lab, caller, host)


@router.post("/hosts/{host}/calibrate", status_code=202)
def calibrate_host(lab: TheLab, caller: Admin, host: str) -> HostInfo:
    """Have the host calibrate and run the reference suite again when it is next idle."""
    return service.request_calibration(lab, caller, host)


@router.put("/hosts/{host}/price")
def set_price(lab: TheLab, caller: Admin, host: str, new: NewPrice) -> HostInfo:
    """Set what an hour on the host costs, from which the cost of inferences is worked out."""
    return service.set_price(lab, caller, host, new.hourly_price)


@router.post("/hosts/{host}/drain")
def drain_host(lab: TheLab, caller: Admin, host: str) -> HostInfo:
    """Let the host finish its job and take no other."""
    return service.set_drained(lab, caller, host, drained=True)


@router.post("/hosts/{host}/resume")
def resume_host(lab: TheLab, caller: Admin, host: str) -> HostInfo:
    """Let a drained host take jobs again."""
    return service.set_drained(lab, caller, host, drained=False)


@router.delete("/hosts/{host}", status_code=204)
def remove_host(lab: TheLab, caller: Admin, host: str) -> None:
    """Forget an offline host, so that targets no longer wait for it. Its results stay."""
    service.remove_host(lab, caller, host)
