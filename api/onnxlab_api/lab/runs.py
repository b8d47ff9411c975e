"""Finding, awaiting and cancelling runs."""

import asyncio
import contextlib
import time
import zlib

from sqlalchemy import select, tuple_
from sqlalchemy.orm import Session, selectinload

from onnxlab.errors import NotFoundError
from onnxlab.results import Samples
from onnxlab.runs import OPEN_STATES, Run, RunPage
from onnxlab_api.lab import documents, states
from onnxlab_api.lab.context import Lab
from onnxlab_api.lab.dispatch import dispatch
from onnxlab_db.database import now
from onnxlab_db.tables import ResultRow, RunRow

_RECHECK_S = 3
"""A waiting client looks for itself this often, since not every ending is announced to it."""


def find_run(session: Session, project_id: int, run_id: str) -> RunRow:
    run = session.get(RunRow, run_id)
    if run is None or run.project_id != project_id:
        hint = "`onnxlab runs` or GET /api/v1/runs lists the runs of your token's project."
        raise NotFoundError("unknown_run", f"There is no run {run_id!r}.", hint)
    return run


def get_run(lab: Lab, project_id: int, run_id: str) -> Run:
    with lab.database.read() as session:
        return documents.run(session, find_run(session, project_id, run_id))


async def wait_for_run(lab: Lab, project_id: int, run_id: str, wait_s: float) -> Run:
    deadline = time.monotonic() + wait_s

    def is_open() -> bool:
        query = select(RunRow.state).filter_by(id=run_id, project_id=project_id)
        with lab.database.read() as session:
            return session.scalar(query) in OPEN_STATES

    with lab.endings.watch(run_id) as ended:
        while (left_s := deadline - time.monotonic()) > 0 and await asyncio.to_thread(is_open):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(ended.wait(), min(left_s, _RECHECK_S))
            ended.clear()
    return await asyncio.to_thread(get_run, lab, project_id, run_id)


def list_runs(lab: Lab, project_id: int, limit: int, before: str | None = None) -> RunPage:
    query = select(RunRow).filter_by(project_id=project_id).options(selectinload(RunRow.version))
    query = query.order_by(RunRow.created_at.desc(), RunRow.id.desc()).limit(limit + 1)
    with lab.database.read() as session:
        if before:
            last = find_run(session, project_id, before)
            query = query.where(tuple_(RunRow.created_at, RunRow.id) < (last.created_at, last.id))
        runs = [documents.run_summary(row) for row in session.scalars(query)]
    return RunPage(runs=runs[:limit], next=runs[limit - 1].id if len(runs) > limit else None)


def cancel_run(lab: Lab, project_id: int, run_id: str) -> Run:
    """A run that has ended stays as it is."""
    with lab.database.write() as session:
        run = find_run(session, project_id, run_id)
        states.cancel(run, now(session))
        document = documents.run(session, run)
    lab.endings.announce(run_id)
    dispatch(lab)
    return document


def get_samples(lab: Lab, project_id: int, result_id: str) -> Samples:
    with lab.database.read() as session:
        result = session.get(ResultRow, result_id)
        if result and result.attempt.job.run.project_id == project_id and result.samples:
            return Samples.model_validate_json(zlib.decompress(result.samples))
    message = f"There are no samples of a result {result_id!r}."
    raise NotFoundError("unknown_result", message, "Only results whose state is ok have samples.")
