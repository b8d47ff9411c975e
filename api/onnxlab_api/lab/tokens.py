"""Making, listing and revoking tokens. A project begins with its first token."""

import logging
import secrets

from sqlalchemy import select
from sqlalchemy.orm import Session

from onnxlab.errors import NotFoundError, choices_hint
from onnxlab.tokens import IssuedToken, NewToken, ProjectList, TokenInfo, TokenList
from onnxlab_api.lab import authority, hosts
from onnxlab_api.lab.access import Caller, digest, operator
from onnxlab_api.lab.context import Lab
from onnxlab_api.lab.dispatch import dispatch
from onnxlab_db.database import now
from onnxlab_db.tables import ProjectRow, TokenRow

log = logging.getLogger(__name__)

_PREFIX = "onnxlab_"
"""Lets a scanner for secrets find a token that has leaked."""


def _info(row: TokenRow) -> TokenInfo:
    columns = {key: getattr(row, key) for key in TokenInfo.model_fields}
    return TokenInfo.model_validate(columns | {"project": row.project.name})


def _manages(caller: Caller, project_id: int) -> bool:
    return caller.manages_lab or caller.project_id == project_id


def create(lab: Lab, caller: Caller, new: NewToken) -> IssuedToken:
    name = new.project or caller.project
    token = _PREFIX + secrets.token_hex(24) + authority.token_suffix(lab.keys)
    if name != caller.project:
        caller.require_lab_admin("make tokens for other projects")
    with lab.database.write() as session:
        project = session.scalar(select(ProjectRow).filter_by(name=name))
        row = TokenRow(
            project=project or ProjectRow(name=name),
            name=new.name,
            role=new.role,
            advances=new.advances,
            digest=digest(token),
            created_at=now(session),
            revoked_at=None,
        )
        session.add(row)
    log.info("Made the %s token %s for the project %s", row.role, row.id, name)
    return IssuedToken(**dict(_info(row)), token=token, new_project=project is None)


def list_tokens(lab: Lab, caller: Caller) -> TokenList:
    with lab.database.read() as session:
        rows = session.scalars(select(TokenRow).order_by(TokenRow.created_at))
        return TokenList(tokens=[_info(row) for row in rows if _manages(caller, row.project_id)])


def list_projects(lab: Lab, caller: Caller) -> ProjectList:
    with lab.database.read() as session:
        rows = session.scalars(select(ProjectRow).order_by(ProjectRow.name))
        own = [row for row in rows if _manages(caller, row.id)]
        opened = next((row.name for row in own if row.open_reading), None)
        return ProjectList(projects=[row.name for row in own], open_reading=opened)


def set_open_reading(lab: Lab, caller: Caller, project: str | None) -> ProjectList:
    """Whoever reaches the server may then read that project, and no other."""
    caller.require_lab_admin("open or close reading")
    with lab.database.write() as session:
        rows = {row.name: row for row in session.scalars(select(ProjectRow))}
        if project and project not in rows:
            hint = choices_hint(project, rows, "projects")
            raise NotFoundError("unknown_project", f"There is no project {project!r}.", hint)
        for name, row in rows.items():
            row.open_reading = name == project
    log.info("Reading without a token is open for %s", project or "no project")
    return list_projects(lab, caller)


def _revoke(session: Session, row: TokenRow) -> None:
    row.revoked_at = row.revoked_at or now(session)
    hosts.dismiss(session, row.id)


def revoke(lab: Lab, caller: Caller, token_id: str) -> TokenInfo:
    with lab.database.write() as session:
        row = session.get(TokenRow, token_id)
        if row is None or not _manages(caller, row.project_id):
            # What was given is not repeated, as it may be the token itself.
            hint = "`onnxlab token list` has the ids."
            raise NotFoundError("unknown_token_id", "No token has this id.", hint)
        _revoke(session, row)
    log.info("Revoked the token %s", row.id)
    hosts.expel_dismissed(lab)
    dispatch(lab)
    return _info(row)


def register_worker_token(lab: Lab, token: str) -> None:
    """The one that the server's settings name. It replaces any that they named before."""
    project_id = operator(lab).project_id
    with lab.database.write() as session:
        if known := session.scalar(select(TokenRow).filter_by(digest=digest(token))):
            if known.revoked_at or known.role != "worker":
                log.warning("ONNXLAB_WORKER_TOKEN is revoked, or is no worker's. Choose a new one.")
            return
        for former in session.scalars(select(TokenRow).filter_by(from_settings=True)):
            _revoke(session, former)
        row = TokenRow(
            project_id=project_id,
            name="ONNXLAB_WORKER_TOKEN",
            role="worker",
            digest=digest(token),
            from_settings=True,
            created_at=now(session),
        )
        session.add(row)
    hosts.expel_dismissed(lab)
