"""The ASGI application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline

import onnxlab
from onnxlab_api.access import audit_routes, project_routes, session_routes
from onnxlab_api.access import routes as tokens
from onnxlab_api.alerts import channel_routes
from onnxlab_api.alerts import routes as alerts
from onnxlab_api.context import Lab
from onnxlab_api.gate import name_routes
from onnxlab_api.gate import routes as gates
from onnxlab_api.hosts import routes as hosts
from onnxlab_api.hosts import worker_routes
from onnxlab_api.models import download_routes, inspection_routes
from onnxlab_api.models import routes as models
from onnxlab_api.monitoring import routes as health
from onnxlab_api.monitoring.health import Monitor
from onnxlab_api.periodic_tasks import running_periodic_tasks
from onnxlab_api.runs import profile_routes, report_routes, tuning_routes
from onnxlab_api.runs import routes as runs
from onnxlab_api.runs.reaper import reaping
from onnxlab_api.watch import routes as watch
from onnxlab_api.web import problems
from onnxlab_api.web.guard import Guard


def create_app(lab: Lab, *, exposed: bool) -> FastAPI:
    """`exposed`: it listens elsewhere than on loopback, so it is never open without a token."""

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with reaping(lab), running_periodic_tasks(lab):
            yield

    # ReDoc is left off because it loads a logo from the internet.
    app = FastAPIOffline(
        title="onnxlab", version=onnxlab.__version__, lifespan=lifespan, redoc_url=None
    )
    app.state.lab, app.state.monitor = lab, Monitor(lab)
    problems.install(app)
    app.add_middleware(Guard, lab=lab, exposed=exposed)
    app.include_router(health.router)
    measuring = (runs, profile_routes, gates, tuning_routes, report_routes, name_routes, watch)
    keeping = (
        models,
        download_routes,
        inspection_routes,
        hosts,
        worker_routes,
        alerts,
        channel_routes,
    )
    for routes in (*measuring, *keeping, tokens, project_routes, session_routes, audit_routes):
        app.include_router(routes.router, prefix="/api/v1", responses=problems.RESPONSES)
    return app
