"""Makes, lists, prunes and removes projects, and opens one for reading without a token."""

from datetime import timedelta

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from onnxlab.errors import InputError, NotFoundError, choices_hint, listing
from onnxlab.report.lab.access import pruned_text
from onnxlab.schema.tokens import (
    DEFAULT_PROJECT,
    ProjectInfo,
    ProjectList,
    Pruned,
    Pruning,
    RemovedProject,
)
from onnxlab_api.access import audit
from onnxlab_api.access.permissions import Caller, is_in_force
from onnxlab_api.context import Lab
from onnxlab_api.models import files, quotas, retention
from onnxlab_db.database import now
from onnxlab_db.tables import (
    AuditRow,
    DataSetRow,
    FileRow,
    HostRow,
    ModelRow,
    NameRow,
    ProjectRow,
    RunRow,
    SuiteRow,
    TokenRow,
    TrustRow,
)
from onnxlab_db.tables.alerts import ChannelRow

_CONTENTS = {
    "runs": select(RunRow.project_id),
    "suites": select(SuiteRow.project_id),
    "models": select(ModelRow.project_id),
    "files": select(FileRow.project_id),
    "names": select(NameRow.project_id),
    "data sets": select(DataSetRow.project_id),
    "channels": select(ChannelRow.project_id).filter_by(removed=False),
    "trusts": select(TrustRow.project_id),
    "hosts": select(HostRow.project_id).filter_by(removed=False),
}


def _managed(session: Session, caller: Caller) -> dict[str, ProjectRow]:
    rows = session.scalars(select(ProjectRow).order_by(ProjectRow.name))
    return {row.name: row for row in rows if caller.manages(row.id)}


def lookup(session: Session, name: str) -> ProjectRow | None:
    return session.scalar(select(ProjectRow).filter_by(name=name))


def find(session: Session, caller: Caller, name: str) -> ProjectRow:
    """Return a project that the caller manages. Any other is reported as not found."""
    if name in (rows := _managed(session, caller)):
        return rows[name]
    hint = choices_hint(name, rows, "projects")
    raise NotFoundError("unknown_project", f"There is no project {name!r}.", hint)


def _contents(session: Session, row: ProjectRow) -> list[str]:
    queries = {kind: query.filter_by(project_id=row.id) for kind, query in _CONTENTS.items()}
    return [kind for kind, query in queries.items() if session.scalar(query.limit(1))]


def _info(lab: Lab, session: Session, row: ProjectRow) -> ProjectInfo:
    return ProjectInfo(
        name=row.name,
        stored_bytes=quotas.stored_bytes(session, row.id),
        share_bytes=quotas.share_of(lab, session, row.id).most_bytes,
        removable=row.name != DEFAULT_PROJECT and not _contents(session, row),
    )


def list_projects(lab: Lab, caller: Caller) -> ProjectList:
    with lab.database.read() as session:
        rows = _managed(session, caller)
        return ProjectList(
            projects=[*rows],
            details=[_info(lab, session, row) for row in rows.values()],
            open_reading=next((name for name, row in rows.items() if row.open_reading), None),
        )


def add(session: Session, caller: Caller | None, name: str) -> ProjectRow:
    """Add a project within the caller's transaction. With no `caller`, the lab itself does."""
    session.add(row := ProjectRow(name=name))
    session.flush()
    audit.record(session, caller, "project_made", name, project=row)
    return row


def create(lab: Lab, caller: Caller, name: str) -> ProjectInfo:
    caller.require_lab_admin("make projects")
    with lab.database.write() as session:
        if lookup(session, name):
            raise InputError(
                "project_exists", f"There is already a project {name!r}.", "Choose another name."
            )
        return _info(lab, session, add(session, caller, name))


def _require_empty(session: Session, row: ProjectRow) -> None:
    if row.name == DEFAULT_PROJECT:
        message = f"The project {DEFAULT_PROJECT!r} cannot be removed: its admins manage the lab."
        raise InputError("project_needed", message)
    if contents := _contents(session, row):
        message = f"The project {row.name!r} is not empty. It has {listing(contents)}."
        lasting = {"runs", "suites", "models"}.intersection(contents)
        hint = (
            "Runs, suites and models cannot be deleted. To close it, revoke its tokens, remove its "
            "trusts, and leave it out of ONNXLAB_OIDC_GROUPS."
        )
        raise InputError("project_not_empty", message, hint if lasting else "Remove those first.")


def remove(lab: Lab, caller: Caller, name: str) -> RemovedProject:
    """Remove an empty project and revoke its tokens.

    Tokens and removed hosts are never deleted, so their rows pass to the default project.
    """
    caller.require_lab_admin("remove projects")
    with lab.database.write() as session:
        _require_empty(session, row := find(session, caller, name))
        default, revoked = find(session, caller, DEFAULT_PROJECT), 0
        for token in session.scalars(select(TokenRow).filter_by(project_id=row.id)).all():
            if is_in_force(session, token):
                audit.record(session, caller, "token_revoked", token.id, "With its project", row)
                token.revoked_at, revoked = now(session), revoked + 1
            token.project = default
            token.name = f"{token.name} (of the removed project {name})".strip()
        audit.record(session, caller, "project_removed", name, project=row)
        session.execute(update(HostRow).filter_by(project_id=row.id).values(project_id=default.id))
        session.execute(update(AuditRow).filter_by(project_id=row.id).values(project_id=None))
        session.execute(delete(ChannelRow).filter_by(project_id=row.id))
        session.delete(row)
    return RemovedProject(name=name, revoked_tokens=revoked)


def prune(lab: Lab, caller: Caller, name: str, pruning: Pruning) -> Pruned:
    """Remove one project's unused files now, sparing the same files that retention spares."""
    files.check_store(lab)  # Or the rows would go, and their files would stay.
    with lab.database.write() as session:
        row = find(session, caller, name)
        gone = retention.expire(session, timedelta(seconds=pruning.unused), row.id)
        freed = sum(each.size for each in gone)
        pruned = Pruned(files=len(gone), freed_bytes=freed, project=_info(lab, session, row))
        if gone:
            audit.record(session, caller, "project_pruned", name, pruned_text(pruned), row)
    retention.remove_unowned(lab, {each.sha256 for each in gone})
    with lab.database.read() as session:  # A share may follow from what is free on the disk.
        return pruned.model_copy(update={"project": _info(lab, session, row)})


def set_open_reading(lab: Lab, caller: Caller, project: str | None) -> ProjectList:
    """Let anyone who reaches the server read this project and no other. None closes reading."""
    caller.require_lab_admin("open or close reading")
    with lab.database.write() as session:
        opened = find(session, caller, project) if project else None
        for row in _managed(session, caller).values():
            if row.open_reading and row is not opened:
                row.open_reading = False
                audit.record(session, caller, "reading_closed", row.name, project=row)
        if opened and not opened.open_reading:
            opened.open_reading = True
            audit.record(session, caller, "reading_opened", opened.name, project=opened)
    return list_projects(lab, caller)
