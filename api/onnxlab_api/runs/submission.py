"""Accepts a run, within the lab's limits and only once for each idempotency key."""

import hashlib
import json
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from onnxlab.errors import BusyError
from onnxlab.jobs.kinds import KINDS, admit, require_price
from onnxlab.schema.runs import Kind, NewRun, Run
from onnxlab.schema.samples import SampleSet
from onnxlab.schema.signature import stored_signature
from onnxlab.schema.spec import Spec
from onnxlab_api.context import Lab
from onnxlab_api.models import files, quotas, samples
from onnxlab_api.models.service import find_model
from onnxlab_api.runs import documents, events, idempotency, locks
from onnxlab_api.runs.dispatch import dispatching
from onnxlab_api.runs.placement import PlannedJob, fan_out, fan_out_gate, known_hosts, pool_price
from onnxlab_db.database import now
from onnxlab_db.tables import JobRow, ModelRow, ReferenceRow, RunRow

_WORKER_START_S = 60


def await_own_worker(lab: Lab) -> None:
    """Wait for the worker that starts together with a command's own lab.

    Targets are matched against that worker's traits, and its price is looked up.
    """
    deadline = time.monotonic() + _WORKER_START_S
    while time.monotonic() < deadline:
        with lab.database.read() as session:
            if any(host.row.online_until > host.at for host in known_hosts(session)):
                return
        time.sleep(0.1)


@dataclass
class Request:
    """A run that is about to be queued."""

    project_id: int
    kind: Kind
    model: ModelRow
    file_name: str
    spec: Spec
    real_samples: SampleSet | None = None
    rivals: list[ReferenceRow] = field(default_factory=list)
    awaits_unknown_hosts: bool = False
    """Whether a target that no host matches is waited for, and not refused as a typing error."""


def _jobs(session: Session, request: Request) -> list[JobRow]:
    """Return a job for each pool that the run is to be measured on."""
    hosts, project_id, spec, jobs = known_hosts(session), request.project_id, request.spec, []
    if (kind := KINDS[request.kind]).gated:
        gate = {
            "offline_too": kind.awaits_offline_pools,
            "awaits_unknown_hosts": request.awaits_unknown_hosts,
        }
        planned_jobs = fan_out_gate(hosts, project_id, spec, **gate)
    else:
        planned_jobs = [PlannedJob(*each) for each in fan_out(hosts, project_id, spec).items()]
    for pool, wants, advisory in planned_jobs:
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


def check_room(lab: Lab, project_id: int, key: str | None = None) -> quotas.Share:
    """Refuse a submission before its upload if the queue is full. Return the quota for its files.

    A submission that repeats an earlier one needs no room.
    """
    with lab.database.read() as session:
        if idempotency.with_key(session, RunRow, project_id, key):
            return quotas.UNLIMITED
        _require_room(lab, session, project_id, jobs=1)
        return quotas.share_of(lab, session, project_id)


def request_for(
    session: Session, project_id: int, kind: Kind, new: NewRun, real_samples: SampleSet | None
) -> Request:
    """Return the request for a model that the project has uploaded."""
    model = find_model(session, project_id, new.model)
    file_name = new.file_name or model.file_name
    return Request(project_id, kind, model, file_name, new.spec, real_samples)


def request_again(run: RunRow, kind: Kind, spec: Spec) -> Request:
    """Return a request for the model and the real samples of an earlier run."""
    real_samples = SampleSet(**run.real_samples) if run.real_samples else None
    return Request(run.project_id, kind, run.model, run.file_name, spec, real_samples)


def enqueue(lab: Lab, session: Session, request: Request) -> RunRow:
    """Admit a request, and add its run and its jobs. The caller commits, and then dispatches."""
    spec, real_samples = request.spec, request.real_samples
    admit(request.kind, spec, stored_signature(request.model.signature))
    jobs = _jobs(session, request)
    prices = (pool_price(session, request.project_id, job.pool) for job in jobs)
    require_price(request.kind, spec, prices)
    _require_room(lab, session, request.project_id, len(jobs))
    stored_samples = real_samples.model_dump() if real_samples else None
    files.use_model(lab, session, request.model, stored_samples)
    for reference in request.rivals:
        files.use_reference(lab, session, reference)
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
    with_policy: NewRun | None = None,
    kind: Kind = "bench",
    name: str | None = None,
) -> Run:
    """Have `queue` add a run, unless the same `key` and request have already made one.

    `with_policy` is the request with what a name's policy adds to it. `kind` tells apart, for the
    idempotency key, the kinds of run whose requests have the same type as a benchmark's. `name`
    is the one name, if any, whose versions `queue` reads or changes.
    """
    asked = type(new).__name__ if kind == "bench" else kind
    given = new.model_dump(mode="json", exclude_defaults=True)
    request = json.dumps([asked, given], sort_keys=True)
    digest = hashlib.sha256(request.encode()).hexdigest()
    with lab.database.read() as session:
        if earlier := idempotency.repeated(session, RunRow, project_id, key, digest):
            return documents.run(session, earlier)
    real_samples = samples.validate(lab, project_id, with_policy or new)
    if lab.transient and (
        with_policy or new.spec.on or new.spec.advisory or KINDS[kind].uses_price
    ):
        await_own_worker(lab)
    with dispatching(lab, locks.of_submission(project_id, *filter(None, [name]))) as session:
        # It may have been sent twice at once.
        if earlier := idempotency.repeated(session, RunRow, project_id, key, digest):
            return documents.run(session, earlier)
        run = queue(session, real_samples)
        run.idempotency_key, run.request_digest = key, digest
        return documents.run(session, run)


def submit(
    lab: Lab, project_id: int, new: NewRun, key: str | None = None, kind: Kind = "bench"
) -> Run:
    """Submit a run of one model that has no reference version."""

    def queue(session: Session, real_samples: SampleSet | None) -> RunRow:
        return enqueue(lab, session, request_for(session, project_id, kind, new, real_samples))

    return submit_once(lab, project_id, new, key, queue, kind=kind)
