"""Who is asking, and what they may do."""

import hashlib
import hmac
import secrets
from dataclasses import dataclass
from datetime import timedelta
from typing import get_args

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from onnxlab.errors import InputError
from onnxlab.schema.tokens import ANYONE, OWN, Role
from onnxlab_api.context import Lab
from onnxlab_db.database import now
from onnxlab_db.tables import DEFAULT_PROJECT, ProjectRow, SessionRow, TokenRow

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


class UnknownTokenError(UnauthenticatedError):
    """It was never one of the lab's, so it may be a guess."""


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
    secret_digest: str | None = None
    """Of the secret that it showed, or signed in with: its token's, or a former one."""

    @property
    def lab_wide(self) -> bool:
        """An admin of the default project manages the lab, and its workers serve every project."""
        return self.project == DEFAULT_PROJECT

    @property
    def manages_lab(self) -> bool:
        return self.lab_wide and "admin" in self.roles

    def manages(self, project_id: int) -> bool:
        """For an admin."""
        return self.manages_lab or self.project_id == project_id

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


def has_expired(session: Session, row: TokenRow) -> bool:
    """False for one that was revoked before its time."""
    return row.expires_at is not None and row.expires_at <= (row.revoked_at or now(session))


def is_in_force(session: Session, row: TokenRow) -> bool:
    return not (row.revoked_at or has_expired(session, row))


def require_in_force(session: Session, token_id: str) -> None:
    """A request may have been let in just before its token was revoked."""
    row = session.get(TokenRow, token_id)
    if row is None or is_in_force(session, row):
        return
    if not has_expired(session, row):
        raise UnauthenticatedError("token_revoked", "The token is revoked.", _how_to_get(row.role))
    when = f"{row.expires_at:%Y-%m-%d %H:%M} UTC"
    if row.former_secret_of:
        message = f"The token was rotated, and this former secret of it expired on {when}."
        hint = f"Ask an admin for the new secret of the token {row.former_secret_of}."
        raise UnauthenticatedError("token_expired", message, hint)
    message = f"The token expired on {when}."
    raise UnauthenticatedError("token_expired", message, _how_to_get(row.role))


def holder_of(row: TokenRow) -> Caller:
    token_id, roles = row.former_secret_of or row.id, _GRANTS[row.role]
    project = row.project
    return Caller(token_id, project.id, project.name, roles, row.name, row.advances, row.digest)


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
        raise UnknownTokenError("unknown_token", "The lab does not know this token.", hint)
    raise _token_required()


SESSION_LASTS = timedelta(days=14)


def begin_session(lab: Lab, caller: Caller) -> str:
    """Gives the secret for the cookie. The lab keeps its hash."""
    secret = secrets.token_urlsafe(32)
    with lab.database.write() as session:
        token_id = session.scalar(select(TokenRow.id).filter_by(digest=caller.secret_digest))
        if token_id is None:
            message = "A session needs one of the lab's tokens."
            raise InputError("no_token", message, "A lab without tokens needs no sign-in.")
        session.execute(delete(SessionRow).where(SessionRow.expires_at < now(session)))
        until = now(session) + SESSION_LASTS
        session.add(SessionRow(digest=digest(secret), token_id=token_id, expires_at=until))
    return secret


def end_session(lab: Lab, secret: str) -> None:
    with lab.database.write() as session:
        session.execute(delete(SessionRow).filter_by(digest=digest(secret)))


def session_caller(lab: Lab, secret: str) -> Caller | None:
    with lab.database.read() as session:
        row = session.get(SessionRow, digest(secret))
        in_force = row and row.expires_at > now(session) and is_in_force(session, row.token)
        return holder_of(row.token) if row and in_force else None


def csrf_proof(secret: str) -> str:
    """Only the lab's own pages are told it, so another site cannot act with the cookie."""
    return hmac.new(secret.encode(), b"csrf", "sha256").hexdigest()
