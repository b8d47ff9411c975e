"""Who is asking, and what they may do."""

import hashlib
from dataclasses import dataclass
from typing import get_args

from sqlalchemy import select
from sqlalchemy.orm import Session

from onnxlab.errors import InputError
from onnxlab.tokens import ANYONE, OWN, Role
from onnxlab_api.lab.context import Lab
from onnxlab_db.tables import DEFAULT_PROJECT, ProjectRow, TokenRow

GUEST = "guest"
"""The id of whoever reads, without a token, a project that is open to that."""

_GRANTS: dict[Role, frozenset[Role]] = {
    "viewer": frozenset({"viewer"}),
    "submitter": frozenset({"viewer", "submitter"}),
    "admin": frozenset({"viewer", "submitter", "admin"}),
    "worker": frozenset({"worker"}),
}


class UnauthenticatedError(InputError):
    """The request has no token that is in force."""


class ForbiddenError(InputError):
    """The token is sound, but not for this."""


def _how_to_get(role: str) -> str:
    return f"An admin makes one with `onnxlab token create --role {role}`."


def _token_required() -> UnauthenticatedError:
    hint = f"Set ONNXLAB_TOKEN, or send 'Authorization: Bearer TOKEN'. {_how_to_get('ROLE')}"
    return UnauthenticatedError("token_required", "This lab needs a token.", hint)


@dataclass(frozen=True)
class Caller:
    id: str
    """A token's, ANYONE, OWN or GUEST."""
    project_id: int
    project: str
    roles: frozenset[Role]
    name: str = ""
    advances: bool = True
    """Whether its checks may move baselines, and it may accept, pin and set policies."""

    @property
    def lab_wide(self) -> bool:
        """An admin of the default project manages the lab, and its workers serve every project."""
        return self.project == DEFAULT_PROJECT

    @property
    def manages_lab(self) -> bool:
        return self.lab_wide and "admin" in self.roles

    def require(self, role: Role) -> None:
        if role not in self.roles and self.id == GUEST:
            raise _token_required()
        if role not in self.roles:
            has = next(name for name, granted in _GRANTS.items() if granted == self.roles)
            message = f"This needs the role {role}, and the token has the role {has}."
            raise ForbiddenError("wrong_role", message, f"Use another token. {_how_to_get(role)}")

    def require_advancing(self, what: str) -> None:
        if not self.advances:
            message = f"This token was made with --no-advance, so it may not {what}."
            raise ForbiddenError("may_not_advance", message, _how_to_get("submitter"))

    def require_lab_admin(self, what: str) -> None:
        if not self.manages_lab:
            message = f"An admin of the project {self.project!r} may not {what}."
            hint = f"Ask an admin of the project {DEFAULT_PROJECT!r}, who manages the lab."
            raise ForbiddenError("not_lab_admin", message, hint)


def digest(token: str) -> str:
    """Tokens are long and random, so a slow hash would add nothing."""
    return hashlib.sha256(token.encode()).hexdigest()


def _of_default_project(session: Session, caller_id: str, roles: frozenset[Role]) -> Caller:
    project_id = session.scalars(select(ProjectRow.id).filter_by(name=DEFAULT_PROJECT)).one()
    return Caller(caller_id, project_id, DEFAULT_PROJECT, roles)


def operator(lab: Lab) -> Caller:
    """Whoever can open the database."""
    with lab.database.read() as session:
        return _of_default_project(session, OWN, _GRANTS["admin"])


def has_tokens(session: Session) -> bool:
    """Revoked ones count, so that revoking the last does not open the lab."""
    return session.scalar(select(TokenRow.id).limit(1)) is not None


def open_project(session: Session) -> ProjectRow | None:
    return session.scalar(select(ProjectRow).filter_by(open_reading=True))


def require_in_force(session: Session, token_id: str) -> None:
    """A request may have been let in just before its token was revoked."""
    row = session.get(TokenRow, token_id)
    if row and row.revoked_at:
        raise UnauthenticatedError("token_revoked", "The token is revoked.", _how_to_get(row.role))


def holder_of(row: TokenRow) -> Caller:
    roles = _GRANTS[row.role]
    return Caller(row.id, row.project_id, row.project.name, roles, row.name, row.advances)


def identify(lab: Lab, token: str | None, *, exposed: bool, reading: bool = False) -> Caller:
    """`exposed`: the server listens elsewhere than on loopback. `reading`: the request changes
    nothing."""
    with lab.database.glance() as session:
        if token and (role := lab.own_tokens.get(digest(token))):
            return _of_default_project(session, OWN, _GRANTS[role])
        row = token and session.scalar(select(TokenRow).filter_by(digest=digest(token)))
        if row:
            require_in_force(session, row.id)
            return holder_of(row)
        if not exposed and not has_tokens(session):
            return _of_default_project(session, ANYONE, frozenset(get_args(Role)))
        if reading and not token and (project := open_project(session)):
            return Caller(GUEST, project.id, project.name, _GRANTS["viewer"], advances=False)
    if token:
        hint = f"Check that the token is whole, and is this lab's. {_how_to_get('ROLE')}"
        raise UnauthenticatedError("unknown_token", "The lab does not know this token.", hint)
    raise _token_required()
