"""Accepts a run, within the lab's limits and only once for a key."""

import hashlib
import json
import time

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from onnxlab.errors import BusyError, InputError
from onnxlab.inputs.overrides import sweep
from onnxlab.inputs.size_limit import check_size
from onnxlab.model.signature import stored_signature
from onnxlab.runs import NewRun, Run
from onnxlab.spec import Spec
from onnxlab_api.lab import documents, events, files, samples
from onnxlab_api.lab.context import Lab
from onnxlab_api.lab.dispatch import dispatch
from onnxlab_api.lab.models import find_model
from onnxlab_api.lab.placement import candidates, fan_out
from onnxlab_db.database import now
from onnxlab_db.tables import JobRow, RunRow

_WORKER_START_S = 60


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


def _keyed(session: Session, project_id: int, key: str | None) -> RunRow | None:
    query = select(RunRow).filter_by(project_id=project_id, idempotency_key=key)
    return session.scalar(query) if key else None


def check_room(lab: Lab, project_id: int, key: str | None = None) -> None:
    """Spares an upload that would be refused. A repeated submission needs no room."""
    with lab.database.read() as session:
        if not _keyed(session, project_id, key):
            _require_room(lab, session, project_id, jobs=1)


def _repeated(session: Session, project_id: int, key: str | None, digest: str) -> Run | None:
    run = _keyed(session, project_id, key)
    if run and run.request_digest != digest:
        message = f"This Idempotency-Key was used for another request, the run {run.id}."
        raise InputError("idempotency_key_reused", message, "Give each new run a new key.")
    return documents.run(session, run) if run else None


def submit(lab: Lab, project_id: int, new: NewRun, key: str | None = None) -> Run:
    """The same `key` and request give the same run, as it now stands."""
    request = json.dumps(new.model_dump(exclude_defaults=True), sort_keys=True)
    digest = hashlib.sha256(request.encode()).hexdigest()
    with lab.database.read() as session:
        if earlier := _repeated(session, project_id, key, digest):
            return earlier
    real_samples = samples.validate(lab, project_id, new)
    if lab.transient and new.spec.on:
        _await_own_worker(lab)
    with lab.database.write() as session:
        if earlier := _repeated(session, project_id, key, digest):  # It was sent twice at once.
            return earlier
        model = find_model(session, project_id, new.model)
        # Refuses, before anything is queued, names and shapes that the model does not have.
        signature = stored_signature(model.signature)
        for given in sweep(signature, new.spec.dims, new.spec.shapes, new.spec.values):
            check_size(signature, given)
        jobs = _jobs(session, project_id, new.spec)
        _require_room(lab, session, project_id, len(jobs))
        run = RunRow(
            project_id=project_id,
            kind="bench",
            model=model,
            file_name=new.file_name or model.manifest["graph"],
            spec=new.spec.model_dump(),
            real_samples=real_samples and real_samples.model_dump(),
            state="queued",
            priority=new.spec.priority,
            idempotency_key=key,
            request_digest=digest,
            transient=lab.transient,
            created_at=now(session),
            jobs=jobs,
        )
        files.use_model(lab, session, model, run.real_samples)
        session.add(run)
        session.flush()
        events.record(run, "submitted", model=run.file_name, jobs=len(jobs))
        document = documents.run(session, run)
    dispatch(lab)
    return document
