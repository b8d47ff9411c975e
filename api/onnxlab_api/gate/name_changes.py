"""Renames, archives, restores and removes names.

All that a name has refers to its row and not to its text, so it follows a renaming by itself. The
former text keeps leading to the row, for the CI jobs and links that still use it.
"""

from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from onnxlab.errors import InputError
from onnxlab.schema.document import Notice
from onnxlab.schema.names import NameInfo, RemovedName
from onnxlab.schema.runs import OPEN_STATES
from onnxlab.schema.wording import counted
from onnxlab_api.access import audit
from onnxlab_api.access.permissions import Caller
from onnxlab_api.context import Lab
from onnxlab_api.gate import joining, names
from onnxlab_api.monitoring import latencies
from onnxlab_api.runs import states
from onnxlab_api.runs.dispatch import dispatching
from onnxlab_db.cascades import delete_with_dependants
from onnxlab_db.database import now
from onnxlab_db.tables import FormerNameRow, NameRow, RunRow, VersionRow
from onnxlab_db.tables.alerts import AlertRow
from onnxlab_db.tables.series import WatchRunRow


def _retitle_alerts(session: Session, row: NameRow, name: str) -> None:
    """Put another name at the start of the titles of a name's alerts."""
    for alert in session.scalars(select(AlertRow).filter_by(name_id=row.id)):
        if (title := alert.document["title"]).startswith(f"{row.name} "):
            alert.document = alert.document | {"title": name + title.removeprefix(row.name)}


def rename(lab: Lab, caller: Caller, name: str, new_name: str) -> NameInfo:
    """Rename a name. Repeating the request changes nothing."""
    caller.require_advancing("rename a name")
    with dispatching(lab) as session:
        row = names.find_name(session, caller.project_id, name)
        if (former := row.name) == new_name:
            return names.info(session, row)
        _retitle_alerts(session, row, new_name)
        detail, holder = f"From {former}", names.lookup(session, caller.project_id, new_name)
        if holder and holder.name == new_name:
            joining.join(session, row, holder)
            detail += f", joined with what {new_name} already had"
        elif holder and holder is not row:
            detail += f". It was a former name of {holder.name}, and no longer leads there"
        session.execute(delete(FormerNameRow).filter_by(project_id=row.project_id, name=new_name))
        session.add(FormerNameRow(project_id=row.project_id, name=former, name_id=row.id))
        row.name = new_name
        latencies.rename(session, row.project_id, former, new_name)
        audit.record(session, caller, "name_renamed", new_name, detail)
        return names.info(session, row)


def _cancel_runs(session: Session, row: NameRow, why: Notice, *, checks_too: bool) -> None:
    """Cancel a name's open watch runs, and with `checks_too` its open checks."""
    watches = select(WatchRunRow.run_id).join(WatchRunRow.version).filter_by(name_id=row.id)
    checks = select(VersionRow.run_id).filter_by(name_id=row.id)
    for ids in (watches, checks) if checks_too else (watches,):
        query = select(RunRow).where(RunRow.state.in_(OPEN_STATES), RunRow.id.in_(ids))
        for run in session.scalars(query).all():
            states.cancel(run, now(session), why)


def archive(lab: Lab, caller: Caller, name: str) -> NameInfo:
    """Hide a name from lists, and stop its watch and its alerts. All that it has stays."""
    caller.require_advancing("archive a name")
    with dispatching(lab) as session:
        row = names.find_name(session, caller.project_id, name)
        if not row.archived_at:
            row.archived_at = now(session)
            why = Notice(code="name_archived", message=f"The name {row.name} was archived.")
            _cancel_runs(session, row, why, checks_too=False)
            audit.record(session, caller, "name_archived", row.name)
        return names.info(session, row)


def restore(lab: Lab, caller: Caller, name: str) -> NameInfo:
    """Undo `archive`."""
    caller.require_advancing("restore a name")
    with lab.database.write() as session:
        row = names.find_name(session, caller.project_id, name)
        if row.archived_at:
            row.archived_at = None
            audit.record(session, caller, "name_restored", row.name)
        return names.info(session, row)


def _remove(session: Session, row: NameRow) -> int:
    """Delete a name, and return how many versions it had. Their runs stay, without a name."""
    versions = session.scalars(select(func.count(VersionRow.id)).filter_by(name_id=row.id)).one()
    row.archived_at = now(session)  # The ends of the cancelled runs must open no alert.
    why = Notice(code="name_removed", message=f"The name {row.name} was removed.")
    _cancel_runs(session, row, why, checks_too=True)
    latencies.forget_name(session, row.project_id, row.name)
    delete_with_dependants(session, NameRow, row.id)
    return versions


def remove(lab: Lab, caller: Caller, name: str, confirmation: str) -> RemovedName:
    """Delete a name for good. A former name is only forgotten, and what it led to stays."""
    with dispatching(lab) as session:
        row = names.find_name(session, caller.project_id, name)
        if confirmation.strip().lower() != name:
            message = f"Nothing was removed, since the confirmation is not the name {name}."
            raise InputError("not_confirmed", message, "To confirm, give the name again.")
        if row.name == name:
            removed = RemovedName(name=name, versions=_remove(session, row))
            detail = f"With {counted(removed.versions, 'version')}"
        else:
            session.execute(delete(FormerNameRow).filter_by(project_id=row.project_id, name=name))
            removed = RemovedName(name=name, versions=0, former_name_of=row.name)
            detail = f"A former name of {row.name}"
        audit.record(session, caller, "name_removed", name, detail)
    return removed
