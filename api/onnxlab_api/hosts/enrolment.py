"""Lets hosts join the lab, stay online and leave, and manages their logins at the broker."""

import logging
from typing import Literal

from sqlalchemy import Row, select, update
from sqlalchemy.orm import Session

from onnxlab.errors import ConflictError, InputError, NotFoundError, UnreachableError
from onnxlab.schema.calibration import HostCalibration
from onnxlab.schema.protocol import PROTOCOL_VERSION, Enrolment, EnrolmentReply, HeartbeatReply
from onnxlab.schema.tokens import ANYONE, OWN
from onnxlab_api.access.permissions import Caller, ForbiddenError, require_in_force
from onnxlab_api.context import Lab
from onnxlab_api.runs import states
from onnxlab_api.runs.dispatch import dispatch
from onnxlab_db.database import clock, now
from onnxlab_db.tables import AttemptRow, HostRow, JobRow, TokenRow
from onnxlab_workers.broker import queue_name

log = logging.getLogger(__name__)


def find_host(session: Session, host_id: str, caller: Caller | None = None) -> HostRow:
    """Return a host by its id. With a `caller`, only one that the caller's token enrolled."""
    if caller:
        require_in_force(session, caller.id)
    host = session.get(HostRow, host_id)
    if host and (caller is None or host.enrolled_by == caller.id):
        return host
    raise NotFoundError("unknown_host", "The lab does not know this host.", "Restart its worker.")


def require_own_host(lab: Lab, caller: Caller, host_id: str) -> None:
    """Refuse a host that the caller's token did not enrol."""
    with lab.database.read_without_snapshot() as session:
        find_host(session, host_id, caller)


def require_own_attempt(lab: Lab, caller: Caller, attempt_id: str) -> None:
    """Refuse an attempt that is not on a host of the caller's token."""
    query = select(HostRow.enrolled_by).join(AttemptRow).where(AttemptRow.id == attempt_id)
    with lab.database.read_without_snapshot() as session:
        if session.scalar(query) != caller.id:
            raise ConflictError("lease_lost", "No host of this token has such an attempt.")


def _require_free(session: Session, caller: Caller, host_id: str) -> None:
    """Refuse to enrol another token's host, until an admin removes it or revokes that token."""
    require_in_force(session, caller.id)
    host = session.get(HostRow, host_id)
    if host is None or host.removed or caller.id in (host.enrolled_by, ANYONE, OWN):
        return
    if token := session.get(TokenRow, host.enrolled_by):
        held = token.revoked_at is None
    else:
        held = host.enrolled_by == OWN and host.online_until > now(session)
    if held or not (caller.lab_wide or host.project_id == caller.project_id):
        hint = f"Use that token, or have an admin run `onnxlab hosts remove {host_id}` first."
        raise ForbiddenError("host_taken", "This host joined with another token.", hint)


def _release_work(session: Session, host_id: str, state: Literal["lost", "returned"]) -> None:
    """Queue a host's running jobs again, and withdraw the offers that it has."""
    for attempt in session.scalars(select(AttemptRow).filter_by(host_id=host_id, state="running")):
        states.take_back(attempt, state, now(session))
    offers = update(JobRow).filter_by(state="queued", offered_to=host_id)
    session.execute(offers.values(offered_to=None, offered_at=None))


def enrol(lab: Lab, caller: Caller, enrolment: Enrolment) -> EnrolmentReply:
    """Add or update a host as its worker starts, and return its queue and login at the broker."""
    if enrolment.protocol != PROTOCOL_VERSION:
        message = f"The worker speaks protocol {enrolment.protocol}, the lab {PROTOCOL_VERSION}."
        raise InputError("protocol_mismatch", message, "Upgrade whichever is older.")
    with lab.database.read() as session:  # Before its queue and login are touched.
        _require_free(session, caller, enrolment.host_id)
    login = lab.broker.new_login(enrolment.host_id)
    lab.broker.reset_queue(enrolment.host_id)
    if login.secret_hash:
        lab.broker.admit(enrolment.host_id, login.secret_hash)
    with lab.database.write() as session:
        _require_free(session, caller, enrolment.host_id)
        host = HostRow(
            id=enrolment.host_id,
            name=enrolment.name,
            pool=enrolment.profile.pool,
            profile=enrolment.profile.model_dump(),
            runtimes=[runtime.model_dump() for runtime in enrolment.runtimes],
            survey=enrolment.survey and enrolment.survey.model_dump(mode="json"),
            labels=enrolment.labels,
            project_id=None if caller.lab_wide else caller.project_id,
            enrolled_by=caller.id,
            broker_secret_hash=login.secret_hash,
            last_seen_at=now(session),
            online_until=now(session) + lab.periods.online,
            removed=False,
        )
        session.merge(host)
        # A worker enrols as it starts, so whatever this host was doing is gone.
        _release_work(session, host.id, "lost")
    dispatch(lab)
    queue = queue_name(host.id)
    return EnrolmentReply(broker_url=login.url, queue=queue, heartbeat_s=lab.periods.host_beat_s)


def _extend_online_period(
    lab: Lab, caller: Caller, host_id: str, *, busy: bool
) -> Row[str | None] | None:
    """Handle the usual heartbeat in one statement, which need not wait for other writers.

    The host must be online, with no calibration requested. A revocation takes its hosts offline, so
    this cannot undo one.
    """
    query = update(HostRow).filter_by(id=host_id, enrolled_by=caller.id, survey_asked=False)
    with lab.database.update_one_row() as session:
        query = query.where(HostRow.online_until > (at := clock(session)))
        query = query.values(last_seen_at=at, online_until=at + lab.periods.online, busy=busy)
        return session.connection().execute(query.returning(HostRow.broker_secret_hash)).first()


def keep_online(
    lab: Lab, caller: Caller, host_id: str, *, idle: bool = False, busy: bool = False
) -> HeartbeatReply:
    """Handle a host's heartbeat. The reply may ask it to calibrate, or tell of unread offers."""
    if extended := _extend_online_period(lab, caller, host_id, busy=busy):
        reply, secret_hash = HeartbeatReply(), extended.broker_secret_hash
    else:
        with lab.database.write() as session:
            host = find_host(session, host_id, caller)
            host.last_seen_at, host.online_until = now(session), now(session) + lab.periods.online
            reply, secret_hash = HeartbeatReply(survey=host.survey_asked), host.broker_secret_hash
            host.removed = host.survey_asked = False
            host.busy = busy
    if secret_hash:
        lab.broker.admit(host_id, secret_hash)
    if idle:
        reply.unread_offers = lab.broker.unread(host_id)
    return reply


def set_calibration(lab: Lab, caller: Caller, host_id: str, calibration: HostCalibration) -> None:
    with lab.database.write() as session:
        find_host(session, host_id, caller).survey = calibration.model_dump(mode="json")


def leave(lab: Lab, caller: Caller, host_id: str) -> None:
    """Take a host offline as its worker stops, and queue its jobs again."""
    with lab.database.write() as session:
        find_host(session, host_id, caller).online_until = now(session)
        _release_work(session, host_id, "returned")
    dispatch(lab)


def take_hosts_offline(session: Session, token_id: str) -> None:
    """Take a revoked token's hosts offline. After the commit, call `withdraw_revoked_logins`."""
    for host in session.scalars(select(HostRow).filter_by(enrolled_by=token_id)):
        host.online_until = min(host.online_until, now(session))
        _release_work(session, host.id, "returned")


def withdraw_revoked_logins(lab: Lab) -> None:
    """Withdraw the broker logins of hosts whose tokens are revoked.

    This is repeated until a lease has passed, since the broker may be down, or a heartbeat under
    way may admit the host again.
    """
    query = select(HostRow, TokenRow.revoked_at).join(TokenRow, TokenRow.id == HostRow.enrolled_by)
    query = query.where(TokenRow.revoked_at.is_not(None), HostRow.broker_secret_hash.is_not(None))
    with lab.database.read() as session:
        revoked, settled = session.execute(query).all(), now(session) - lab.periods.lease
    for host, revoked_at in revoked:
        try:
            lab.broker.expel(host.id)
        except UnreachableError as error:
            log.warning("The login of %s will be withdrawn later. %s", host.name, error.message)
            return
        if revoked_at and revoked_at < settled:
            same = update(HostRow).filter_by(id=host.id, enrolled_by=host.enrolled_by)
            with lab.database.write() as session:
                session.execute(same.values(broker_secret_hash=None))
