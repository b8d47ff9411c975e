"""Ends attempts, jobs and runs, and queues a job again after a failed attempt."""

import logging
from datetime import datetime
from typing import Literal

from sqlalchemy.orm import Session, object_session

from onnxlab.schema.document import Notice
from onnxlab.schema.runs import OPEN_STATES, State
from onnxlab_api.runs import conclusion, events, queue
from onnxlab_api.runs.placement import known_hosts
from onnxlab_db.database import now
from onnxlab_db.tables import AttemptRow, AttemptState, JobRow, RunRow

MAX_LOST_ATTEMPTS = 3


def end_attempt(attempt: AttemptRow, state: AttemptState, at: datetime) -> None:
    attempt.state, attempt.ended_at = state, at
    attempt.progress = attempt.provisional_results = None


def end_job(job: JobRow, state: State, at: datetime, error: Notice | None = None) -> None:
    """End a job, and its run if this was the last.

    A run is done if any of its jobs is. The other jobs keep their errors.
    """
    job.state, job.error = state, error.model_dump() if error else None
    job.withdraw_offer()
    if error and state == "failed":
        events.record(job.run, "job_failed", logging.WARNING, job_id=job.id, code=error.code)
    states = {sibling.state for sibling in job.run.jobs}
    if not states.intersection(OPEN_STATES):
        precedence: list[State] = ["cancelled", "done", "failed"]
        job.run.state, job.run.ended_at = min(states, key=precedence.index), at
        events.record(job.run, "ended", state=job.run.state)
        session = object_session(job)
        assert session
        conclusion.conclude(session, job.run)


def _queue_again(job: JobRow) -> None:
    job.state = "queued"
    if all(sibling.state == "queued" for sibling in job.run.jobs):
        job.run.state = "queued"


def try_another_host(
    session: Session, attempt: AttemptRow, why: str, most_hosts: int | None = None
) -> bool:
    """End an attempt with nothing stored, and queue its job for a host that has not tried it.

    Return False, and change nothing, if no such host is available, if `most_hosts` have tried, or
    if the job has already come back to this host. `why` is a code for the log.
    """
    job = attempt.job
    tried = {each.host_id for each in job.attempts if each.state == "failed"}
    if attempt.host_id in tried or (most_hosts and len(tried) + 1 >= most_hosts):
        return False
    tried.add(attempt.host_id)
    others = (host for host in known_hosts(session) if host.available and host.row.id not in tried)
    if not any(map(queue.of_job(session, job).fits, others)):
        return False
    end_attempt(attempt, "failed", now(session))
    job.wants = job.wants | {"avoid": sorted(tried)}
    _queue_again(job)
    fields = {"job_id": job.id, "host": attempt.host_name, "code": why}
    events.record(job.run, "passed_on", logging.WARNING, **fields)
    return True


def take_back(attempt: AttemptRow, state: Literal["lost", "returned"], at: datetime) -> None:
    """Take a job from its worker and queue it again, unless it seems to kill its workers."""
    end_attempt(attempt, state, at)
    job, level = attempt.job, logging.WARNING if state == "lost" else logging.INFO
    events.record(job.run, state, level, job_id=job.id, host=attempt.host_name)
    if sum(each.state == "lost" for each in job.attempts) < MAX_LOST_ATTEMPTS:
        _queue_again(job)
        return
    message = f"The worker vanished in each of {MAX_LOST_ATTEMPTS} attempts at this job."
    hint = f"See the log on {attempt.host_name}. The model may be running the host out of memory."
    end_job(job, "failed", at, Notice(code="worker_lost", message=message, hint=hint))


def cancel(run: RunRow, at: datetime, why: Notice | None = None) -> None:
    """Cancel a run's open jobs. A worker hears of that when it next renews its lease."""
    for job in run.jobs:
        if job.state == "running":
            end_attempt(job.attempts[-1], "cancelled", at)
        if job.state in OPEN_STATES:
            end_job(job, "cancelled", at, why)
