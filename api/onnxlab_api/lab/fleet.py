"""Listing, calibrating, draining and removing hosts."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from onnxlab.errors import ConflictError, InputError, NotFoundError, choices_hint, listing
from onnxlab.hosts import HostInfo, HostList, HostState
from onnxlab_api.lab.access import Caller
from onnxlab_api.lab.context import Lab
from onnxlab_api.lab.dispatch import dispatch
from onnxlab_api.lab.placement import Candidate, candidates
from onnxlab_db.tables import AttemptRow, JobRow, RunRow

_DERIVED = {"state", "run"}


def _state(host: Candidate, *, busy: bool) -> HostState:
    if host.row.online_until <= host.at:
        return "offline"
    if host.row.drained:
        return "draining" if busy else "drained"
    return "busy" if busy else "idle"


def _infos(session: Session, project_id: int, hosts: list[Candidate]) -> list[HostInfo]:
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
                "run": runs.get(host.row.id),
            }
        )
        for host in hosts
    ]


def _visible(session: Session, caller: Caller) -> list[Candidate]:
    hosts = candidates(session)
    return [host for host in hosts if caller.manages_lab or host.serves(caller.project_id)]


def find_named(session: Session, caller: Caller, name: str) -> Candidate:
    """By its id, or by a name that no other host has."""
    hosts = _visible(session, caller)
    found = [host for host in hosts if name in (host.row.id, host.row.name)]
    if not found:
        hint = choices_hint(name, (host.row.name for host in hosts), "hosts")
        raise NotFoundError("unknown_host", f"There is no host {name!r}.", hint)
    if found[1:]:
        infos = _infos(session, caller.project_id, found)
        told = (f"{i.id} ({i.state}, seen {i.last_seen_at:%Y-%m-%d %H:%M} UTC)" for i in infos)
        hint = f"Give one's id: {listing(told)}."
        raise InputError("ambiguous_host", f"{len(found)} hosts are named {name!r}.", hint)
    return found[0]


def _managed(session: Session, caller: Caller, name: str) -> Candidate:
    host = find_named(session, caller, name)
    if host.row.project_id is None:
        caller.require_lab_admin("change a host that serves every project")
    return host


def list_hosts(lab: Lab, caller: Caller) -> HostList:
    with lab.database.read() as session:
        return HostList(hosts=_infos(session, caller.project_id, _visible(session, caller)))


def get_host(lab: Lab, caller: Caller, name: str) -> HostInfo:
    with lab.database.read() as session:
        return _infos(session, caller.project_id, [find_named(session, caller, name)])[0]


def ask_for_survey(lab: Lab, caller: Caller, name: str) -> HostInfo:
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
    """It lasts through restarts of the host's worker."""
    with lab.database.write() as session:
        host = _managed(session, caller, name)
        host.row.drained = drained
        (info,) = _infos(session, caller.project_id, [host])
    dispatch(lab)
    return info


def remove_host(lab: Lab, caller: Caller, name: str) -> None:
    """Targets stop waiting for it. Its results stay, and it returns if its worker starts again."""
    with lab.database.write() as session:
        host = _managed(session, caller, name)
        if host.row.online_until > host.at:
            raise ConflictError("host_online", f"{name!r} is online.", "Stop its worker first.")
        host.row.removed = True
    if host.row.broker_secret_hash:
        lab.broker.expel(host.row.id)
