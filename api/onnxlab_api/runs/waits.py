"""Why a queued job has not started, and when it gives up."""

from datetime import datetime, timedelta
from typing import NamedTuple

from sqlalchemy.orm import Session

from onnxlab.errors import listing
from onnxlab.schema.document import Notice
from onnxlab.schema.runs import Waiting
from onnxlab_api.runs.placement import HostSnapshot, known_hosts
from onnxlab_api.runs.queue import Queued, in_order
from onnxlab_db.database import now
from onnxlab_db.tables import JobRow, RunRow

BROKER_DOWN = Notice(
    code="broker_unavailable",
    message="waiting for the lab's broker, which does not answer",
    hint="Have an admin start Redis, or correct ONNXLAB_BROKER_URL on the server.",
)
_NO_HOST, _OFFERS_NOT_TAKEN, _TIMED_OUT = "no_host", "offers_not_taken", "queue_timeout"
GAVE_UP = (BROKER_DOWN.code, _NO_HOST, _OFFERS_NOT_TAKEN, _TIMED_OUT)
"""The error codes of jobs that failed at their deadline, which says nothing about their model."""
_LONGEST_TURN = timedelta(days=7)


class Wait(NamedTuple):
    """Why a job waits, and when it fails if it has not started."""

    obstacle: Notice | None
    """What keeps the job from its hosts. None if it only waits its turn."""
    deadline: datetime


def _names(hosts: list[HostSnapshot]) -> str:
    return listing((host.row.name for host in hosts), most=3)


def offers_not_taken(hosts: list[HostSnapshot]) -> Notice:
    """Return the obstacle of hosts that are online but do not answer offers."""
    message = f"waiting for {_names(hosts)}: online, but not taking the jobs offered by the broker"
    hint = "See the worker's log, check that it can reach the broker, and restart it."
    return Notice(code=_OFFERS_NOT_TAKEN, message=message, hint=hint)


def _no_host(queued: Queued, hosts: list[HostSnapshot]) -> Notice:
    if fitting := [*filter(queued.fits, hosts)]:
        message = f"waiting for {_names(fitting)} to be available"
        steps = (
            f"`onnxlab hosts resume {host.row.name}`, as it is drained"
            if host.row.drained
            else f"start the worker on {host.row.name}"
            for host in fitting
        )
        hint = f"Do one of these: {listing(steps)}."
        return Notice(code=_NO_HOST, message=message, hint=hint)
    wanted = f" that matches {listing(queued.wants.on)}" if queued.wants.on else ""
    message = f"waiting for a worker{wanted} to be available"
    return Notice(code=_NO_HOST, message=message, hint="Start one with `onnxlab worker`.")


def _patience(job: JobRow) -> timedelta:
    return timedelta(seconds=job.run.spec["wait_s"])


def _turn_limit(job: JobRow) -> timedelta:
    return max(_patience(job), _LONGEST_TURN)


def wait_of(queued: Queued, hosts: list[HostSnapshot], at: datetime) -> Wait:
    """Return why a job waits, and until when.

    An obstacle may last for the spec's `wait_s`. A turn may take far longer, as the queue is
    moving.
    """
    job = queued.job
    if job.error or not (queued.blocked_by or any(map(queued.suits, hosts))):
        obstacle = Notice.model_validate(job.error) if job.error else _no_host(queued, hosts)
        return Wait(obstacle, (job.stranded_since or at) + _patience(job))
    return Wait(None, job.run.created_at + _turn_limit(job))


def failure(queued: Queued, wait: Wait) -> Notice:
    """Return the error of a job whose deadline has passed."""
    if wait.obstacle:
        seconds = _patience(queued.job).total_seconds()
        message = f"The job did not start within {seconds:g} s. It was {wait.obstacle.message}."
        hint = f"{wait.obstacle.hint} --wait sets the time."
        return Notice(code=wait.obstacle.code, message=message, hint=hint)
    message = f"The job's turn did not come within {_turn_limit(queued.job).days} days."
    hint = "Add hosts, cancel other runs, or set a longer --wait."
    return Notice(code=_TIMED_OUT, message=message, hint=hint)


def of_run(session: Session, run: RunRow) -> dict[str, Waiting]:
    """Describe the wait of each of a run's queued jobs, by the job's id."""
    if not any(job.state == "queued" for job in run.jobs):
        return {}
    hosts, queue, found = known_hosts(session), in_order(session), {}
    for index, queued in enumerate(queue):
        if (job := queued.job).run_id != run.id:
            continue
        fitting = [h for h in hosts if queued.fits(h) and h.row.id not in queued.avoided]
        online = [host for host in fitting if host.available]
        place = 1 + sum(
            any(map(other.suits, online)) if online else other.job.pool == job.pool
            for other in queue[:index]
        )
        wait = wait_of(queued, hosts, now(session))
        turn = Notice(code="queue", message=f"number {place} in the queue for {_names(online)}")
        cause = wait.obstacle or queued.blocked_by or turn
        found[job.id] = Waiting(
            cause=cause.code,
            message=cause.message,
            hint=cause.hint,
            place=place,
            hosts=[host.row.name for host in online or fitting],
            hosts_online=bool(online),
            deadline=wait.deadline,
        )
    return found
