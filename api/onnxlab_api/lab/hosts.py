"""Hosts join, say that they are alive, and leave."""

from typing import Literal

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from onnxlab.errors import InputError, NotFoundError
from onnxlab.protocol import PROTOCOL_VERSION, Enrolment, Welcome
from onnxlab_api.lab import states
from onnxlab_api.lab.context import Lab
from onnxlab_api.lab.dispatch import dispatch
from onnxlab_db.database import now
from onnxlab_db.tables import AttemptRow, HostRow, JobRow
from onnxlab_workers.broker import queue_name


def find_host(session: Session, host_id: str) -> HostRow:
    if host := session.get(HostRow, host_id):
        return host
    raise NotFoundError("unknown_host", "The lab does not know this host.", "Restart its worker.")


def _release_work(session: Session, host_id: str, state: Literal["lost", "returned"]) -> None:
    for attempt in session.scalars(select(AttemptRow).filter_by(host_id=host_id, state="running")):
        states.take_back(attempt, state, now(session))
    offers = update(JobRow).filter_by(state="queued", offered_to=host_id)
    session.execute(offers.values(offered_to=None, offered_at=None))


def enrol(lab: Lab, enrolment: Enrolment) -> Welcome:
    if enrolment.protocol != PROTOCOL_VERSION:
        message = f"The worker speaks protocol {enrolment.protocol}, the lab {PROTOCOL_VERSION}."
        raise InputError("protocol_mismatch", message, "Upgrade whichever is older.")
    login = lab.broker.new_login(enrolment.host_id)
    lab.broker.reset_queue(enrolment.host_id)
    if login.secret_hash:
        lab.broker.admit(enrolment.host_id, login.secret_hash)
    with lab.database.write() as session:
        host = HostRow(
            id=enrolment.host_id,
            name=enrolment.name,
            pool=enrolment.profile.pool,
            profile=enrolment.profile.model_dump(),
            runtimes=[runtime.model_dump() for runtime in enrolment.runtimes],
            labels=enrolment.labels,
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
    return Welcome(broker_url=login.url, queue=queue, heartbeat_s=lab.periods.host_beat_s)


def keep_online(lab: Lab, host_id: str) -> None:
    with lab.database.write() as session:
        host = find_host(session, host_id)
        host.last_seen_at, host.online_until = now(session), now(session) + lab.periods.online
        host.removed = False
    if host.broker_secret_hash:
        lab.broker.admit(host_id, host.broker_secret_hash)


def leave(lab: Lab, host_id: str) -> None:
    with lab.database.write() as session:
        find_host(session, host_id).online_until = now(session)
        _release_work(session, host_id, "returned")
    dispatch(lab)
