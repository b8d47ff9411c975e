"""Accepts a run, within the lab's limits and only once for a key."""

import hashlib
import json
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from onnxlab.errors import BusyError, InputError
from onnxlab.inputs.overrides import sweep
from onnxlab.inputs.size_limit import check_size
from onnxlab.schema.runs import Kind, NewRun, Run, refuse_unsuited
from onnxlab.schema.samples import SampleSet
from onnxlab.schema.signature import stored_signature
from onnxlab.schema.spec import Spec
from onnxlab.schema.tuning import several_shapes
from onnxlab_api.context import Lab
from onnxlab_api.models import files, samples
from onnxlab_api.models import quotas as shares
from onnxlab_api.models.registration import find_model
from onnxlab_api.runs import documents, events
from onnxlab_api.runs.dispatch import dispatching
from onnxlab_api.runs.placement import JobShare, candidates, fan_out, fan_out_gate, pool_price
from onnxlab_db.database import now
from onnxlab_db.tables import JobRow, ModelRow, RivalRow, RunRow

_WORKER_START_S = 60


def _await_own_worker(lab: Lab) -> None:
    """A command's lab starts together with its worker, whose traits a target must be held to."""
    deadline = time.monotonic() + _WORKER_START_S
    while time.monotonic() < deadline:
        with lab.database.read() as session:
            if any(host.row.online_until > host.at for host in candidates(session)):
                return
        time.sleep(0.1)


@dataclass
class Request:
    project_id: int
    kind: Kind
    model: ModelRow
    file_name: str
    spec: Spec
    real_samples: SampleSet | None = None
    rivals: list[RivalRow] = field(default_factory=list)
    awaits_unknown_hosts: bool = False
    """A target that no host matches is waited for, and not refused as a slip."""


def _jobs(session: Session, request: Request) -> list[JobRow]:
    hosts, project_id, spec, jobs = candidates(session), request.project_id, request.spec, []
    if request.kind in ("check", "compare"):
        gate = {"offline_too": request.kind == "check", "patient": request.awaits_unknown_hosts}
        shares = fan_out_gate(hosts, project_id, spec, **gate)
    else:
        shares = [JobShare(*each) for each in fan_out(hosts, project_id, spec).items()]
    for pool, wants, advisory in shares:
        served = any(host.available and host.fits(project_id, pool, wants) for host in hosts)
        job = JobRow(pool=pool, wants=wants.model_dump(), state="queued", advisory=advisory)
        job.stranded_since = None if served else now(session)
        jobs.append(job)
    return jobs


def _require_room(lab: Lab, session: Session, project_id: int, jobs: int) -> None:
    queued = select(func.count()).select_from(JobRow).join(JobRow.run)
    queued = queued.where(JobRow.state == "queued", RunRow.project_id == project_id)
    if session.scalars(queued).one() + jobs > lab.max_queued_jobs:
        message = f"The project's queue is at this lab's limit of {lab.max_queued_jobs} jobs."
        hint = "Wait, cancel some runs, or have an admin raise ONNXLAB_MAX_QUEUED_JOBS."
        raise BusyError("queue_full", message, hint)


def _require_tunable(session: Session, request: Request, jobs: list[JobRow], shapes: int) -> None:
    objective = request.spec.objective
    if shapes > 1 and objective in ("latency", "memory"):
        raise several_shapes()
    prices = (pool_price(session, request.project_id, job.pool) for job in jobs)
    if objective == "cost" and not any(prices):
        message = "None of the hosts has a price, so there is no cost to tune for."
        hint = "Set one with `onnxlab hosts price HOST PRICE`, or tune for throughput."
        raise InputError("no_price", message, hint)


def _keyed(session: Session, project_id: int, key: str | None) -> RunRow | None:
    query = select(RunRow).filter_by(project_id=project_id, idempotency_key=key)
    return session.scalar(query) if key else None


def check_room(lab: Lab, project_id: int, key: str | None = None) -> shares.Share:
    """Spares an upload that would be refused, and gives the share that it must fit in. A repeated
    submission needs no room."""
    with lab.database.read() as session:
        if _keyed(session, project_id, key):
            return shares.UNLIMITED
        _require_room(lab, session, project_id, jobs=1)
        return shares.share_of(lab, session, project_id)


def _repeated(session: Session, project_id: int, key: str | None, digest: str) -> Run | None:
    run = _keyed(session, project_id, key)
    if run and run.request_digest != digest:
        message = f"This Idempotency-Key was used for another request, the run {run.id}."
        raise InputError("idempotency_key_reused", message, "Give each new run a new key.")
    return documents.run(session, run) if run else None


def request_for(
    session: Session, project_id: int, kind: Kind, new: NewRun, real_samples: SampleSet | None
) -> Request:
    model = find_model(session, project_id, new.model)
    file_name = new.file_name or model.file_name
    return Request(project_id, kind, model, file_name, new.spec, real_samples)


def request_again(run: RunRow, kind: Kind, spec: Spec) -> Request:
    """For the model and the real samples of an earlier run."""
    real_samples = SampleSet(**run.real_samples) if run.real_samples else None
    return Request(run.project_id, kind, run.model, run.file_name, spec, real_samples)


def enqueue(lab: Lab, session: Session, request: Request) -> RunRow:
    """The caller commits, and then dispatches."""
    spec, real_samples = request.spec, request.real_samples
    refuse_unsuited(request.kind, spec)
    # Refuses, before anything is queued, names and shapes that the model does not have.
    signature = stored_signature(request.model.signature)
    for given in (points := sweep(signature, spec.dims, spec.shapes, spec.values)):
        check_size(signature, given)
    jobs = _jobs(session, request)
    if request.kind == "tune":
        _require_tunable(session, request, jobs, len(points))
    _require_room(lab, session, request.project_id, len(jobs))
    stored_samples = real_samples.model_dump() if real_samples else None
    files.use_model(lab, session, request.model, stored_samples)
    for rival in request.rivals:
        files.use_rival(lab, session, rival)
    run = RunRow(
        project_id=request.project_id,
        kind=request.kind,
        model=request.model,
        file_name=request.file_name,
        spec=spec.model_dump(),
        real_samples=stored_samples,
        state="queued",
        priority=spec.priority,
        request_digest="",
        transient=lab.transient,
        created_at=now(session),
        jobs=jobs,
        rivals=request.rivals,
    )
    session.add(run)
    session.flush()
    events.record(run, "submitted", model=run.file_name, jobs=len(jobs))
    return run


def submit_once(
    lab: Lab,
    project_id: int,
    new: NewRun,
    key: str | None,
    queue: Callable[[Session, SampleSet | None], RunRow],
    whole: NewRun | None = None,
    kind: Kind | None = None,
) -> Run:
    """The same `key` and request give the same run, as it now stands. `whole` is the request with
    what a policy adds to it. `kind` tells apart requests that look alike."""
    asked = "tune" if kind == "tune" else type(new).__name__
    given = new.model_dump(mode="json", exclude_defaults=True)
    request = json.dumps([asked, given], sort_keys=True)
    digest = hashlib.sha256(request.encode()).hexdigest()
    with lab.database.read() as session:
        if earlier := _repeated(session, project_id, key, digest):
            return earlier
    real_samples = samples.validate(lab, project_id, whole or new)
    if lab.transient and (whole or new.spec.on or new.spec.advisory or kind == "tune"):
        _await_own_worker(lab)
    with dispatching(lab) as session:
        if earlier := _repeated(session, project_id, key, digest):  # It was sent twice at once.
            return earlier
        run = queue(session, real_samples)
        run.idempotency_key, run.request_digest = key, digest
        return documents.run(session, run)


def submit(
    lab: Lab, project_id: int, new: NewRun, key: str | None = None, kind: Kind = "bench"
) -> Run:
    def queue(session: Session, real_samples: SampleSet | None) -> RunRow:
        return enqueue(lab, session, request_for(session, project_id, kind, new, real_samples))

    return submit_once(lab, project_id, new, key, queue, kind=kind)
