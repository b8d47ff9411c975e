"""Alerts in words: as messages to channels, in lists, and in full."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple
from urllib.parse import quote

from onnxlab.gate.wording import from_to
from onnxlab.report import cells
from onnxlab.report.results.causes import cause_text, unexplained_text
from onnxlab.report.runs.verdict import by_whom, short_commit
from onnxlab.report.sections import Line, Part, Section, listing_section, listing_table, small_print
from onnxlab.report.table import Cell, Table
from onnxlab.schema.alerts import (
    Alert,
    AlertFinding,
    AlertPage,
    AlertSummary,
    ChannelList,
    MetricChange,
    StateChange,
)
from onnxlab.schema.metrics import COMPARED_METRICS
from onnxlab.schema.wording import ABSENT, counted, local_time, printable

_MAX_CAUSES = 2
_TITLE_PREFIXES = {"resolved": "Resolved: ", "accepted": "Accepted: "}


class Passage(NamedTuple):
    """One line of a message. Channels treat a link apart from text that users wrote."""

    text: str
    link: str = ""


def _label(increase: MetricChange) -> str:
    known = COMPARED_METRICS.get(increase.metric)  # A newer lab may track others.
    return known.label if known else increase.metric


def increase_headline(increase: MetricChange) -> str:
    """Return what an alert's title says of a name, such as `has 12.0% higher peak memory`."""
    return f"has {increase.change_pct:.1f}% higher {_label(increase)}"


def change_cell(finding: AlertFinding) -> Cell:
    """Return the change that was found, with its interval and, unless it is latency, its metric."""
    found = finding.increase or finding
    if found.change_pct is None:
        return Cell(ABSENT)
    low, high = found.change_low_pct, found.change_high_pct
    interval = "" if low is None or high is None else f" ({low:+.1f}% to {high:+.1f}%)"
    cell = cells.change(found.change_pct)
    what = f"{_label(finding.increase)} " if finding.increase else ""
    return replace(cell, text=what + cell.text + interval, bounds=(low, high))


def change_in_full(finding: AlertFinding) -> str:
    """Return the change with the two figures that it came from, or nothing if there is none."""
    if of := finding.increase:
        return change_cell(finding).text + from_to(of.base_value, of.candidate_value, of.unit)
    change = "" if finding.change_pct is None else change_cell(finding).text
    return change + from_to(finding.base_ms, finding.candidate_ms)


def blamed_commits(alert: AlertSummary) -> str:
    """Name the commit that is to blame, or the range of commits that holds it."""
    commit = short_commit(alert.commit or "")
    if alert.after_commit:
        return f"one of those after {short_commit(alert.after_commit)}, up to {commit}"
    return commit


def _commit_line(alert: AlertSummary) -> str:
    return f"Commit: {blamed_commits(alert) if alert.after_commit else alert.commit}"


def _clipped(text: str, most: int = 200) -> str:
    """Shorten text to one line.

    Some services refuse a long message, or cut off its end, where the link is.
    """
    text = printable(" ".join(text.split()))
    return text if len(text) <= most else f"{text[: most - 3]}..."


def _quoted_url(url: str | None) -> str:
    return quote(url or "", safe=":/%")


def _step_text(what: str, step: StateChange) -> str:
    return f"{what.capitalize()}{by_whom(step.by)}{': ' if step.reason else '.'}{step.reason}"


def _details(alert: AlertSummary) -> Iterator[str]:
    if figures := change_in_full(alert):
        yield f"Change: {figures}"
    if hardware := ", ".join(filter(None, [alert.host, alert.hardware])):
        yield f"Hardware: {hardware}"
    yield from (f"Cause: {cause_text(cause)}" for cause in alert.causes[:_MAX_CAUSES])
    if alert.unexplained_ms:
        yield unexplained_text(alert.unexplained_ms, alert.causes, alert.change_pct)
    if alert.changed:
        yield f"What changed: {'; '.join(alert.changed)}"
    more = len(alert.findings) - 1
    yield f"Rule: {alert.rule}" + (f", and {counted(more, 'more finding')}" if more > 0 else "")


def alert_message(alert: AlertSummary, url: str | None) -> tuple[str, list[Passage]]:
    """Return the title and the body of the message that announces an alert.

    `url` is the alert's page, if the lab stays up to serve it.
    """
    if alert.closed:
        lead = [_step_text(alert.state, alert.closed), f"It was: {alert.message}"]
    else:
        lead = [alert.message]
    passages = [Passage(_clipped(text, 400 // len(lead) + 100)) for text in lead]
    passages += [Passage(_clipped(text)) for text in _details(alert)]
    if alert.commit:
        passages.append(Passage(_clipped(_commit_line(alert), 72), _quoted_url(alert.commit_url)))
    passages.append(Passage(f"Details: onnxlab alerts show {alert.id}"))
    if url:
        passages[-1] = Passage("Details:", url)
    return _clipped(_TITLE_PREFIXES.get(alert.state, "") + alert.title), passages


def trial_message(channel: str, url: str | None) -> tuple[str, list[Passage]]:
    """Return the title and the body of the message that tests a channel."""
    where = Passage("Alerts:", url) if url else Passage("To list them: onnxlab alerts")
    return "A test from onnxlab", [Passage(f"The channel {channel} will get alerts."), where]


def alerts_section(page: AlertPage) -> Section:
    header = ["id", "state", "name", "rule", "change", "host", "commit", "opened"]
    rows = [
        [
            *(one.id, one.state, one.name, one.rule, change_cell(one).text, one.host or ""),
            *(blamed_commits(one), local_time(one.opened_at)),
        ]
        for one in page.alerts
    ]
    table = listing_table(header, rows, "There are no such alerts.")
    return listing_section("Alerts", table, page.next)


def deliveries_table(alert: Alert) -> Table | list[Line]:
    """Return the channels to which an alert was sent, or a line that says there were none."""
    if not alert.deliveries:
        return small_print(
            "No channel was told. Add one under Settings or with `onnxlab channels add`."
        )
    header = ["channel", "event", "state", "attempts", "next attempt", "last error"]
    rows = [
        [
            *(one.channel, one.event, one.state, str(one.attempts)),
            *(local_time(one.next_attempt_at), one.error or ""),
        ]
        for one in alert.deliveries
    ]
    return listing_table(header, rows)


def answers(alert: AlertSummary) -> list[str]:
    """Say who acknowledged or closed an alert, when and why."""
    taken = (("acknowledged", alert.acknowledged), (alert.state, alert.closed))
    return [f"{local_time(step.at)} {_step_text(what, step)}" for what, step in taken if step]


def alert_section(alert: Alert) -> Section:
    history = [f"Alert {alert.id} is {alert.state}. It opened at {local_time(alert.opened_at)}."]
    history += answers(alert)
    facts = list(_details(alert))
    facts += [f"{_commit_line(alert)} {alert.commit_url or ''}".strip()] if alert.commit else []
    facts += [f"Run: {alert.run}"] if alert.run else []
    parts: list[Part] = [
        [Line(text) for text in history],
        [Line(finding.message, "error") for finding in alert.findings],
        [Line(text) for text in facts],
    ]
    return Section(alert.title, [*parts, deliveries_table(alert)])


def channels_section(found: ChannelList) -> Section:
    rows = [
        [one.name, one.kind, one.service, str(one.waiting), one.error or ""]
        for one in found.channels
    ]
    header = ["name", "kind", "service", "waiting", "last error"]
    empty = "There are no channels. Add one with `onnxlab channels add`."
    return listing_section("Channels", listing_table(header, rows, empty))
