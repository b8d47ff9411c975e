"""Finds out, in bounded time, whether the database, the broker and the store answer."""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Literal

from sqlalchemy import select

import onnxlab
from onnxlab.errors import UnreachableError
from onnxlab.schema.document import Document
from onnxlab_api.context import Lab
from onnxlab_api.models.files import check_store
from onnxlab_db.tables import ProjectRow

_PATIENCE_S = 2


class Health(Document):
    """The state of a server and of the services that it needs."""

    status: Literal["ok", "degraded", "down"]
    """`down` without the database. `degraded` without the broker, when runs are accepted and
    wait, or without the store, when uploads are refused."""
    database: Literal["ok", "down"]
    """Whether the database answers."""
    broker: Literal["ok", "down"]
    """Whether the broker answers."""
    store: Literal["ok", "down"]
    """Whether the bucket answers, and is the lab's. A folder is always `ok`."""
    version: str
    """The server's version of onnxlab."""


class _Check:
    """One service's check. Runs one at a time in its own thread, as the routes' may be stuck."""

    def __init__(self, call: Callable[[], object]) -> None:
        self._call = call
        self._latest: Future[bool] | None = None

    def _run(self, outcome: Future[bool]) -> None:
        answered = False
        try:
            with contextlib.suppress(UnreachableError):
                self._call()
                answered = True
        finally:
            outcome.set_result(answered)

    async def state(self) -> Literal["ok", "down"]:
        if self._latest is None or self._latest.done():
            self._latest = Future()
            threading.Thread(target=self._run, args=(self._latest,), daemon=True).start()
        done, _ = await asyncio.wait([asyncio.wrap_future(self._latest)], timeout=_PATIENCE_S)
        return "ok" if done and done.pop().result() else "down"


class Monitor:
    """Checks a lab's database, broker and store side by side."""

    def __init__(self, lab: Lab) -> None:
        def query() -> None:
            with lab.database.read_without_snapshot() as session:
                session.execute(select(ProjectRow.id).limit(1))

        self._database, self._broker = _Check(query), _Check(lab.broker.check)
        self._store = _Check(lambda: check_store(lab))

    async def health(self) -> Health:
        database, broker, store = await asyncio.gather(
            self._database.state(), self._broker.state(), self._store.state()
        )
        degraded = "down" in (broker, store)
        return Health(
            status="down" if database == "down" else "degraded" if degraded else "ok",
            database=database,
            broker=broker,
            store=store,
            version=onnxlab.__version__,
        )
