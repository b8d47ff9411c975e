"""Alerts, the channels that they go out through, and their deliveries."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, StringConstraints

from onnxlab.schema.document import Document
from onnxlab.schema.names import Name, commit_url, one_line
from onnxlab.schema.profiles import Cause

AlertState = Literal["open", "acknowledged", "accepted", "resolved"]
UNRESOLVED: tuple[AlertState, ...] = ("open", "acknowledged")
AlertEvent = Literal["alert.opened", "alert.resolved", "alert.accepted", "channel.test"]
ChannelKind = Literal["apprise", "webhook"]
DeliveryState = Literal["waiting", "delivered", "failed"]


class AlertFinding(Document):
    """What went wrong, and where."""

    rule: str
    """The code of a gate's reason, such as `slower` or `over_budget`, or a rule of a watch."""
    message: str
    change_pct: float | None = None
    """Of the median latency. Null if the rule is about something else."""
    change_low_pct: float | None = None
    change_high_pct: float | None = None
    base_ms: float | None = None
    candidate_ms: float | None = None
    """The two times whose ratio is the change."""
    host: str | None = None
    hardware: str | None = None
    cell: str | None = None
    """The pool and `Result.cell`."""
    result: str | None = None
    """Its id in the alert's run, whose comparisons say more about it."""
    causes: list[Cause] = Field(default_factory=list)
    """Of a change in latency, the largest first."""
    unexplained_ms: float | None = None


class NewAlert(AlertFinding):
    """The fields of a finding are those of the worst."""

    cause: str
    """A name has at most one unresolved alert for each."""
    title: str
    commit: str | None = None
    after_commit: str | None = None
    """Set if the lab cannot tell which commit is to blame: it is one of those after this one, up
    to `commit`."""
    repository: str | None = None
    run: str | None = None
    changed: list[str] = Field(default_factory=list)
    """What is different from before: the model, a runtime, a driver or the host."""
    findings: list[AlertFinding] = Field(default_factory=list)
    """All of them, the worst first. Default: the one that the alert itself is."""


class Stamp(Document):
    at: datetime
    by: str | None = None
    """The name of a token, or its id. Null if the lab did it."""
    reason: str = ""


class Delivery(Document):
    id: str
    """The same in every attempt. A webhook gets it as `webhook-id`."""
    channel: str
    event: AlertEvent
    state: DeliveryState
    attempts: int
    created_at: datetime
    next_attempt_at: datetime | None
    ended_at: datetime | None
    error: str | None
    """Of the last attempt that failed."""


class AlertSummary(NewAlert):
    id: str
    project: str
    name: str
    state: AlertState
    opened_at: datetime
    acknowledged: Stamp | None
    closed: Stamp | None
    """How it came to be accepted or resolved."""

    @property
    def commit_url(self) -> str | None:
        """The commit's page, or that of the commits among which the cause is."""
        url = commit_url(self.repository, self.commit)
        if url and commit_url(self.repository, self.after_commit):
            return f"{self.repository}/compare/{self.after_commit}...{self.commit}"
        return url


class Alert(AlertSummary):
    deliveries: list[Delivery]


class AlertPage(Document):
    alerts: list[AlertSummary]
    """Newest first."""
    next: str | None
    """Pass it as `before` to get the next page."""


class Message(Document):
    """The body of a webhook."""

    type: AlertEvent
    timestamp: datetime
    """Of the event, not of the attempt."""
    title: str
    text: str
    """Plain text."""
    url: str | None
    """The alert's page. Null from a lab that lasts for one command."""
    data: AlertSummary | None
    """As it was at the event. Null in a test."""


class NewChannel(Document, extra="forbid", hide_input_in_errors=True):
    name: Name
    url: Annotated[
        str,
        StringConstraints(strip_whitespace=True, min_length=1, max_length=4000),
        AfterValidator(one_line),
    ] = Field(repr=False)
    """http:// or https:// for a signed webhook, else an Apprise URL."""


class Channel(Document):
    name: str
    kind: ChannelKind
    service: str
    """As much of the URL as is safe to show."""
    created_at: datetime
    waiting: int
    """Deliveries that are still to go out."""
    error: str | None
    """Why it is disabled, or why the latest attempt failed."""


class IssuedChannel(Channel):
    secret: str | None = Field(repr=False)
    """With which a webhook's bodies are signed. Shown this once."""


class ChannelList(Document):
    channels: list[Channel]


class ChannelCheck(Document):
    """What came of a test message."""

    delivered: bool
    error: str | None
