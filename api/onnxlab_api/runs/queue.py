"""The order in which waiting jobs start, and which hosts may take them."""

from collections import Counter
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from sqlalchemy import select
from sqlalchemy.orm import Session

from onnxlab.schema.document import Notice
from onnxlab.schema.spec import Priority
from onnxlab_api.gate import commits
from onnxlab_api.runs.placement import HostRequirements, HostSnapshot, known_hosts
from onnxlab_db.tables import JobRow, ProjectRow, RunRow, VersionRow

NEVER = datetime.min.replace(tzinfo=UTC)


@dataclass(frozen=True)
class Queued:
    """A waiting job, with all that decides which hosts may take it."""

    job: JobRow
    project_id: int
    priority: Priority
    transient: bool
    wants: HostRequirements
    avoided: frozenset[str] = frozenset()
    """The hosts in `wants.avoid`, if the job can afford to avoid them now."""
    blocked_by: Notice | None = None
    """What must happen before any host may take the job, worded as `Waiting` is."""

    def fits(self, host: HostSnapshot) -> bool:
        """Return whether the host is of the kind that the job needs, whatever its state."""
        return host.fits(self.project_id, self.job.pool, self.wants)

    def admits(self, host: HostSnapshot) -> bool:
        """Return whether the host's claim would be granted."""
        allowed = not (self.blocked_by or host.row.drained or host.row.id in self.avoided)
        return allowed and self.fits(host)

    def suits(self, host: HostSnapshot) -> bool:
        """Return whether the job can be offered to the host now."""
        return host.available and self.admits(host)


def _earlier_check(session: Session, version_id: int) -> Notice:
    earlier = session.get_one(VersionRow, version_id)
    message = f"waiting for the verdict on the earlier {commits.label(earlier)}, which decides "
    message += "what this one is compared with"
    hint = f"`onnxlab show {earlier.run_id}` says how far that is."
    return Notice(code="earlier_check", message=message, hint=hint)


def _queued(
    session: Session,
    job: JobRow,
    project_id: int,
    priority: Priority,
    transient: bool,
    waits_for_id: int | None,
) -> Queued:
    blocked_by = None if waits_for_id is None else _earlier_check(session, waits_for_id)
    wants = HostRequirements.model_validate(job.wants)
    queued = Queued(job, project_id, priority, transient, wants, blocked_by=blocked_by)
    if queued.wants.avoid:
        avoiding = replace(queued, avoided=frozenset(queued.wants.avoid))
        if any(map(avoiding.suits, known_hosts(session))):
            return avoiding
    return queued


def of_job(session: Session, job: JobRow) -> Queued:
    run = job.run
    waits_for_id = run.version.waits_for_id if run.version else None
    return _queued(session, job, run.project_id, run.priority, run.transient, waits_for_id)


def in_order(session: Session) -> list[Queued]:
    """Return the waiting jobs in the order in which they start.

    Gates come before sweeps. Within each, the projects take turns, led by the one that was served
    longest ago, and a project's own jobs go by age.
    """
    query = (
        select(JobRow, RunRow.project_id, RunRow.priority, RunRow.transient, ProjectRow.served_at)
        .add_columns(VersionRow.waits_for_id)
        .join(JobRow.run)
        .outerjoin(RunRow.version)
        .join(RunRow.project)
        .where(JobRow.state == "queued")
        .order_by(RunRow.created_at, JobRow.id)
    )
    turns: Counter[object] = Counter()
    ranked = []
    for job, project_id, priority, transient, served_at, waits_for_id in session.execute(query):
        turns[line := (project_id, priority, job.pool)] += 1
        queued = _queued(session, job, project_id, priority, transient, waits_for_id)
        ranked.append(((priority != "gate", turns[line], served_at or NEVER), queued))
    return [queued for _, queued in sorted(ranked, key=lambda pair: pair[0])]
