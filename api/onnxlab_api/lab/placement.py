"""Which hosts may take which jobs."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from pydantic import Field
from sqlalchemy import select
from sqlalchemy.orm import Session

from onnxlab.document import Document
from onnxlab.errors import InputError, listing
from onnxlab.hardware.profile import HostProfile
from onnxlab.spec import Spec
from onnxlab.targets import matches, traits
from onnxlab_db.database import now
from onnxlab_db.tables import HostRow


class Wants(Document):
    """What a job asks of a host, besides being in its pool."""

    on: list[str] = Field(default_factory=list)
    software: list[str] = Field(default_factory=list)
    """Those of the providers and runtimes named in the spec that the pool's best host has."""


@dataclass(frozen=True)
class Candidate:
    row: HostRow
    at: datetime

    @property
    def available(self) -> bool:
        return self.row.online_until > self.at and not self.row.drained

    @cached_property
    def traits(self) -> dict[str, str]:
        return traits(self.row.name, HostProfile.model_validate(self.row.profile), self.row.labels)

    @cached_property
    def software(self) -> set[str]:
        runtimes = self.row.runtimes
        found = {f"provider {name}" for runtime in runtimes for name in runtime["providers"]}
        return found | {f"runtime {runtime['name']}" for runtime in runtimes}

    def serves(self, project_id: int) -> bool:
        return self.row.project_id in (None, project_id)

    def fits(self, project_id: int, pool: str | None, wants: Wants) -> bool:
        if not self.serves(project_id) or pool not in (None, self.row.pool):
            return False
        targeted = not wants.on or any(matches(target, self.traits) for target in wants.on)
        return targeted and self.software.issuperset(wants.software)

    def __str__(self) -> str:
        told = (f"{k}={v}" for k, v in self.traits.items() if v and k not in ("name", "pool"))
        return f"{self.row.name} ({', '.join(told)})"


def candidates(session: Session) -> list[Candidate]:
    rows = session.scalars(select(HostRow).filter_by(removed=False).order_by(HostRow.name))
    return [Candidate(row, now(session)) for row in rows]


def _targeted(hosts: list[Candidate], spec: Spec) -> list[Candidate]:
    for target in spec.on:
        if not any(matches(target, host.traits) for host in hosts):
            message = f"No host matches the target {target!r}."
            raise InputError("no_such_target", message, f"The hosts are: {listing(hosts)}.")
    return [host for host in hosts if any(matches(target, host.traits) for target in spec.on)]


def fan_out(hosts: list[Candidate], project_id: int, spec: Spec) -> dict[str | None, Wants]:
    """A job for each pool. With no target and no host online, one for the first host to come."""
    hosts = [host for host in hosts if host.serves(project_id)]
    chosen = _targeted(hosts, spec) if spec.on else [host for host in hosts if host.available]
    named = {f"provider {name}" for name in spec.providers or ()}
    named |= {f"runtime {name}" for name in spec.runtimes or ()}
    jobs: dict[str | None, Wants] = {}
    for host in sorted(chosen, key=lambda host: (len(named & host.software), host.available)):
        jobs[host.row.pool] = Wants(on=spec.on, software=sorted(named & host.software))
    return jobs or {None: Wants()}
