"""Alerts, the channels that they go out through, and their deliveries."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, StringConstraints

from onnxlab.schema.document import Document
from onnxlab.schema.names import PlainName, commit_url, one_line
from onnxlab.schema.profiles import Cause
from onnxlab.schema.results import ComparedMetric

AlertState = Literal["open", "acknowledged", "accepted", "resolved"]
UNRESOLVED: tuple[AlertState, ...] = ("open", "acknowledged")
AlertEvent = Literal["alert.opened", "alert.resolved", "alert.accepted", "channel.test"]
ChannelKind = Literal["apprise", "webhook"]
DeliveryState = Literal["waiting", "delivered", "failed"]


class MetricChange(Document):
    """A change in another metric than the latency."""

    metric: ComparedMetric
    """What has changed."""
    unit: str
    """The unit of the two figures."""
    base_value: float | None
    """The figure before the change."""
    candidate_value: float | None
    """The figure after it."""
    change_pct: float | None
    """The change, in percent."""
    change_low_pct: float | None
    """The lower end of the change's interval. Null if the change is exact."""
    change_high_pct: float | None
    """The upper end of that interval."""


class AlertFinding(Document):
    """One thing that went wrong, and where."""

    rule: str
    """The code of a gate's reason, such as `slower` or `over_budget`, or a rule of a watch."""
    message: str
    """What went wrong, for people to read."""
    change_pct: float | None = None
    """The change in the median latency, in percent. Null if the rule is about something else."""
    change_low_pct: float | None = None
    """The lower end of the change's interval."""
    change_high_pct: float | None = None
    """The upper end of the change's interval."""
    base_ms: float | None = None
    """The latency before the change."""
    candidate_ms: float | None = None
    """The latency after the change."""
    increase: MetricChange | None = None
    """For the rules `increased` and `increased_since_pinned`: what has risen, and how far."""
    host: str | None = None
    """The name of the host that measured it."""
    hardware: str | None = None
    """That host's hardware, in words."""
    cell: str | None = None
    """The pool, configuration and scenario concerned, joined by slashes."""
    result: str | None = None
    """The id of the result in the alert's run, whose comparisons say more."""
    causes: list[Cause] = Field(default_factory=list)
    """What caused a change in latency, the largest cause first."""
    unexplained_ms: float | None = None
    """The part of the change that no cause accounts for."""


class NewAlert(AlertFinding):
    """What an alert says. The fields that it shares with a finding are those of its worst
    finding."""

    cause: str
    """A key for what caused the alert. A name has at most one unresolved alert for each cause."""
    title: str
    """The alert in one line."""
    commit: str | None = None
    """The commit that is to blame, if it is known."""
    after_commit: str | None = None
    """Set if the lab cannot tell which commit is to blame: it is one of those after this one, up
    to `commit`."""
    repository: str | None = None
    """The web address of the repository that holds the commit."""
    run: str | None = None
    """The id of the run that found the problem."""
    changed: list[str] = Field(default_factory=list)
    """What is different from before: the model, a runtime, a driver or the host."""
    findings: list[AlertFinding] = Field(default_factory=list)
    """All that was found, the worst first."""


class StateChange(Document):
    """Who changed an alert's state, when and why."""

    at: datetime
    """When the state changed."""
    by: str | None = None
    """The name of a token, or its id. Null if the lab did it."""
    reason: str = ""
    """Why, in their own words. May be empty."""


class Delivery(Document):
    """One message to one channel, with the attempts to send it."""

    id: str
    """The message's id, which is the same in every attempt. A webhook gets it as `webhook-id`."""
    channel: str
    """The channel's name."""
    event: AlertEvent
    """What the message reports."""
    state: DeliveryState
    """Whether the message is still to be sent, has arrived, or was given up."""
    attempts: int
    """How often sending has been tried."""
    created_at: datetime
    """When the event happened."""
    next_attempt_at: datetime | None
    """When sending will be tried again. Null once the delivery has ended."""
    ended_at: datetime | None
    """When the message arrived, or was given up."""
    error: str | None
    """Why the latest failed attempt failed."""


class AlertSummary(NewAlert):
    """An alert, without its deliveries."""

    id: str
    """The alert's id."""
    project: str
    """The project that the alert belongs to."""
    name: str
    """The name of the model concerned."""
    state: AlertState
    """An alert that is `open` or `acknowledged` still needs attention."""
    opened_at: datetime
    """When the alert was opened."""
    acknowledged: StateChange | None
    """Who acknowledged the alert, if anyone did."""
    closed: StateChange | None
    """Who accepted or resolved the alert, if anyone did."""

    @property
    def commit_url(self) -> str | None:
        """The commit's page, or that of the commits among which the cause is."""
        url = commit_url(self.repository, self.commit)
        if url and commit_url(self.repository, self.after_commit):
            return f"{self.repository}/compare/{self.after_commit}...{self.commit}"
        return url


class Alert(AlertSummary):
    """An alert, with the messages that were sent about it."""

    deliveries: list[Delivery]
    """One for each event and channel."""


class AlertPage(Document):
    """One page of a list of alerts."""

    alerts: list[AlertSummary]
    """The alerts, the newest first."""
    next: str | None
    """Pass it as `before` to get the next page."""


class Message(Document):
    """The body of a webhook."""

    type: AlertEvent
    """What happened."""
    timestamp: datetime
    """When it happened, which is the same in every attempt to send the message."""
    title: str
    """The event in one line."""
    text: str
    """The event in full, as plain text."""
    url: str | None
    """The alert's page. Null from a lab that lasts for one command."""
    data: AlertSummary | None
    """The alert as it was at the event. Null in a test message."""


class NewChannel(Document, extra="forbid", hide_input_in_errors=True):
    """A request to add a channel for alerts."""

    name: PlainName
    """What the channel is to be called in its project."""
    url: Annotated[
        str,
        StringConstraints(strip_whitespace=True, min_length=1, max_length=4000),
        AfterValidator(one_line),
    ] = Field(repr=False)
    """Where messages go: http:// or https:// for a signed webhook, and else an Apprise URL."""


class Channel(Document):
    """A place to which a project's alerts are sent. Its URL is never shown."""

    name: str
    """The channel's name in its project."""
    kind: ChannelKind
    """Whether messages go out through Apprise, or as a signed webhook."""
    service: str
    """As much of the URL as is safe to show."""
    created_at: datetime
    """When the channel was added."""
    waiting: int
    """How many messages are still to be sent."""
    error: str | None
    """Why the channel is disabled, or why the latest attempt to send failed."""


class IssuedChannel(Channel):
    """A channel that has just been added."""

    secret: str | None = Field(repr=False)
    """The key with which a webhook's bodies are signed. It is shown only this once."""


class ChannelList(Document):
    """A project's channels."""

    channels: list[Channel]
    """All of the project's channels."""


class ChannelCheck(Document):
    """What came of a test message."""

    delivered: bool
    """Whether the test message arrived."""
    error: str | None
    """Why it did not arrive."""
