"""The audit log of who changed what.

An entry is written in the same transaction as its change, and holds no secret.
"""

import json

from sqlalchemy import select
from sqlalchemy.orm import Session

from onnxlab.schema.audit import THE_LAB, Action, AuditEntry, AuditPage, AuditQuery
from onnxlab.schema.wording import printable
from onnxlab_api.access.permissions import Caller
from onnxlab_api.context import Lab
from onnxlab_db.database import now
from onnxlab_db.tables import AuditRow, Json, ProjectRow

_MAX_DETAIL = 4000


def record(
    session: Session,
    caller: Caller | None,
    action: Action,
    subject: str,
    detail: str = "",
    project: ProjectRow | None = None,
) -> None:
    """Add an entry to the log.

    `project` is needed if the change concerns another project than the caller's. With no `caller`,
    the entry names the lab itself.
    """
    project = project or session.get_one(ProjectRow, caller and caller.project_id)
    row = AuditRow(
        at=now(session),
        project_id=project.id,
        project=project.name,
        caller_id=caller.id if caller else THE_LAB,
        caller_name=caller.name if caller else "",
        action=action,
        subject=subject,
        detail=printable(detail[:_MAX_DETAIL]) + "…" * (len(detail) > _MAX_DETAIL),
    )
    session.add(row)


def changes(before: Json, after: Json) -> str:
    """Describe the keys that differ between two documents, each with its old and new value."""

    def text(value: object) -> str:
        return "unset" if value is None else json.dumps(value, ensure_ascii=False)

    keys = (key for key in before | after if before.get(key) != after.get(key))
    return "; ".join(f"{key}: {text(before.get(key))} → {text(after.get(key))}" for key in keys)


def list_entries(lab: Lab, caller: Caller, asked: AuditQuery) -> AuditPage:
    """Return a page of the caller's project's entries. A lab admin gets every project's."""
    wanted = asked.model_dump(include={"project", "action", "subject"}, exclude_none=True)
    query = select(AuditRow).filter_by(**wanted).order_by(AuditRow.id.desc())
    if not caller.manages_lab:
        query = query.filter_by(project_id=caller.project_id)
    if asked.before:
        query = query.where(AuditRow.id < asked.before)
    with lab.database.read() as session:
        rows = session.scalars(query.limit(asked.limit + 1))
        found = [AuditEntry.model_validate(row, from_attributes=True) for row in rows]
    shown = found[: asked.limit]
    return AuditPage(entries=shown, next=shown[-1].id if found[asked.limit :] else None)
