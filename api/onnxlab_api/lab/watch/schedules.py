"""How often each name's baselines are measured again."""

from datetime import timedelta

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from onnxlab.document import Notice
from onnxlab.series import NewSchedule, Schedule, ScheduleList
from onnxlab_api.lab import names
from onnxlab_api.lab.access import Caller
from onnxlab_api.lab.context import Lab
from onnxlab_db.database import now
from onnxlab_db.tables import NameRow, RunRow
from onnxlab_db.tables.series import ScheduleRow

_NO_SERVER = Notice(
    code="no_server",
    message="No server is running, so nothing is measured on schedule.",
    hint="Keep `onnxlab up` running, or have cron call `onnxlab watch now NAME`.",
)


def _problem(session: Session, row: ScheduleRow) -> Notice | None:
    run = session.get(RunRow, row.last_run_id) if row.last_run_id else None
    errors = [row.problem, *(job.error for job in (run.jobs if run else ()))]
    return next((Notice(**error) for error in errors if error), None)


def _document(lab: Lab, session: Session, row: ScheduleRow) -> Schedule:
    return Schedule(
        name=row.name.name,
        every_s=row.every_s,
        due_at=row.due_at,
        last_run=row.last_run_id,
        problem=_NO_SERVER if lab.transient else _problem(session, row),
    )


def set_schedule(lab: Lab, caller: Caller, name: str, new: NewSchedule) -> Schedule:
    """A new one is due at once. Setting it again, as CI may on every push, never puts it off."""
    caller.require_advancing("set a schedule")
    with lab.database.write() as session:
        owner = names.find_name(session, caller.project_id, name)
        row = session.get(ScheduleRow, owner.id) or ScheduleRow(name=owner, due_at=now(session))
        row.every_s = new.every
        row.due_at = min(row.due_at, now(session) + timedelta(seconds=new.every))
        session.add(row)
        return _document(lab, session, row)


def remove_schedule(lab: Lab, caller: Caller, name: str) -> None:
    caller.require_advancing("end a schedule")
    with lab.database.write() as session:
        owner = names.find_name(session, caller.project_id, name)
        session.execute(delete(ScheduleRow).filter_by(name_id=owner.id))


def list_schedules(lab: Lab, project_id: int) -> ScheduleList:
    query = select(ScheduleRow).join(ScheduleRow.name).filter_by(project_id=project_id)
    with lab.database.read() as session:
        rows = session.scalars(query.order_by(NameRow.name)).all()
        return ScheduleList(schedules=[_document(lab, session, row) for row in rows])
