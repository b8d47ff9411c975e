"""Alerts and channels in plain text: as messages, as listings, and in full."""

from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import quote

from onnxlab.gate.wording import from_to
from onnxlab.report.causes import cause_text, rest_text
from onnxlab.report.listings import plain_table
from onnxlab.report.outline import Line, Section
from onnxlab.report.table import Table
from onnxlab.report.verdict import by_whom, short_commit
from onnxlab.schema.alerts import Alert, AlertFinding, AlertPage, AlertSummary, ChannelList, Stamp
from onnxlab.schema.values import Valued
from onnxlab.schema.wording import counted, local_time, printable

_MOST_CAUSES = 2
_LEADS = {"resolved": "Resolved: ", "accepted": "Accepted: "}


class Passage(NamedTuple):
    """One line of a message. Channels treat a link apart from text that users wrote."""

    text: str
    link: str = ""


def change(finding: AlertFinding) -> str:
    if finding.change_pct is None:
        return ""
    low, high = finding.change_low_pct, finding.change_high_pct
    interval = "" if low is None or high is None else f" ({low:+.1f}% to {high:+.1f}%)"
    return Valued(f"{finding.change_pct:+.1f}%{interval}", finding.change_pct, "%", (low, high))


def change_in_full(finding: AlertFinding) -> str:
    """With the two times whose ratio it is."""
    return change(finding) + from_to(finding.base_ms, finding.candidate_ms)


def blamed(alert: AlertSummary) -> str:
    """The commit that is to blame, or the commits among which it is."""
    commit = short_commit(alert.commit or "")
    if alert.after_commit:
        return f"one of those after {short_commit(alert.after_commit)}, up to {commit}"
    return commit


def _commit_line(alert: AlertSummary) -> str:
    return f"Commit: {blamed(alert) if alert.after_commit else alert.commit}"


def _clipped(text: str, most: int = 200) -> str:
    """Some services refuse a long message, or cut off its end, where the link is."""
    text = printable(" ".join(text.split()))
    return text if len(text) <= most else f"{text[: most - 3]}..."


def _link(url: str | None) -> str:
    return quote(url or "", safe=":/%")


def _step(what: str, step: Stamp) -> str:
    return f"{what.capitalize()}{by_whom(step.by)}{': ' if step.reason else '.'}{step.reason}"


def _facts(alert: AlertSummary) -> Iterator[str]:
    if figures := change_in_full(alert):
        yield f"Change: {figures}"
    if hardware := ", ".join(filter(None, [alert.host, alert.hardware])):
        yield f"Hardware: {hardware}"
    yield from (f"Cause: {cause_text(cause)}" for cause in alert.causes[:_MOST_CAUSES])
    if alert.unexplained_ms:
        yield rest_text(alert.unexplained_ms, alert.causes, alert.change_pct)
    if alert.changed:
        yield f"What changed: {'; '.join(alert.changed)}"
    more = len(alert.findings) - 1
    yield f"Rule: {alert.rule}" + (f", and {counted(more, 'more finding')}" if more > 0 else "")


def message(alert: AlertSummary, url: str | None) -> tuple[str, list[Passage]]:
    """A title and a body. `url` is the alert's page, if the lab stays up to serve it."""
    if alert.closed:
        lead = [_step(alert.state, alert.closed), f"It was: {alert.message}"]
    else:
        lead = [alert.message]
    passages = [Passage(_clipped(text, 400 // len(lead) + 100)) for text in lead]
    passages += [Passage(_clipped(text)) for text in _facts(alert)]
    if alert.commit:
        passages.append(Passage(_clipped(_commit_line(alert), 72), _link(alert.commit_url)))
    passages.append(Passage(f"Details: onnxlab alerts show {alert.id}"))
    if url:
        passages[-1] = Passage("Details:", url)
    return _clipped(_LEADS.get(alert.state, "") + alert.title), passages


def trial(channel: str, url: str | None) -> tuple[str, list[Passage]]:
    where = Passage("Alerts:", url) if url else Passage("To list them: onnxlab alerts")
    return "A test from onnxlab", [Passage(f"The channel {channel} will get alerts."), where]


def alerts_section(page: AlertPage) -> Section:
    header = ["id", "state", "name", "rule", "change", "host", "commit", "opened"]
    rows = [
        [
            *(one.id, one.state, one.name, one.rule, change(one), one.host or ""),
            *(blamed(one), local_time(one.opened_at)),
        ]
        for one in page.alerts
    ]
    notes = [Line(f"For older ones: --before {page.next}", "quiet")] if page.next else []
    notes += [] if rows else [Line("There are no such alerts.")]
    return Section("Alerts", [plain_table(header, rows), *filter(None, [notes])])


def deliveries(alert: Alert) -> Table | list[Line]:
    if not alert.deliveries:
        return [
            Line(
                "No channel was told. Add one under Settings or with `onnxlab channels add`.",
                "quiet",
            )
        ]
    header = ["channel", "event", "state", "attempts", "next attempt", "last error"]
    rows = [
        [
            *(one.channel, one.event, one.state, str(one.attempts)),
            *(local_time(one.next_attempt_at), one.error or ""),
        ]
        for one in alert.deliveries
    ]
    return plain_table(header, rows)


def steps(alert: AlertSummary) -> list[str]:
    taken = (("acknowledged", alert.acknowledged), (alert.state, alert.closed))
    return [f"{local_time(step.at)} {_step(what, step)}" for what, step in taken if step]


def alert_section(alert: Alert) -> Section:
    history = [f"Alert {alert.id} is {alert.state}. It opened at {local_time(alert.opened_at)}."]
    history += steps(alert)
    facts = list(_facts(alert))
    facts += [f"{_commit_line(alert)} {alert.commit_url or ''}".strip()] if alert.commit else []
    facts += [f"Run: {alert.run}"] if alert.run else []
    parts: list[list[Line] | Table] = [
        [Line(printable(text)) for text in history],
        [Line(printable(finding.message), "error") for finding in alert.findings],
        [Line(printable(text)) for text in facts],
    ]
    return Section(printable(alert.title), [*parts, deliveries(alert)])


def channels_section(found: ChannelList) -> Section:
    rows = [
        [one.name, one.kind, one.service, str(one.waiting), one.error or ""]
        for one in found.channels
    ]
    notes = [] if rows else [Line("There are no channels. Add one with `onnxlab channels add`.")]
    header = ["name", "kind", "service", "waiting", "last error"]
    return Section("Channels", [plain_table(header, rows), *filter(None, [notes])])
