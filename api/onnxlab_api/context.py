"""What every rule of the lab works with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from ipaddress import IPv4Network, IPv6Network

from onnxlab.schema.tokens import Role
from onnxlab_api.access.keys import Keys
from onnxlab_api.access.rates import Rates, TokenUses
from onnxlab_api.models.parser_queue import ParserTurns
from onnxlab_api.monitoring.result_summaries import ResultSummaries
from onnxlab_api.runs.events import RunWaiters
from onnxlab_db.database import Database
from onnxlab_db.store import Store
from onnxlab_workers.broker import Sender


@dataclass(frozen=True)
class Periods:
    """How long things last, all in proportion to a lease."""

    lease: timedelta = timedelta(seconds=30)

    @property
    def online(self) -> timedelta:
        """Shorter than a lease, so that a dead host is not offered the job that it has lost."""
        return self.lease * 0.8

    @property
    def offer(self) -> timedelta:
        return self.lease / 3

    @property
    def host_beat_s(self) -> float:
        return self.lease.total_seconds() / 4

    @property
    def tick_s(self) -> float:
        """Between renewals of a lease, and at least between rounds of the reaper."""
        return self.lease.total_seconds() / 10


@dataclass(frozen=True)
class Lab:
    database: Database
    store: Store
    broker: Sender
    keys: Keys
    transient: bool = False
    """Lives for one command, so it starts only the runs that it is given itself."""
    periods: Periods = field(default_factory=Periods)
    max_queued_jobs: int = 1000
    """For each project."""
    keep_files: timedelta | None = None
    """How long a file outlasts its last use. None: for good."""
    own_tokens: Mapping[str, Role] = field(default_factory=dict)
    """By hash: those of this process and its local worker. They are stored nowhere."""
    public_url: str | None = None
    """Where people find its pages, for the links in alerts."""
    repeat_disturbed: bool = True
    """Whether it measures a disturbed result again, once a host is quiet."""
    channel_networks: Sequence[IPv4Network | IPv6Network] = ()
    """The private addresses that channels may send to."""
    project_store_bytes: int | None = None
    """Each project's share of the store. None: it follows from the disk."""
    allow_unconfined: bool = False
    """Whether it reads other people's models on a machine that cannot confine the reader."""
    parser_turns: ParserTurns = field(default_factory=ParserTurns)
    rates: Rates = field(default_factory=Rates)
    token_uses: TokenUses = field(default_factory=TokenUses)
    run_waiters: RunWaiters = field(default_factory=RunWaiters)
    result_summaries: ResultSummaries = field(default_factory=ResultSummaries)

    def close(self) -> None:
        self.broker.close()
        self.database.close()
