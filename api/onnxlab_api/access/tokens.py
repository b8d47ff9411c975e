"""Makes, lists, rotates, expires and revokes tokens."""

import logging
import secrets
from collections.abc import Sequence
from datetime import datetime, timedelta

from sqlalchemy import delete, or_, select, update
from sqlalchemy.orm import Session

from onnxlab.errors import InputError, NotFoundError
from onnxlab.schema.tokens import (
    IssuedToken,
    NewToken,
    RotatedToken,
    Rotation,
    TokenInfo,
    TokenList,
)
from onnxlab_api.access import audit, authority, projects
from onnxlab_api.access.permissions import Caller, digest, has_expired, is_in_force, operator
from onnxlab_api.context import Lab
from onnxlab_api.hosts import enrolment
from onnxlab_api.runs.dispatch import dispatch
from onnxlab_db.database import now
from onnxlab_db.tables import HostRow, SessionRow, TokenRow

log = logging.getLogger(__name__)

_PREFIX = "onnxlab_"
"""Lets a scanner for secrets find a token that has leaked."""
_ENDED_KEPT = timedelta(days=1)
"""How long a person's or a job's ended token is kept, so that its holder can be told why."""
_SHORT_LIVED = TokenRow.person.is_not(None) | TokenRow.trust_id.is_not(None)
_OF_SECRET = ("name", "role", "advances", "digest", "created_at", "expires_at", "last_used_at")


def new_secret(lab: Lab) -> str:
    return _PREFIX + secrets.token_hex(24) + authority.token_suffix(lab.keys)


def info(session: Session, row: TokenRow, used_at: datetime | None = None) -> TokenInfo:
    """Describe a token. `used_at` is a last use that may not have been saved yet."""
    expired = has_expired(session, row)
    stored = TokenInfo.model_fields.keys() - {"expired", "source"}
    columns = {key: getattr(row, key) for key in stored}
    columns |= {
        "source": "sign_in" if row.person else "exchange" if row.trust_id else "admin",
        "project": row.project.name,
        "expired": expired,
        "revoked_at": None if expired else row.revoked_at,
        "last_used_at": max(filter(None, (row.last_used_at, used_at)), default=None),
    }
    return TokenInfo.model_validate(columns)


def _described(row: TokenRow) -> str:
    parts = [row.name, row.role, "no advance" * (not row.advances)]
    parts += [f"former secret of {row.former_secret_of}"] if row.former_secret_of else []
    parts += [f"until {row.expires_at:%Y-%m-%d %H:%M} UTC"] if row.expires_at else []
    return ", ".join(filter(None, parts))


def _add(session: Session, caller: Caller, row: TokenRow) -> None:
    session.add(row)
    session.flush()
    audit.record(session, caller, "token_made", row.id, _described(row), row.project)


def create(lab: Lab, caller: Caller, new: NewToken) -> IssuedToken:
    """Make a token, and its project if that is asked for. Only this reply holds the secret."""
    name, token = new.project or caller.project, new_secret(lab)
    if name != caller.project:
        caller.require_lab_admin("make tokens for other projects")
    with lab.database.write() as session:
        making = new.makes_project and not projects.lookup(session, name)
        row = TokenRow(
            project=(projects.add if making else projects.find)(session, caller, name),
            name=new.name,
            role=new.role,
            advances=new.advances,
            digest=digest(token),
            created_at=now(session),
            expires_at=now(session) + timedelta(seconds=new.expires) if new.expires else None,
        )
        _add(session, caller, row)
        issued = IssuedToken(**dict(info(session, row)), token=token, new_project=making)
    log.info("Made the %s token %s for the project %s", row.role, row.id, name)
    return issued


def list_tokens(lab: Lab, caller: Caller) -> TokenList:
    """List tokens. Those of people and CI jobs are many, and are left out once they have ended."""
    used = lab.token_uses.unsaved()
    with lab.database.read() as session:
        current = TokenRow.revoked_at.is_(None) & (TokenRow.expires_at > now(session))
        query = select(TokenRow).where(~_SHORT_LIVED | current).order_by(TokenRow.created_at)
        rows = session.scalars(query).all()
        own = (row for row in rows if caller.manages(row.project_id))
        return TokenList(tokens=[info(session, row, used.get(row.digest)) for row in own])


def _find(session: Session, caller: Caller, token_id: str) -> TokenRow:
    row = session.get(TokenRow, token_id)
    if row is None or not caller.manages(row.project_id):
        # What was given is not repeated, as it may be the token itself.
        hint = "`onnxlab token list` has the ids."
        raise NotFoundError("unknown_token_id", "No token has this id.", hint)
    return row


def _former_secrets(session: Session, row: TokenRow) -> Sequence[TokenRow]:
    query = select(TokenRow).filter_by(former_secret_of=row.id, revoked_at=None)
    return session.scalars(query).all()


def _require_rotatable(session: Session, row: TokenRow) -> None:
    if row.person or row.trust_id:
        message = "This token is a signed-in person's or a CI job's, and ends by itself."
        raise InputError("cannot_rotate", message, "To end it sooner, revoke it.")
    if row.former_secret_of:
        hint = f"Rotate the token itself, {row.former_secret_of}."
        raise InputError("cannot_rotate", "This is a token's former secret.", hint)
    if not is_in_force(session, row):
        message = f"The token {'has expired' if has_expired(session, row) else 'is revoked'}."
        hint = f"Make another with `onnxlab token create --role {row.role}`."
        raise InputError("cannot_rotate", message, hint)


def rotate(lab: Lab, caller: Caller, token_id: str, rotation: Rotation) -> RotatedToken:
    """Give a token a new secret, and keep the old one valid for an overlap.

    A former secret ends with the overlap, the new secret or its own expiry, whichever is first.
    Browsers that signed in with it stay signed in until then.
    """
    token = new_secret(lab)
    with lab.database.write() as session:
        _require_rotatable(session, row := _find(session, caller, token_id))
        former = TokenRow(**{key: getattr(row, key) for key in _OF_SECRET}, former_secret_of=row.id)
        at = now(session)
        lasts = row.expires_at - row.created_at if row.expires_at else None
        lasts = lasts if rotation.expires is None else timedelta(seconds=rotation.expires)
        row.digest, row.created_at, row.last_used_at = digest(token), at, None
        row.expires_at = at + lasts if lasts else None
        session.flush()  # The former digest is free only now.
        former.project = row.project
        session.add(former)
        until = at + timedelta(seconds=rotation.overlap)
        for each in _former_secrets(session, row):
            each.expires_at = min(filter(None, (each.expires_at, row.expires_at, until)))
        session.execute(update(SessionRow).filter_by(token_id=row.id).values(token_id=former.id))
        detail = f"{_described(row)}. The former secret ends {former.expires_at:%Y-%m-%d %H:%M} UTC"
        audit.record(session, caller, "token_rotated", row.id, detail, row.project)
        before = info(session, former, lab.token_uses.unsaved().get(former.digest))
        rotated = RotatedToken(**dict(info(session, row)), token=token, former=before)
    log.info("Rotated the token %s", row.id)
    return rotated


def end(session: Session, row: TokenRow) -> None:
    """End a token within the caller's transaction, with no entry in the audit log."""
    for each in (row, *_former_secrets(session, row)):
        each.revoked_at = each.revoked_at or min(filter(None, (each.expires_at, now(session))))
    enrolment.take_hosts_offline(session, row.id)


def _revoke(session: Session, caller: Caller, row: TokenRow) -> None:
    if is_in_force(session, row):
        audit.record(session, caller, "token_revoked", row.id, _described(row), row.project)
    end(session, row)


def revoke(lab: Lab, caller: Caller, token_id: str) -> TokenInfo:
    """Revoke a token with its former secrets. Revoking a former secret only ends its overlap."""
    with lab.database.write() as session:
        _revoke(session, caller, row := _find(session, caller, token_id))
        revoked = info(session, row)
    log.info("Revoked the token %s", row.id)
    enrolment.withdraw_revoked_logins(lab)
    dispatch(lab)
    return revoked


def register_worker_token(lab: Lab, token: str) -> None:
    """Store the token from ONNXLAB_WORKER_TOKEN, and revoke any that the setting named before."""
    caller = operator(lab)
    with lab.database.write() as session:
        if known := session.scalar(select(TokenRow).filter_by(digest=digest(token))):
            if not is_in_force(session, known) or known.role != "worker":
                log.warning(
                    "ONNXLAB_WORKER_TOKEN is revoked, has expired or is not a worker token. "
                    "Choose a new one."
                )
            return
        for former in session.scalars(select(TokenRow).filter_by(from_settings=True)).all():
            _revoke(session, caller, former)
        row = TokenRow(
            project_id=caller.project_id,
            name="ONNXLAB_WORKER_TOKEN",
            role="worker",
            digest=digest(token),
            from_settings=True,
            created_at=now(session),
        )
        _add(session, caller, row)
    enrolment.withdraw_revoked_logins(lab)


def _newly_expired(session: Session) -> Sequence[TokenRow]:
    query = select(TokenRow).filter_by(revoked_at=None).where(TokenRow.expires_at <= now(session))
    return session.scalars(query).all()


def end_expired(lab: Lab) -> None:
    """Take the hosts of expired tokens offline. The tokens themselves are refused at once."""
    with lab.database.read_without_snapshot() as session:
        if not _newly_expired(session):
            return
    with lab.database.write() as session:
        for row in _newly_expired(session):
            end(session, row)
    enrolment.withdraw_revoked_logins(lab)
    dispatch(lab)


def forget_ended(lab: Lab) -> None:
    """Delete the tokens of people and CI jobs that ended a while ago, with their sessions."""
    # The newest token stays, since a lab whose table is empty is open.
    newest = select(TokenRow.id).order_by(TokenRow.created_at.desc(), TokenRow.id).limit(1)
    with lab.database.write() as session:
        ended = _SHORT_LIVED, TokenRow.revoked_at < now(session) - _ENDED_KEPT
        old = select(TokenRow.id).where(*ended, TokenRow.id != session.scalar(newest))
        session.execute(delete(SessionRow).where(SessionRow.token_id.in_(old)))
        session.execute(delete(TokenRow).where(TokenRow.id.in_(old)))


def withdraw_stale_logins(lab: Lab) -> None:
    """Withdraw the broker logins of hosts that may hold only a former secret of their token.

    These are the hosts that have been silent since that secret ended.
    """
    query = select(HostRow.id, HostRow.broker_secret_hash).distinct()
    query = query.join(TokenRow, TokenRow.former_secret_of == HostRow.enrolled_by)
    query = query.where(HostRow.broker_secret_hash.is_not(None))
    with lab.database.read() as session:
        silent = HostRow.last_seen_at <= TokenRow.revoked_at, HostRow.online_until <= now(session)
        left = session.execute(query.where(*silent)).all()
    for host_id, secret_hash in left:
        lab.broker.expel(host_id)
        same = update(HostRow).filter_by(id=host_id, broker_secret_hash=secret_hash)
        with lab.database.write() as session:
            session.execute(same.values(broker_secret_hash=None))


def save_uses(lab: Lab) -> None:
    """Write tokens' last uses from memory to the database."""
    if not (used := lab.token_uses.unsaved()):
        return
    with lab.database.write() as session:
        for secret_digest, at in used.items():
            is_later = or_(TokenRow.last_used_at.is_(None), TokenRow.last_used_at < at)
            query = update(TokenRow).filter_by(digest=secret_digest).where(is_later)
            session.execute(query.values(last_used_at=at))
    lab.token_uses.forget(used)
