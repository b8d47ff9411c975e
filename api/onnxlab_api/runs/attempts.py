"""A worker's side of a job: claim it, renew the lease, fetch its files, hand in the results."""

import secrets
import zlib
from collections.abc import Iterator
from pathlib import Path

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from onnxlab.errors import ConflictError, NotFoundError
from onnxlab.schema.document import Document, Notice
from onnxlab.schema.manifest import Manifest
from onnxlab.schema.protocol import Assignment, Heartbeat, UrgentJob
from onnxlab.schema.results import Measurement
from onnxlab.schema.samples import SampleFiles, SampleSet
from onnxlab_api.access.permissions import Caller
from onnxlab_api.context import Lab
from onnxlab_api.hosts.enrolment import find_host, require_own_attempt
from onnxlab_api.models import files, variants
from onnxlab_api.monitoring import latencies
from onnxlab_api.results import latest_results
from onnxlab_api.runs import events, locks, queue, states
from onnxlab_api.runs.conclusion import is_inconclusive
from onnxlab_api.runs.dispatch import dispatch
from onnxlab_api.runs.job_requests import job_request_for
from onnxlab_api.runs.placement import HostSnapshot
from onnxlab_db.database import clock, now
from onnxlab_db.tables import (
    AttemptRow,
    ComparisonRow,
    HostRow,
    JobRow,
    ProjectRow,
    ResultRow,
    RunRow,
)

_REFUSALS = {"disk_full", "host_too_small", "host_locked", "worker_outdated", "release_missing"}
"""The codes with which a host turns a job down. It is then offered to the others that fit."""
_HOST_FAULTS = {
    "disk_full",
    "out_of_memory",
    "runtime_broken",
    "worker_failed",
    "lab_unreachable",
    "damaged_download",
}
"""The codes of failures that need not recur on another host of the pool."""
_MAX_HOSTS = 3
"""How many hosts try a job with such a failure. Each try may cost a whole measurement."""


def _sample_files(run: RunRow) -> SampleFiles | None:
    return SampleSet.model_validate(run.real_samples).files if run.real_samples else None


def _admits(session: Session, job: JobRow, host: HostRow) -> bool:
    return queue.of_job(session, job).admits(HostSnapshot(host, now(session)))


def _note_served(session: Session, project_id: int) -> None:
    """Record that a project has had its turn, unless another claim is doing so right now."""
    free = select(ProjectRow.id).filter_by(id=project_id)
    free = free.with_for_update(key_share=True, skip_locked=True)
    served = update(ProjectRow).where(ProjectRow.id.in_(free)).values(served_at=now(session))
    session.connection().execute(served)


def claim(lab: Lab, job_id: str, host_id: str) -> Assignment:
    """Start an attempt at a queued job, and return what the worker needs to measure it."""
    with locks.writing(lab, locks.of_job(job_id)) as session:
        host, job = find_host(session, host_id), session.get(JobRow, job_id)
        if job is None or job.state != "queued" or not _admits(session, job, host):
            raise ConflictError("job_taken", "The job is not waiting for this host.")
        job.state = job.run.state = "running"
        job.pool, job.stranded_since, job.error = host.pool, None, None
        job.withdraw_offer()
        _note_served(session, job.run.project_id)
        attempt = AttemptRow(
            number=len(job.attempts) + 1,
            host_id=host.id,
            host_name=host.name,
            host_labels=host.labels,
            state="running",
            lease=secrets.token_urlsafe(24),
            lease_expires_at=now(session) + lab.periods.lease,
            started_at=now(session),
        )
        job.attempts.append(attempt)
        session.flush()
        events.record(job.run, "claimed", job_id=job.id, host=host.name, attempt=attempt.number)
        return Assignment(
            run_id=job.run_id,
            attempt_id=attempt.id,
            lease=attempt.lease,
            renew_every_s=lab.periods.tick_s,
            project=job.run.project.name,
            manifest=Manifest.model_validate(job.run.model.manifest),
            rivals={r.side: Manifest.model_validate(r.model.manifest) for r in job.run.rivals},
            order=job_request_for(session, job, host),
            real_samples=_sample_files(job.run),
            yields=job.run.priority != "gate",
        )


def _leased(session: Session, attempt_id: str, lease: str, *also: str) -> AttemptRow:
    """Return an attempt if this is its lease, and it is running or in one of the states `also`."""
    attempt = session.get(AttemptRow, attempt_id)
    if attempt is None or not secrets.compare_digest(attempt.lease.encode(), lease.encode()):
        raise ConflictError("lease_lost", "No attempt has this lease.")
    if attempt.state not in ("running", *also):
        raise ConflictError("lease_lost", f"The attempt is over: it was {attempt.state}.")
    return attempt


def renew(lab: Lab, caller: Caller, attempt_id: str, lease: str, beat: Heartbeat) -> None:
    """Extend a lease and store the worker's progress.

    This is the commonest request, so it is one statement that does not wait for other writers.
    """
    news = {key: value for key, value in beat.model_dump().items() if value is not None}
    query = update(AttemptRow).filter_by(id=attempt_id, lease=lease, state="running")
    query = query.where(AttemptRow.host_id.in_(select(HostRow.id).filter_by(enrolled_by=caller.id)))
    with lab.database.update_one_row() as session:
        query = query.values(lease_expires_at=clock(session) + lab.periods.lease, **news)
        if session.connection().execute(query).rowcount:
            return
    require_own_attempt(lab, caller, attempt_id)
    with lab.database.read() as session:
        _leased(session, attempt_id, lease)


def urgent_job(lab: Lab, attempt_id: str, lease: str) -> UrgentJob:
    """Return a job of the priority `gate` that no idle host was offered, for which to pause."""
    with lab.database.read() as session:
        attempt = _leased(session, attempt_id, lease)
        if attempt.job.run.priority == "gate":
            return UrgentJob(job_id=None)
        host = HostSnapshot(find_host(session, attempt.host_id), now(session))
        gates = (q for q in queue.in_order(session) if q.priority == "gate" and q.suits(host))
        return UrgentJob(job_id=next((g.job.id for g in gates if not g.job.offered_to), None))


def job_file(lab: Lab, attempt_id: str, lease: str, sha256: str) -> Path:
    """Verify one of the files that a job needs, and return its path in the store."""
    with lab.database.read() as session:
        run = _leased(session, attempt_id, lease).job.run
        names = files.run_names(run)
    if sha256 not in names:
        message = f"The lab has no file {sha256} for this job."
        raise NotFoundError("unknown_file", message, "Submit the model again.")
    files.verify(lab, {sha256: names[sha256]})
    return lab.store.path(sha256)


def project_of(lab: Lab, attempt_id: str, lease: str) -> int:
    """Return the id of the project that a running attempt works for."""
    with lab.database.read() as session:
        return _leased(session, attempt_id, lease).job.run.project_id


def _pass_to_another_host(
    session: Session, attempt: AttemptRow, outcome: Measurement | Notice
) -> bool:
    """Queue the job for another host if the outcome may be this one's fault. Return whether so."""
    if isinstance(outcome, Notice):
        if outcome.code in _REFUSALS:
            return states.try_another_host(session, attempt, outcome.code)
        codes = {outcome.code}
    else:
        codes = {result.error.code for result in outcome.results if result.error}
    if attempt.job.run.spec["limits"]["memory_mb"]:  # That limit is the same on every host.
        codes.discard("out_of_memory")
    fault = min(codes & _HOST_FAULTS, default=None)
    if fault:
        return states.try_another_host(session, attempt, fault, _MAX_HOSTS)
    noisy = isinstance(outcome, Measurement) and is_inconclusive(session, attempt.job, outcome)
    return noisy and states.try_another_host(session, attempt, "inconclusive", most_hosts=2)


def complete(lab: Lab, attempt_id: str, lease: str, outcome: Measurement | Notice) -> None:
    """Store an attempt's results or its error, all or nothing.

    A worker that missed the reply may safely call this again.
    """
    if isinstance(outcome, Measurement) and outcome.variants:
        with lab.database.read() as session:
            _leased(session, attempt_id, lease, "done", "failed")
        variants.register(lab, attempt_id, outcome)
    rows = [*_result_rows(outcome)] if isinstance(outcome, Measurement) else []  # Slow, so first.
    with locks.writing(lab, locks.of_attempt(attempt_id)) as session:
        attempt = _leased(session, attempt_id, lease, "done", "failed")
        if attempt.state != "running":
            return
        if not _pass_to_another_host(session, attempt, outcome):
            _end(session, attempt, outcome, rows)
    lab.run_waiters.announce(attempt.job.run_id)
    dispatch(lab)


def _end(
    session: Session, attempt: AttemptRow, outcome: Measurement | Notice, rows: list[ResultRow]
) -> None:
    if isinstance(outcome, Measurement):
        attempt.results = rows
        _publish(attempt, outcome)
        latest_results.record(session, attempt.job.run, outcome)
        latencies.record(session, attempt.job, outcome)
        states.end_attempt(attempt, "done", now(session))
        states.end_job(attempt.job, "done", now(session))
    else:
        states.end_attempt(attempt, "failed", now(session))
        states.end_job(attempt.job, "failed", now(session), outcome)


def _compressed(document: Document | None) -> bytes | None:
    return zlib.compress(document.model_dump_json().encode()) if document else None


def _result_rows(measurement: Measurement) -> Iterator[ResultRow]:
    for position, result in enumerate(measurement.results):
        yield ResultRow(
            id=result.id,
            position=position,
            state=result.state,
            runtime=result.runtime.name,
            provider=result.provider,
            level=result.level,
            threads=result.threads,
            p50_ms=result.latency_ms and result.latency_ms.p50,
            document=result.model_dump(),
            samples=_compressed(measurement.samples.get(result.id)),
            profile=_compressed(measurement.profiles.get(result.id)),
        )


def _publish(attempt: AttemptRow, measurement: Measurement) -> None:
    attempt.environment = measurement.environment.model_dump()
    attempt.inputs = measurement.inputs.model_dump()
    attempt.differences = measurement.model_dump(include={"differences"})["differences"]
    attempt.variants = [each.model_dump() for each in measurement.variants] or None
    attempt.tuning = measurement.tuning.model_dump() if measurement.tuning else None
    attempt.bisection = measurement.bisection.model_dump() if measurement.bisection else None
    attempt.provisional_trials = None
    attempt.comparisons = [
        ComparisonRow(position=position, verdict=each.verdict, document=each.model_dump())
        for position, each in enumerate(measurement.comparisons)
    ]
