"""The ASGI application."""

import warnings
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline
from pydantic.warnings import UnsupportedFieldAttributeWarning

import onnxlab
from onnxlab_api.access.routes import router as access_router
from onnxlab_api.alerts.routes import router as alerts_router
from onnxlab_api.context import Lab
from onnxlab_api.gate.name_routes import public_router as badge_router
from onnxlab_api.gate.name_routes import router as name_router
from onnxlab_api.gate.routes import router as gate_router
from onnxlab_api.hosts.routes import router as hosts_router
from onnxlab_api.hosts.worker_routes import router as worker_router
from onnxlab_api.models.routes import inspection_router
from onnxlab_api.models.routes import router as models_router
from onnxlab_api.monitoring.health import Monitor
from onnxlab_api.monitoring.routes import router as monitoring_router
from onnxlab_api.periodic_tasks import running_periodic_tasks
from onnxlab_api.runs.routes import router as runs_router
from onnxlab_api.suites.routes import router as suites_router
from onnxlab_api.watch.routes import router as watch_router
from onnxlab_api.web import problems
from onnxlab_api.web.guard import RequestGuard
from onnxlab_api.web.name_paths import NamePaths

_API_ROUTERS = (
    runs_router,
    gate_router,
    name_router,
    suites_router,
    watch_router,
    models_router,
    inspection_router,
    hosts_router,
    worker_router,
    alerts_router,
    access_router,
)


def create_app(lab: Lab, *, exposed: bool) -> FastAPI:
    """Build the API of a lab, which also runs the lab's periodic tasks while it serves.

    `exposed` says that the server listens beyond loopback, so it always requires a token.
    """

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with running_periodic_tasks(lab):
            yield

    # FastAPI gives each body an alias, and hides pydantic's warning of that only while the route is
    # declared. Documents are built later, at their first use.
    warnings.filterwarnings("ignore", "The 'alias' attribute", UnsupportedFieldAttributeWarning)
    # ReDoc is left off because it loads a logo from the internet.
    app = FastAPIOffline(
        title="onnxlab", version=onnxlab.__version__, lifespan=lifespan, redoc_url=None
    )
    app.state.lab, app.state.monitor = lab, Monitor(lab)
    problems.install(app)
    app.add_middleware(RequestGuard, lab=lab, exposed=exposed)
    app.add_middleware(NamePaths, application=app)
    app.include_router(monitoring_router)
    app.include_router(badge_router)
    for router in _API_ROUTERS:
        app.include_router(router, prefix="/api/v1", responses=problems.RESPONSES)
    return app
