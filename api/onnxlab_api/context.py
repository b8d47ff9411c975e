"""The `Lab`, which the API's rules work with: its storage, broker, settings and caches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from ipaddress import IPv4Network, IPv6Network

from onnxlab.schema.tokens import Role
from onnxlab_api.access.identity_provider import IdentityProvider
from onnxlab_api.access.issuers import Issuers
from onnxlab_api.access.keys import Keys
from onnxlab_api.access.rates import Rates, TokenUses
from onnxlab_api.models.parser_queue import ParserQueue
from onnxlab_api.runs.events import RunWaiters
from onnxlab_api.runs.offer_rounds import OfferRounds
from onnxlab_db.database import Database
from onnxlab_db.store import Store
from onnxlab_workers.broker import Sender


@dataclass(frozen=True)
class Periods:
    """The lab's timeouts and heartbeat intervals, all in proportion to a lease."""

    lease: timedelta = timedelta(seconds=30)
    """How long a worker keeps a job without renewing its claim."""

    @property
    def online(self) -> timedelta:
        """How long a heartbeat keeps a host online.

        This is shorter than a lease, so that a dead host is not offered the job that it has lost.
        """
        return self.lease * 0.8

    @property
    def offer(self) -> timedelta:
        """How long a host has to claim a job that it was offered."""
        return self.lease / 3

    @property
    def host_beat_s(self) -> float:
        """The time between a host's heartbeats."""
        return self.lease.total_seconds() / 4

    @property
    def tick_s(self) -> float:
        """The time between renewals of a lease, and the least between rounds of the reaper."""
        return self.lease.total_seconds() / 10


@dataclass(frozen=True)
class Lab:
    """One server's handle on a lab. Several such replicas may share a database and a store."""

    database: Database
    store: Store
    broker: Sender
    keys: Keys
    transient: bool = False
    """Whether the lab lives for one command. Such a lab starts only the runs that it is given."""
    periods: Periods = field(default_factory=Periods)
    max_queued_jobs: int = 1000
    """The most jobs that one project may have waiting."""
    keep_files: timedelta | None = None
    """How long a file is kept after its last use. None keeps it for good."""
    own_tokens: Mapping[str, Role] = field(default_factory=dict)
    """The roles of this process's and its local worker's tokens, by hash. Neither is stored."""
    public_url: str | None = None
    """Where people find the lab's pages, for the links in alerts."""
    repeat_disturbed: bool = True
    """Whether a result that other work disturbed is measured again once a host is quiet."""
    channel_networks: Sequence[IPv4Network | IPv6Network] = ()
    """The private addresses that channels may send to."""
    project_store_bytes: int | None = None
    """Each project's share of the store. With None, it follows from the disk's size."""
    allow_unconfined: bool = False
    """Whether other people's models are parsed on a machine that cannot confine the parser."""
    identity_provider: IdentityProvider | None = None
    """The OpenID Connect provider by which people sign in, if there is one."""
    issuers: Issuers = field(default_factory=Issuers)
    parser_queue: ParserQueue = field(default_factory=ParserQueue)
    rates: Rates = field(default_factory=Rates)
    token_uses: TokenUses = field(default_factory=TokenUses)
    run_waiters: RunWaiters = field(default_factory=RunWaiters)
    offer_rounds: OfferRounds = field(default_factory=OfferRounds)

    def close(self) -> None:
        self.broker.close()
        self.store.close()
        self.database.close()
