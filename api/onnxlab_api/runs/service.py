"""Finds, lists, waits for and cancels runs, and reads their results."""

import asyncio
import contextlib
import time
import zlib
from collections.abc import Collection

from sqlalchemy import select
from sqlalchemy.orm import Session, selectinload

from onnxlab.errors import NotFoundError
from onnxlab.schema.results import Result
from onnxlab.schema.run_filter import RunFilter
from onnxlab.schema.runs import OPEN_STATES, Run, RunPage
from onnxlab.schema.suites import SUITE_ID_PREFIX
from onnxlab.schema.timings import RawTimings
from onnxlab_api.context import Lab
from onnxlab_api.runs import documents, search, states
from onnxlab_api.runs.dispatch import dispatch
from onnxlab_db.database import now
from onnxlab_db.tables import AttemptRow, JobRow, ResultRow, RunRow

_RECHECK_S = 3
"""How often a waiting request reads the run itself, since not every ending is announced to it."""


def find_run(session: Session, project_id: int, run_id: str) -> RunRow:
    run = session.get(RunRow, run_id)
    if run is None or run.project_id != project_id:
        hint = "`onnxlab runs` or GET /api/v1/runs lists the runs of your token's project."
        if run_id.startswith(SUITE_ID_PREFIX):
            hint = f"That is a suite's id. `onnxlab show {run_id}` lists its models' runs."
        raise NotFoundError("unknown_run", f"There is no run {run_id!r}.", hint)
    return run


def get_run(lab: Lab, project_id: int, run_id: str) -> Run:
    with lab.database.read() as session:
        return documents.run(session, find_run(session, project_id, run_id))


async def wait_for_run(lab: Lab, project_id: int, run_id: str, wait_s: float) -> Run:
    """Return a run once it has ended, or as it stands after `wait_s` seconds."""
    deadline = time.monotonic() + wait_s

    def is_open() -> bool:
        query = select(RunRow.state).filter_by(id=run_id, project_id=project_id)
        with lab.database.read_without_snapshot() as session:
            return session.scalar(query) in OPEN_STATES

    with lab.run_waiters.watch(run_id) as ended:
        while (left_s := deadline - time.monotonic()) > 0 and await asyncio.to_thread(is_open):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(ended.wait(), min(left_s, _RECHECK_S))
            ended.clear()
    return await asyncio.to_thread(get_run, lab, project_id, run_id)


def _with_figures(session: Session, run_ids: Collection[str]) -> set[str]:
    results = select(ResultRow.id).join(ResultRow.attempt).join(AttemptRow.job)
    results = results.where(JobRow.run_id == RunRow.id, ResultRow.state == "ok")
    query = select(RunRow.id).where(RunRow.id.in_(run_ids), results.exists())
    return set(session.scalars(query)) if run_ids else set()


def list_runs(
    lab: Lab,
    project_id: int,
    limit: int,
    before: str | None = None,
    wanted: RunFilter | None = None,
) -> RunPage:
    newest_first = RunRow.created_at.desc(), RunRow.id.desc()
    with lab.database.read() as session:
        last = find_run(session, project_id, before) if before else None
        ways = search.alternatives(session, project_id, wanted or RunFilter())
        ids = search.newest(session, ways, limit + 1, last)
        query = select(RunRow).where(RunRow.id.in_(ids)).order_by(*newest_first)
        rows = session.scalars(query.options(selectinload(RunRow.version))).all()
        runs = [documents.run_summary(row) for row in rows]
        measured = _with_figures(session, [run.id for run in runs if run.state == "done"])
    for run in runs:
        run.nothing_measured = run.state == "done" and run.id not in measured
    return RunPage(runs=runs[:limit], next=runs[limit - 1].id if len(runs) > limit else None)


def cancel_run(lab: Lab, project_id: int, run_id: str) -> Run:
    """Cancel a run. One that has ended stays as it is."""
    with lab.database.write() as session:
        run = find_run(session, project_id, run_id)
        states.cancel(run, now(session))
        document = documents.run(session, run)
    lab.run_waiters.announce(run_id)
    dispatch(lab)
    return document


def find_result(session: Session, project_id: int, result_id: str) -> ResultRow:
    row = session.get(ResultRow, result_id)
    if row is None or row.attempt.job.run.project_id != project_id:
        hint = "A run's page lists its results."
        raise NotFoundError("unknown_result", f"There is no result {result_id!r}.", hint)
    return row


def get_result(lab: Lab, project_id: int, result_id: str) -> tuple[Run, Result]:
    with lab.database.read() as session:
        run = documents.run(session, find_result(session, project_id, result_id).attempt.job.run)
    return run, next(result for result in run.results if result.id == result_id)


def samples_of(lab: Lab, project_id: int, result_ids: Collection[str]) -> dict[str, RawTimings]:
    """Return the raw timings of those results that have any, by the result's id."""
    query = select(ResultRow.id, ResultRow.samples).where(ResultRow.id.in_(result_ids))
    query = query.join(ResultRow.attempt).join(AttemptRow.job).join(JobRow.run)
    with lab.database.read() as session:
        rows = session.execute(query.where(RunRow.project_id == project_id)).all()
    return {
        id_: RawTimings.model_validate_json(zlib.decompress(data)) for id_, data in rows if data
    }


def get_samples(lab: Lab, project_id: int, result_id: str) -> RawTimings:
    """Return a result's raw timings."""
    if samples := samples_of(lab, project_id, [result_id]).get(result_id):
        return samples
    message = f"There are no raw timings of a result {result_id!r}."
    raise NotFoundError("unknown_result", message, "Only results whose state is ok have timings.")
