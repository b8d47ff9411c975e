"""Submitting, finding and cancelling runs."""

import asyncio
import contextlib
import time
import zlib

from sqlalchemy import func, select, tuple_
from sqlalchemy.orm import Session

from onnxlab.errors import BusyError, NotFoundError
from onnxlab.inputs.overrides import sweep
from onnxlab.model.signature import stored_signature
from onnxlab.results import Samples
from onnxlab.runs import OPEN_STATES, NewRun, Run, RunPage
from onnxlab.spec import Spec
from onnxlab_api.lab import documents, samples, states
from onnxlab_api.lab.context import Lab
from onnxlab_api.lab.dispatch import dispatch
from onnxlab_api.lab.models import find_model
from onnxlab_api.lab.placement import candidates, fan_out
from onnxlab_db.database import now
from onnxlab_db.tables import JobRow, ResultRow, RunRow

_WORKER_START_S = 60
_RECHECK_S = 3
"""A waiting client looks for itself this often, since not every ending is announced to it."""


def _await_own_worker(lab: Lab) -> None:
    """A command's lab starts together with its worker, whose traits a target must be held to."""
    deadline = time.monotonic() + _WORKER_START_S
    while time.monotonic() < deadline:
        with lab.database.read() as session:
            if any(host.row.online_until > host.at for host in candidates(session)):
                return
        time.sleep(0.1)


def _jobs(session: Session, project_id: int, spec: Spec) -> list[JobRow]:
    hosts, jobs = candidates(session), []
    for pool, wants in fan_out(hosts, project_id, spec).items():
        served = any(host.available and host.fits(project_id, pool, wants) for host in hosts)
        since = None if served else now(session)
        jobs.append(
            JobRow(pool=pool, wants=wants.model_dump(), state="queued", stranded_since=since)
        )
    return jobs


def _require_room(lab: Lab, session: Session, project_id: int, jobs: int) -> None:
    queued = select(func.count()).select_from(JobRow).join(JobRow.run)
    queued = queued.where(JobRow.state == "queued", RunRow.project_id == project_id)
    if session.scalars(queued).one() + jobs > lab.max_queued_jobs:
        message = f"The project's queue is at this lab's limit of {lab.max_queued_jobs} jobs."
        hint = "Wait, cancel some runs, or have an admin raise ONNXLAB_MAX_QUEUED_JOBS."
        raise BusyError("queue_full", message, hint)


def submit(lab: Lab, project_id: int, new: NewRun) -> Run:
    real_samples = samples.validate(lab, project_id, new)
    if lab.transient and new.spec.on:
        _await_own_worker(lab)
    with lab.database.write() as session:
        model = find_model(session, project_id, new.model)
        # Refuses, before anything is queued, names and shapes that the model does not have.
        sweep(stored_signature(model.signature), new.spec.dims, new.spec.shapes, new.spec.values)
        jobs = _jobs(session, project_id, new.spec)
        _require_room(lab, session, project_id, len(jobs))
        run = RunRow(
            project_id=project_id,
            model=model,
            file_name=new.file_name or model.manifest["graph"],
            spec=new.spec.model_dump(),
            real_samples=real_samples and real_samples.model_dump(),
            state="queued",
            priority=new.spec.priority,
            transient=lab.transient,
            created_at=now(session),
            jobs=jobs,
        )
        session.add(run)
        session.flush()
        document = documents.run(session, run)
    dispatch(lab)
    return document


def _find_run(session: Session, project_id: int, run_id: str) -> RunRow:
    run = session.get(RunRow, run_id)
    if run is None or run.project_id != project_id:
        hint = "GET /api/v1/runs lists the runs."
        raise NotFoundError("unknown_run", f"There is no run {run_id!r}.", hint)
    return run


def get_run(lab: Lab, project_id: int, run_id: str) -> Run:
    with lab.database.read() as session:
        return documents.run(session, _find_run(session, project_id, run_id))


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
    query = select(RunRow).filter_by(project_id=project_id)
    query = query.order_by(RunRow.created_at.desc(), RunRow.id.desc()).limit(limit + 1)
    with lab.database.read() as session:
        if before:
            last = _find_run(session, project_id, before)
            query = query.where(tuple_(RunRow.created_at, RunRow.id) < (last.created_at, last.id))
        runs = [documents.run_summary(row) for row in session.scalars(query)]
    return RunPage(runs=runs[:limit], next=runs[limit - 1].id if len(runs) > limit else None)


def cancel_run(lab: Lab, project_id: int, run_id: str) -> Run:
    """A run that has ended stays as it is."""
    with lab.database.write() as session:
        run = _find_run(session, project_id, run_id)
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
