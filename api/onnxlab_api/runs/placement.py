"""Which hosts may take which jobs."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from pydantic import Field
from sqlalchemy import select
from sqlalchemy.orm import Session

from onnxlab.errors import InputError, listing
from onnxlab.schema import throughput
from onnxlab.schema.document import Document
from onnxlab.schema.host_profile import HostProfile
from onnxlab.schema.spec import Spec
from onnxlab.schema.targets import matches, traits
from onnxlab_db.database import now
from onnxlab_db.tables import HostRow


class HostRequirements(Document):
    """What a job asks of a host, besides being in its pool."""

    on: list[str] = Field(default_factory=list)
    """The targets, of which a host must match one. With none, any host does."""
    software: list[str] = Field(default_factory=list)
    """The providers and runtimes in the spec that the pool's best host has."""
    avoid: list[str] = Field(default_factory=list)
    """The ids of hosts that tried the job in vain, and get it only if no other is available."""


@dataclass(frozen=True)
class HostSnapshot:
    """A host as it is at one moment, to which jobs are matched."""

    row: HostRow
    at: datetime

    @property
    def available(self) -> bool:
        """Whether the host is online and not drained. It may still be busy."""
        return self.row.online_until > self.at and not self.row.drained

    @cached_property
    def traits(self) -> dict[str, str]:
        """The keys and values that a target such as `arch=arm64` is matched with."""
        return traits(self.row.name, HostProfile.model_validate(self.row.profile), self.row.labels)

    @cached_property
    def software(self) -> set[str]:
        runtimes = self.row.runtimes
        found = {f"provider {name}" for runtime in runtimes for name in runtime["providers"]}
        return found | {f"runtime {runtime['name']}" for runtime in runtimes}

    def serves(self, project_id: int) -> bool:
        return self.row.project_id in (None, project_id)

    def fits(self, project_id: int, pool: str | None, wants: HostRequirements) -> bool:
        """Return whether the host could run such a job, whatever its state."""
        if not self.serves(project_id) or pool not in (None, self.row.pool):
            return False
        targeted = not wants.on or any(matches(target, self.traits) for target in wants.on)
        return targeted and self.software.issuperset(wants.software)

    def __str__(self) -> str:
        told = (f"{k}={v}" for k, v in self.traits.items() if v and k not in ("name", "pool"))
        return f"{self.row.name} ({', '.join(told)})"


def known_hosts(session: Session) -> list[HostSnapshot]:
    """Return all the lab's hosts. They are read only once in a transaction."""
    if "candidates" not in session.info:
        rows = session.scalars(select(HostRow).filter_by(removed=False).order_by(HostRow.name))
        session.info["candidates"] = [HostSnapshot(row, now(session)) for row in rows]
    return [*session.info["candidates"]]


def pool_price(session: Session, project_id: int, pool: str | None) -> throughput.Price | None:
    """Return the hourly price by which a pool's costs are worked out, if a host has one."""
    return throughput.pool_price(
        throughput.Price(host.row.hourly_price, host.row.name, host.available)
        for host in known_hosts(session)
        if host.serves(project_id) and host.row.pool == pool and host.row.hourly_price
    )


class PlannedJob(NamedTuple):
    """A job that is about to be queued: its pool, and what it asks of a host."""

    pool: str | None
    wants: HostRequirements
    advisory: bool = False


def _matching(hosts: list[HostSnapshot], targets: list[str]) -> list[HostSnapshot]:
    return [host for host in hosts if any(matches(target, host.traits) for target in targets)]


def _targeted(hosts: list[HostSnapshot], targets: list[str]) -> list[HostSnapshot]:
    for target in targets:
        if not _matching(hosts, [target]):
            message = f"No host matches the target {target!r}."
            raise InputError("no_such_target", message, f"The hosts are: {listing(hosts)}.")
    return _matching(hosts, targets)


def _by_pool(
    hosts: list[HostSnapshot], spec: Spec, on: list[str]
) -> dict[str | None, HostRequirements]:
    named = {f"provider {name}" for name in spec.providers or ()}
    named |= {f"runtime {name}" for name in spec.runtimes or ()}
    jobs: dict[str | None, HostRequirements] = {}
    for host in sorted(hosts, key=lambda host: (len(named & host.software), host.available)):
        jobs[host.row.pool] = HostRequirements(on=on, software=sorted(named & host.software))
    return jobs


def fan_out(
    hosts: list[HostSnapshot], project_id: int, spec: Spec
) -> dict[str | None, HostRequirements]:
    """Plan a job for each pool or, with no target and no host online, one for any host."""
    hosts = [host for host in hosts if host.serves(project_id)]
    chosen = _targeted(hosts, spec.on) if spec.on else [host for host in hosts if host.available]
    return _by_pool(chosen, spec, spec.on) or {None: HostRequirements()}


def fan_out_gate(
    hosts: list[HostSnapshot],
    project_id: int,
    spec: Spec,
    *,
    offline_too: bool,
    awaits_unknown_hosts: bool,
) -> list[PlannedJob]:
    """Plan the required and the advisory jobs of a comparison or a check.

    With `offline_too` and no target, every pool is required, even one that is offline. With
    `awaits_unknown_hosts`, a target that no host matches gets a job, which fails if none comes.
    """
    hosts = [host for host in hosts if host.serves(project_id)]
    advisers = _matching(hosts, spec.advisory)
    unmatched = [
        target for target in spec.on if awaits_unknown_hosts and not _matching(hosts, [target])
    ]
    if spec.on:
        chosen = _targeted(hosts, [target for target in spec.on if target not in unmatched])
    else:
        chosen = [
            host for host in hosts if host not in advisers and (offline_too or host.available)
        ]
        if advisers and not chosen:
            message = "Every host is advisory, so none could decide the gate."
            raise InputError("no_required_host", message, "Name a required one with --on.")
    required = _by_pool(chosen, spec, spec.on)
    shares = [PlannedJob(pool, wants) for pool, wants in required.items()]
    shares += [PlannedJob(None, HostRequirements(on=[target])) for target in unmatched]
    awake = [host for host in advisers if host.available and host.row.pool not in required]
    advisory = [PlannedJob(*each, True) for each in _by_pool(awake, spec, spec.advisory).items()]
    return (shares or [PlannedJob(None, HostRequirements())]) + advisory
