"""The order in which waiting jobs start."""

from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from sqlalchemy import select
from sqlalchemy.orm import Session

from onnxlab.runs import Waiting
from onnxlab.spec import Priority
from onnxlab_api.lab.placement import Candidate, Wants, candidates
from onnxlab_db.tables import JobRow, ProjectRow, RunRow

NEVER = datetime.min.replace(tzinfo=UTC)


@dataclass(frozen=True)
class Queued:
    job: JobRow
    project_id: int
    priority: Priority
    transient: bool
    wants: Wants

    def suits(self, host: Candidate) -> bool:
        return host.available and host.fits(self.project_id, self.job.pool, self.wants)


def in_order(session: Session) -> list[Queued]:
    """Gates before sweeps. Within each, the projects take turns, led by the one that was served
    longest ago, and a project's own jobs go by age."""
    query = (
        select(JobRow, RunRow.project_id, RunRow.priority, RunRow.transient, ProjectRow.served_at)
        .join(JobRow.run)
        .join(RunRow.project)
        .where(JobRow.state == "queued")
        .order_by(RunRow.created_at, JobRow.id)
    )
    turns: Counter[object] = Counter()
    ranked = []
    for job, project_id, priority, transient, served_at in session.execute(query):
        turns[line := (project_id, priority, job.pool)] += 1
        queued = Queued(job, project_id, priority, transient, Wants.model_validate(job.wants))
        ranked.append(((priority != "gate", turns[line], served_at or NEVER), queued))
    return [queued for _, queued in sorted(ranked, key=lambda pair: pair[0])]


def deadline(job: JobRow) -> datetime | None:
    since = job.stranded_since
    return since and since + timedelta(seconds=job.run.spec["wait_s"])


def places(session: Session, run: RunRow) -> dict[str, Waiting]:
    """For each of a run's queued jobs, where it stands among those that want the same hosts."""
    if not any(job.state == "queued" for job in run.jobs):
        return {}
    hosts, queue, found = candidates(session), in_order(session), {}
    for index, queued in enumerate(queue):
        if (job := queued.job).run_id != run.id:
            continue
        fitting = [host for host in hosts if host.fits(queued.project_id, job.pool, queued.wants)]
        online = [host for host in fitting if host.available]
        rivals = (
            any(map(other.suits, online)) if online else other.job.pool == job.pool
            for other in queue[:index]
        )
        found[job.id] = Waiting(
            place=1 + sum(rivals),
            hosts=[host.row.name for host in online or fitting],
            hosts_online=bool(online),
            deadline=None if online else deadline(job),
        )
    return found
