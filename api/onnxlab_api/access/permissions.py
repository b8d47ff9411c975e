"""Finds out who is calling, from a token or a browser's session, and what they may do."""

import hashlib
import hmac
import secrets
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import get_args

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from onnxlab.errors import InputError
from onnxlab.schema.tokens import ANYONE, DEFAULT_PROJECT, OWN, Role
from onnxlab_api.context import Lab
from onnxlab_db.database import now
from onnxlab_db.tables import ProjectRow, SessionRow, TokenRow

GUEST = "guest"
"""The id of a caller without a token who reads a project that is open for reading."""

_GRANTS: dict[Role, frozenset[Role]] = {
    "viewer": frozenset({"viewer"}),
    "submitter": frozenset({"viewer", "submitter"}),
    "admin": frozenset({"viewer", "submitter", "admin"}),
    "worker": frozenset({"worker"}),
}


class UnauthenticatedError(InputError):
    """The request has no valid token."""


class UnknownTokenError(UnauthenticatedError):
    """The lab never issued this token, so it may be a guess."""


class ForbiddenError(InputError):
    """The token is valid, but does not allow this request."""


def _how_to_get(role: str) -> str:
    return f"An admin makes one with `onnxlab token create --role {role}`."


def _token_required() -> UnauthenticatedError:
    hint = f"Set ONNXLAB_TOKEN, or send 'Authorization: Bearer TOKEN'. {_how_to_get('ROLE')}"
    return UnauthenticatedError("token_required", "This lab needs a token.", hint)


@dataclass(frozen=True)
class Caller:
    """Whoever sent a request, with their project and roles."""

    id: str
    """The token's id, or ANYONE, OWN or GUEST for a caller without a stored token."""
    project_id: int
    project: str
    roles: frozenset[Role]
    name: str = ""
    advances: bool = True
    """Whether the caller's checks may move baselines, and it may accept, pin and set policies."""
    secret_digest: str | None = None
    """The hash of the secret that the caller used: its token's current one, or a former one."""
    person: str | None = None
    """The id of a person who signed in by OpenID Connect."""
    is_job: bool = False
    """Whether the caller is a CI job that exchanged its identity token."""
    in_merge_queue: bool = False
    """Whether the issuer vouched that this job is an entry of a trusted branch's merge queue."""

    @property
    def lab_wide(self) -> bool:
        """Whether the caller is in the default project, whose admins and workers serve all."""
        return self.project == DEFAULT_PROJECT

    @property
    def manages_lab(self) -> bool:
        """Whether the caller is a lab admin, which is an admin of the default project."""
        return self.lab_wide and "admin" in self.roles

    def manages(self, project_id: int) -> bool:
        """Return whether this caller, known to be an admin, may manage that project."""
        return self.manages_lab or self.project_id == project_id

    def require(self, role: Role) -> None:
        if role not in self.roles and self.id == GUEST:
            raise _token_required()
        if role not in self.roles:
            has = next(name for name, granted in _GRANTS.items() if granted == self.roles)
            if self.person:
                message = f"This needs the role {role}, and you are {has} of {self.project}."
                hint = "Ask to be put in a group that has that role, and sign in again."
                raise ForbiddenError("wrong_role", message, hint)
            message = f"This needs the role {role}, and the token has the role {has}."
            raise ForbiddenError("wrong_role", message, f"Use another token. {_how_to_get(role)}")

    def require_advancing(self, what: str) -> None:
        """Refuse a token made with --no-advance. `what` completes "it may not ..."."""
        if self.is_job and not self.advances:
            message = f"This job is not one of a branch that the lab trusts, so it may not {what}."
            hint = "Do it on the lab's pages, or in a job of a branch in `onnxlab trust list`."
            raise ForbiddenError("may_not_advance", message, hint)
        if not self.advances:
            message = f"This token was made with --no-advance, so it may not {what}."
            raise ForbiddenError("may_not_advance", message, _how_to_get("submitter"))

    def require_lab_admin(self, what: str) -> None:
        """Refuse anyone but a lab admin. `what` completes "may not ..."."""
        if not self.manages_lab:
            message = f"An admin of the project {self.project!r} may not {what}."
            hint = f"Ask an admin of the project {DEFAULT_PROJECT!r}, who manages the lab."
            raise ForbiddenError("not_lab_admin", message, hint)


def digest(token: str) -> str:
    """Hash a secret for storage. Secrets are long and random, so a slow hash would add nothing."""
    return hashlib.sha256(token.encode()).hexdigest()


def _of_default_project(session: Session, caller_id: str, roles: frozenset[Role]) -> Caller:
    project_id = session.scalars(select(ProjectRow.id).filter_by(name=DEFAULT_PROJECT)).one()
    return Caller(caller_id, project_id, DEFAULT_PROJECT, roles)


def operator(lab: Lab) -> Caller:
    """Return the caller that stands for someone with direct access to the database."""
    with lab.database.read() as session:
        return _of_default_project(session, OWN, _GRANTS["admin"])


def has_tokens(session: Session) -> bool:
    """Return whether the lab ever had a token, so that revoking the last does not open the lab."""
    return session.scalar(select(TokenRow.id).limit(1)) is not None


def needs_tokens(lab: Lab, session: Session) -> bool:
    """Return whether even a caller on the server's own machine must have a token or a session."""
    return lab.identity_provider is not None or has_tokens(session)


def open_project(session: Session) -> ProjectRow | None:
    """Return the project that can be read without a token, if there is one."""
    return session.scalar(select(ProjectRow).filter_by(open_reading=True))


def has_expired(session: Session, row: TokenRow) -> bool:
    """Return whether a token has expired. One that was revoked before its expiry has not."""
    return row.expires_at is not None and row.expires_at <= (row.revoked_at or now(session))


def is_in_force(session: Session, row: TokenRow) -> bool:
    """Return whether a token is neither revoked nor expired."""
    return not (row.revoked_at or has_expired(session, row))


def require_in_force(session: Session, token_id: str) -> None:
    """Refuse a revoked or expired token, even if its request was let in just before that."""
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
    if row.trust_id:
        hint = "Exchange a new identity token, or ask an admin for tokens that last longer."
        raise UnauthenticatedError("token_expired", message, hint)
    raise UnauthenticatedError("token_expired", message, _how_to_get(row.role))


def holder_of(row: TokenRow) -> Caller:
    """Return the caller who holds a token. A former secret acts as the token that it was of."""
    return Caller(
        row.former_secret_of or row.id,
        row.project.id,
        row.project.name,
        _GRANTS[row.role],
        row.name,
        row.advances,
        row.digest,
        person=row.person,
        is_job=row.trust_id is not None,
        in_merge_queue=row.in_merge_queue,
    )


def identify(lab: Lab, token: str | None, *, exposed: bool, reading: bool = False) -> Caller:
    """Return the caller behind a bearer token, or behind a request that has none.

    `exposed` says that the server listens beyond loopback, and `reading` that the request changes
    nothing.
    """
    with lab.database.read_without_snapshot() as session:
        if token and (role := lab.own_tokens.get(digest(token))):
            return _of_default_project(session, OWN, _GRANTS[role])
        row = token and session.scalar(select(TokenRow).filter_by(digest=digest(token)))
        if row:
            require_in_force(session, row.id)
            return holder_of(row)
        if not exposed and not needs_tokens(lab, session):
            return _of_default_project(session, ANYONE, frozenset(get_args(Role)))
        if reading and not token and (project := open_project(session)):
            return Caller(GUEST, project.id, project.name, _GRANTS["viewer"], advances=False)
    if token:
        hint = f"Check that the token is whole, and is this lab's. {_how_to_get('ROLE')}"
        raise UnknownTokenError("unknown_token", "The lab does not know this token.", hint)
    raise _token_required()


SESSION_LASTS = timedelta(days=14)
"""A browser's session stands for a token, and ends sooner if that token does."""


def add_session(session: Session, token_id: str, until: datetime) -> str:
    """Add a browser's session and return the secret for its cookie. Only the hash is stored."""
    secret = secrets.token_urlsafe(32)
    session.execute(delete(SessionRow).where(SessionRow.expires_at < now(session)))
    session.add(SessionRow(digest=digest(secret), token_id=token_id, expires_at=until))
    return secret


def begin_session(lab: Lab, caller: Caller) -> str:
    """Sign a browser in with the caller's token, and return the secret for its cookie."""
    with lab.database.write() as session:
        token_id = session.scalar(select(TokenRow.id).filter_by(digest=caller.secret_digest))
        if token_id is None:
            message = "A session needs one of the lab's tokens."
            raise InputError("no_token", message, "A lab without tokens needs no sign-in.")
        return add_session(session, token_id, now(session) + SESSION_LASTS)


def end_session(lab: Lab, secret: str) -> None:
    with lab.database.write() as session:
        session.execute(delete(SessionRow).filter_by(digest=digest(secret)))


def session_caller(lab: Lab, secret: str) -> Caller | None:
    """Return the caller behind a cookie's secret, or None if the session or its token has ended."""
    with lab.database.read() as session:
        row = session.get(SessionRow, digest(secret))
        in_force = row and row.expires_at > now(session) and is_in_force(session, row.token)
        return holder_of(row.token) if row and in_force else None


def csrf_proof(secret: str) -> str:
    """Return the value that only the lab's pages know, so no other site can act with the cookie."""
    return hmac.new(secret.encode(), b"csrf", "sha256").hexdigest()
