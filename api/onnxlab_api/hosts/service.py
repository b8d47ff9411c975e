"""Lists, prices, calibrates, drains and removes hosts."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Select, func, select, tuple_
from sqlalchemy.orm import Session, undefer

from onnxlab.errors import ConflictError, InputError, NotFoundError, choices_hint, listing
from onnxlab.schema.hosts import HostInfo, HostList, HostState
from onnxlab.schema.results import Progress
from onnxlab_api.access.permissions import Caller
from onnxlab_api.context import Lab
from onnxlab_api.runs.dispatch import dispatch
from onnxlab_api.runs.placement import HostSnapshot
from onnxlab_db.database import now
from onnxlab_db.tables import AttemptRow, HostRow, JobRow, NameRow, RunRow, VersionRow

_DERIVED = {"state", "run", "survey"}


class Activity(NamedTuple):
    """What a busy host is measuring, and how far it has got."""

    subject: str
    """The name that is being checked, or else the model's file name."""
    progress: Progress | None


def _state(host: HostSnapshot, *, busy: bool) -> HostState:
    if host.row.online_until <= host.at:
        return "offline"
    if host.row.drained:
        return "draining" if busy else "drained"
    return "busy" if busy else "idle"


def _infos(
    session: Session, project_id: int, hosts: list[HostSnapshot], *, calibrations: bool = True
) -> list[HostInfo]:
    query = select(AttemptRow.host_id, RunRow.id, RunRow.project_id).join(AttemptRow.job)
    query = query.join(JobRow.run).where(AttemptRow.state == "running")
    runs = {
        host_id: run_id if owner == project_id else None
        for host_id, run_id, owner in session.execute(query.order_by(AttemptRow.started_at))
    }
    return [
        HostInfo.model_validate(
            {
                **{key: getattr(host.row, key) for key in HostInfo.model_fields.keys() - _DERIVED},
                "state": _state(host, busy=host.row.id in runs),
                "survey": host.row.survey if calibrations else None,
                "run": runs.get(host.row.id),
            }
        )
        for host in hosts
    ]


def _visible(caller: Caller) -> Select[HostRow]:
    query = select(HostRow).filter_by(removed=False).order_by(HostRow.name, HostRow.id)
    serving = HostRow.project_id.is_(None) | (HostRow.project_id == caller.project_id)
    return query if caller.manages_lab else query.where(serving)


def _snapshots(session: Session, query: Select[HostRow]) -> list[HostSnapshot]:
    return [HostSnapshot(row, now(session)) for row in session.scalars(query)]


def find_named(session: Session, caller: Caller, name: str) -> HostSnapshot:
    """Return a host by its id, or by a name that no other host has."""
    found = _snapshots(
        session, _visible(caller).where((HostRow.id == name) | (HostRow.name == name))
    )
    if not found:
        hint = choices_hint(name, (row.name for row in session.scalars(_visible(caller))), "hosts")
        raise NotFoundError("unknown_host", f"There is no host {name!r}.", hint)
    if found[1:]:
        infos = _infos(session, caller.project_id, found)
        told = (f"{i.id} ({i.state}, seen {i.last_seen_at:%Y-%m-%d %H:%M} UTC)" for i in infos)
        hint = f"Give the id of one: {listing(told)}."
        raise InputError("ambiguous_host", f"{len(found)} hosts are named {name!r}.", hint)
    return found[0]


def _managed(session: Session, caller: Caller, name: str) -> HostSnapshot:
    host = find_named(session, caller, name)
    if host.row.project_id is None:
        caller.require_lab_admin("change a host that serves every project")
    return host


def all_hosts(lab: Lab, caller: Caller) -> list[HostInfo]:
    """Return every host that the caller sees, without the calibrations, which are large."""
    with lab.database.read() as session:
        hosts = _snapshots(session, _visible(caller))
        return _infos(session, caller.project_id, hosts, calibrations=False)


def list_hosts(lab: Lab, caller: Caller, limit: int, after: str | None = None) -> HostList:
    query = _visible(caller).options(undefer(HostRow.survey)).limit(limit + 1)
    with lab.database.read() as session:
        if after:
            last = find_named(session, caller, after).row
            query = query.where(tuple_(HostRow.name, HostRow.id) > (last.name, last.id))
        hosts = _snapshots(session, query)
        more = hosts[limit - 1].row.id if hosts[limit:] else None
        return HostList(hosts=_infos(session, caller.project_id, hosts[:limit]), next=more)


def activities(lab: Lab, hosts: Sequence[HostInfo]) -> dict[str, Activity]:
    """Return what each busy host is doing, by the host's id."""
    subject = func.coalesce(NameRow.name, RunRow.file_name)
    query = select(AttemptRow.host_id, subject, AttemptRow.progress).select_from(AttemptRow)
    query = (
        query.where(AttemptRow.state == "running")
        .join(AttemptRow.job)
        .join(JobRow.run)
        .outerjoin(RunRow.version)
    )
    query = query.outerjoin(VersionRow.name).order_by(AttemptRow.started_at)
    query = query.where(RunRow.id.in_([host.run for host in hosts if host.run]))
    with lab.database.read() as session:
        rows = session.execute(query).all()
    return {id_: Activity(name, Progress(**at) if at else None) for id_, name, at in rows}


def get_host(lab: Lab, caller: Caller, name: str) -> HostInfo:
    with lab.database.read() as session:
        return _infos(session, caller.project_id, [find_named(session, caller, name)])[0]


def request_calibration(lab: Lab, caller: Caller, name: str) -> HostInfo:
    """Mark a host for calibration. Its worker learns of that at the next heartbeat."""
    with lab.database.write() as session:
        host = _managed(session, caller, name)
        host.row.survey_asked = True
        return _infos(session, caller.project_id, [host])[0]


def set_price(lab: Lab, caller: Caller, name: str, hourly_price: float | None) -> HostInfo:
    with lab.database.write() as session:
        host = _managed(session, caller, name)
        host.row.hourly_price = hourly_price
        return _infos(session, caller.project_id, [host])[0]


def set_drained(lab: Lab, caller: Caller, name: str, *, drained: bool) -> HostInfo:
    """Stop or resume giving jobs to a host. This lasts through restarts of its worker."""
    with lab.database.write() as session:
        host = _managed(session, caller, name)
        host.row.drained = drained
        (info,) = _infos(session, caller.project_id, [host])
    dispatch(lab)
    return info


def remove_host(lab: Lab, caller: Caller, name: str) -> None:
    """Remove an offline host, so that targets stop waiting for it.

    Its results stay, and the host returns if its worker starts again.
    """
    with lab.database.write() as session:
        host = _managed(session, caller, name)
        if host.row.online_until > host.at:
            raise ConflictError("host_online", f"{name!r} is online.", "Stop its worker first.")
        host.row.removed = True
    if host.row.broker_secret_hash:
        lab.broker.expel(host.row.id)
