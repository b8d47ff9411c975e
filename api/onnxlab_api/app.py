"""The ASGI application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline

import onnxlab
from onnxlab_api.lab.chores import doing_chores
from onnxlab_api.lab.context import Lab
from onnxlab_api.lab.health import Monitor
from onnxlab_api.lab.reaper import reaping
from onnxlab_api.routes import (
    alerts,
    audit,
    channels,
    downloads,
    gates,
    health,
    hosts,
    inspections,
    models,
    names,
    problems,
    profiles,
    projects,
    reports,
    runs,
    sessions,
    tokens,
    tunings,
    watch,
    workers,
)
from onnxlab_api.routes.guard import Guard


def create_app(lab: Lab, *, exposed: bool) -> FastAPI:
    """`exposed`: it listens elsewhere than on loopback, so it is never open without a token."""

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with reaping(lab), doing_chores(lab):
            yield

    # ReDoc is left off because it loads a logo from the internet.
    app = FastAPIOffline(
        title="onnxlab", version=onnxlab.__version__, lifespan=lifespan, redoc_url=None
    )
    app.state.lab, app.state.monitor = lab, Monitor(lab)
    problems.install(app)
    app.add_middleware(Guard, lab=lab, exposed=exposed)
    app.include_router(health.router)
    measuring = (runs, profiles, gates, tunings, reports, names, watch)
    keeping = (models, downloads, inspections, hosts, workers, alerts, channels)
    for routes in (*measuring, *keeping, tokens, projects, sessions, audit):
        app.include_router(routes.router, prefix="/api/v1", responses=problems.RESPONSES)
    return app
