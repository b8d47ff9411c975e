"""The ASGI application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline

import onnxlab
from onnxlab_api.lab.context import Lab
from onnxlab_api.lab.reaper import reaping
from onnxlab_api.routes import health, hosts, inspections, models, problems, runs, workers


def create_app(lab: Lab) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with reaping(lab):
            yield

    # ReDoc is left off because it loads a logo from the internet.
    app = FastAPIOffline(
        title="onnxlab", version=onnxlab.__version__, lifespan=lifespan, redoc_url=None
    )
    app.state.lab = lab
    problems.install(app)
    app.include_router(health.router)
    for router in (runs.router, models.router, inspections.router, hosts.router, workers.router):
        app.include_router(router, prefix="/api/v1", responses=problems.RESPONSES)
    return app
