"""Browsers' sessions. Each stands for a token, and ends when that does."""

import hmac
import secrets
from datetime import timedelta

from sqlalchemy import delete, select

from onnxlab.errors import InputError
from onnxlab_api.access.permissions import Caller, digest, holder_of, is_in_force
from onnxlab_api.context import Lab
from onnxlab_db.database import now
from onnxlab_db.tables import SessionRow, TokenRow

LASTS = timedelta(days=14)


def begin(lab: Lab, caller: Caller) -> str:
    """Gives the secret for the cookie. The lab keeps its hash."""
    secret = secrets.token_urlsafe(32)
    with lab.database.write() as session:
        token_id = session.scalar(select(TokenRow.id).filter_by(digest=caller.secret_digest))
        if token_id is None:
            message = "A session needs one of the lab's tokens."
            raise InputError("no_token", message, "A lab without tokens needs no sign-in.")
        session.execute(delete(SessionRow).where(SessionRow.expires_at < now(session)))
        until = now(session) + LASTS
        session.add(SessionRow(digest=digest(secret), token_id=token_id, expires_at=until))
    return secret


def end(lab: Lab, secret: str) -> None:
    with lab.database.write() as session:
        session.execute(delete(SessionRow).filter_by(digest=digest(secret)))


def caller_of(lab: Lab, secret: str) -> Caller | None:
    with lab.database.read() as session:
        row = session.get(SessionRow, digest(secret))
        in_force = row and row.expires_at > now(session) and is_in_force(session, row.token)
        return holder_of(row.token) if row and in_force else None


def csrf_proof(secret: str) -> str:
    """Only the lab's own pages are told it, so another site cannot act with the cookie."""
    return hmac.new(secret.encode(), b"csrf", "sha256").hexdigest()
