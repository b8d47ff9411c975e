"""Keeps the schedules by which names' baselines are measured again."""

from datetime import timedelta

from sqlalchemy import select
from sqlalchemy.orm import selectinload

from onnxlab.report.lab.series import interval_text
from onnxlab.schema.document import Notice
from onnxlab.schema.run_filter import RunFilter
from onnxlab.schema.runs import RunSummary
from onnxlab.schema.series import NewSchedule, Schedule, ScheduleList
from onnxlab_api.access import audit
from onnxlab_api.access.permissions import Caller
from onnxlab_api.context import Lab
from onnxlab_api.gate import names
from onnxlab_api.runs.service import list_runs
from onnxlab_db.database import now
from onnxlab_db.tables import NameRow, RunRow
from onnxlab_db.tables.series import ScheduleRow

_NO_SERVER = Notice(
    code="no_server",
    message="No server is running, so nothing is measured on schedule.",
    hint="Keep `onnxlab up` running, or have cron call `onnxlab watch now NAME`.",
)


def _problem(row: ScheduleRow) -> Notice | None:
    if row.name.archived_at:
        return names.archived_notice(row.name, "it is not measured")
    errors = [row.problem, *(job.error for job in (row.last_run.jobs if row.last_run else ()))]
    return next((Notice(**error) for error in errors if error), None)


def _document(lab: Lab, row: ScheduleRow) -> Schedule:
    return Schedule(
        name=row.name.name,
        every_s=row.every_s,
        due_at=row.due_at,
        last_run=row.last_run_id,
        problem=_NO_SERVER if lab.transient else _problem(row),
    )


def set_schedule(lab: Lab, caller: Caller, name: str, new: NewSchedule) -> Schedule:
    """Set a name's interval. A new schedule is due at once.

    Setting it again, as CI may on every push, never puts the next run off.
    """
    caller.require_advancing("set a schedule")
    with lab.database.write() as session:
        owner = names.find_name(session, caller.project_id, name)
        row = session.get(ScheduleRow, owner.id) or ScheduleRow(name=owner, due_at=now(session))
        changed, row.every_s = row.every_s != new.every, new.every
        row.due_at = min(row.due_at, now(session) + timedelta(seconds=new.every))
        session.add(row)
        if changed:
            every = f"Every {interval_text(new.every)}"
            audit.record(session, caller, "schedule_set", owner.name, every)
        return _document(lab, row)


def remove_schedule(lab: Lab, caller: Caller, name: str) -> None:
    caller.require_advancing("end a schedule")
    with lab.database.write() as session:
        owner = names.find_name(session, caller.project_id, name)
        if row := session.get(ScheduleRow, owner.id):
            session.delete(row)
            audit.record(session, caller, "schedule_removed", owner.name)


def list_schedules(lab: Lab, project_id: int, limit: int, after: str | None = None) -> ScheduleList:
    query = select(ScheduleRow).join(ScheduleRow.name).filter_by(project_id=project_id)
    query = query.where(NameRow.name > (after or "")).order_by(NameRow.name).limit(limit + 1)
    query = query.where(NameRow.archived_at.is_(None))
    query = query.options(selectinload(ScheduleRow.last_run).selectinload(RunRow.jobs))
    with lab.database.read() as session:
        found = [_document(lab, row) for row in session.scalars(query)]
    more = found[limit - 1].name if found[limit:] else None
    return ScheduleList(schedules=found[:limit], next=more)


def get_schedule(lab: Lab, project_id: int, name: str) -> Schedule | None:
    with lab.database.read() as session:
        row = session.get(ScheduleRow, names.find_name(session, project_id, name).id)
        return _document(lab, row) if row else None


def latest_run(lab: Lab, project_id: int, name: str) -> RunSummary | None:
    """Return a name's latest watch run, whether a schedule or a person asked for it."""
    page = list_runs(lab, project_id, 1, wanted=RunFilter(model=name, kind="watch"))
    return next(iter(page.runs), None)
