"""The routes outside /api/v1: health, Prometheus metrics and the lab's CA."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse

from onnxlab_api.access import authority
from onnxlab_api.monitoring.health import Health, Monitor
from onnxlab_api.web import problems
from onnxlab_api.web.dependencies import TheLab, Viewer

router = APIRouter(tags=["health"])

_DOWN = {"model": Health, "description": "The database does not answer."}


@router.get("/healthz", responses={503: _DOWN})
async def health(request: Request, reply: Response) -> Health:
    """Say whether the database, the broker and the store answer. No token is needed."""
    monitor: Monitor = request.app.state.monitor
    found = await monitor.health()
    reply.status_code = 503 if found.status == "down" else 200
    return found


class _PemResponse(Response):
    media_type = "application/x-pem-file"


@router.get("/ca.pem", response_class=_PemResponse)
def certificate_authority(lab: TheLab) -> Response:
    """Get the lab's own CA. Trust it only if its SHA-256 is the one with which a token ends."""
    return _PemResponse(authority.certificate(lab.keys))


@router.get("/metrics", response_class=PlainTextResponse, responses=problems.RESPONSES)
def metrics(lab: TheLab, caller: Viewer) -> Response:
    """Get Prometheus metrics of the token's project. A lab admin gets every project's."""
    from onnxlab_api.monitoring.metrics import exposition

    return Response(exposition(lab, caller), media_type="text/plain; version=0.0.4")
