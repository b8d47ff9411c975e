"""Opens one alert for all the confirmed change points that have the same cause."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from onnxlab.gate.cells import is_of_model
from onnxlab.schema.alerts import UNRESOLVED, AlertFinding, NewAlert, StateChange
from onnxlab.schema.gate import increase_code
from onnxlab.schema.profiles import Cause
from onnxlab.schema.results import LATENCY
from onnxlab.schema.runs import Run
from onnxlab.schema.series import SetupChange
from onnxlab_api.alerts import lifecycle
from onnxlab_api.alerts.findings import metric_change, without_repeats
from onnxlab_api.watch import wording
from onnxlab_db.tables import VersionRow
from onnxlab_db.tables.alerts import AlertRow
from onnxlab_db.tables.series import ChangePointRow


def adopt_acceptance(change: ChangePointRow) -> None:
    """Mark a change point as accepted if its alert is. People accept alerts, not change points."""
    if change.state == "alerted" and change.alert and change.alert.state == "accepted":
        change.state, change.due_at = "accepted", None


def resolve(session: Session, change: ChangePointRow, why: str) -> None:
    """Resolve a change point, and its alert if no other change point keeps that open."""
    change.state, change.due_at = "resolved", None
    others = select(ChangePointRow.id).filter_by(alert_id=change.alert_id, state="alerted")
    if change.alert and not session.scalar(others.limit(1)):
        lifecycle.resolve_alert(session, change.series.name, change.alert.cause, why)


def _causes(change: ChangePointRow) -> set[tuple[str, ...]]:
    """Return what a change point may share with others of its alert.

    The other metrics share alerts with each other, but not with the latency, whose alert must be
    neither hidden in theirs nor kept open by them.
    """
    series = change.series
    if change.metric != LATENCY:
        causes = {(each["kind"], each["after"]) for each in change.changed}
        causes = causes or {("unknown", series.pool)}
        return {("increase", *each) for each in (*causes, (series.pool, change.point.run_id))}
    if change.runtime_change:  # Whatever else changed with it has no part in this step.
        return {("compared runtime", change.runtime_change.after)}
    recorded: set[tuple[str, ...]] = {
        (each["kind"], series.target_branch if each["kind"] == "model" else each["after"])
        for each in change.changed
    }
    moment = (series.pool, change.point.run_id, change.direction)
    return {moment, *(recorded or {("unknown", series.pool)})}


def _covers(alert: AlertRow, change: ChangePointRow) -> bool:
    """Return whether an alert can take in a change point with the same cause.

    An accepted alert can too, as some cells show a step only after it has been accepted.
    """
    if alert.state == "accepted":
        closed_at = StateChange.model_validate(alert.closed).at
        # A version's size was the same before a cell first showed it.
        since = change.point.version.run.created_at if is_of_model(change.metric) else None
        return (since or change.point.at) < closed_at
    return alert.state in UNRESOLVED


def _known_alert(session: Session, change: ChangePointRow) -> AlertRow | None:
    query = select(ChangePointRow).join(ChangePointRow.alert)
    query = query.where(AlertRow.name_id == change.series.name_id, AlertRow.state != "resolved")
    related = (other.alert for other in session.scalars(query) if _causes(other) & _causes(change))
    return next((alert for alert in related if alert and _covers(alert, change)), None)


def _gate_has_alerted(session: Session, change: ChangePointRow) -> bool:
    """Return whether a pinned baseline has already caught these small steps adding up."""
    if not change.base_version_id:
        return False
    query = select(AlertRow).filter_by(name_id=change.series.name_id)
    query = query.where(AlertRow.version_id > change.base_version_id, AlertRow.state != "resolved")
    wanted = increase_code(change.metric, "pinned"), wording.cell(change.series)
    return any(
        (finding["rule"], finding["cell"]) == wanted
        and (finding.get("increase") or {"metric": LATENCY})["metric"] == change.metric
        for alert in session.scalars(query)
        for finding in alert.document["findings"]
    )


def _of_environment(change: ChangePointRow) -> list[Cause]:
    """Name a changed environment as the cause. The old one is gone, so nothing more is known."""
    changed = [SetupChange(**each) for each in change.changed]
    if not (change.step and changed) or any(each.kind == "model" for each in changed):
        return []
    message = f"The environment changed: {'; '.join(map(str, changed))}."
    change_ms = change.step["after"] - change.step["before"]
    return [Cause(kind="environment", message=message, change_ms=change_ms)]


def _finding(run: Run, change: ChangePointRow) -> AlertFinding:
    series = change.series
    job = next(job for job in run.jobs if job.pool == series.pool)
    own = (r for r in run.results if r.job == job.id and r.side in (None, "candidate"))
    cell = wording.cell(series)
    result = next((result.id for result in own if cell.endswith(result.cell)), None)
    where = {"host": job.host, "hardware": series.hardware, "cell": cell, "result": result}
    message = f"{wording.subject(series)} on {job.host}: {wording.message(change)}"
    if change.metric != LATENCY:
        message = wording.message(change) if is_of_model(change.metric) else message
        increase = metric_change(change)
        return AlertFinding(rule="increased", message=message, increase=increase, **where)
    found = (c for c in run.comparisons if c.candidate == result and c.change_ms is not None)
    compared = next(found, None) if change.interleaved else None
    rule = "stopped_running" if change.direction == "stopped" else "change_point"
    return AlertFinding(
        rule="quality" if change.finding == "quality_lost" else rule,
        message=message,
        change_pct=change.change_pct,
        change_low_pct=change.change_low_pct,
        change_high_pct=change.change_high_pct,
        base_ms=change.base_value,
        candidate_ms=change.candidate_value,
        **where,
        causes=compared.causes if compared else _of_environment(change),
        unexplained_ms=compared and compared.unexplained_ms,
    )


def _open(
    session: Session, version: VersionRow, run: Run, group: list[ChangePointRow]
) -> AlertRow | None:
    findings = without_repeats([_finding(run, change) for change in group])
    worst, name = findings[0], version.name.name
    if worst.increase and not group[0].step:  # A check measured it, and its commit is to blame.
        version = group[0].point.version
    where = "" if is_of_model(group[0].metric) else f" on {worst.host}"
    changed = (str(SetupChange(**each)) for change in group for each in change.changed)
    new = NewAlert(
        **dict(worst),
        cause=f"watch:{group[0].id}",
        title=f"{name} {wording.headline(group[0])}{where}",
        commit=version.commit,
        repository=version.repository,
        run=run.id,
        changed=[*dict.fromkeys(changed)],
        findings=findings,
    )
    return lifecycle.open_alert(session, version.name, new)


def _join(alert: AlertRow, run: Run, change: ChangePointRow) -> None:
    known = map(AlertFinding.model_validate, alert.document["findings"])
    findings = without_repeats([*known, _finding(run, change)])
    alert.document = alert.document | {"findings": [f.model_dump(mode="json") for f in findings]}
    change.alert, change.state = alert, "alerted"
    adopt_acceptance(change)


def raise_alerts(
    session: Session, version: VersionRow, run: Run, confirmed: list[ChangePointRow]
) -> None:
    """Add each confirmed change point to the alert for its cause, or open one."""
    session.flush()
    groups: list[list[ChangePointRow]] = []
    for change in sorted(confirmed, key=lambda c: (c.direction != "stopped", -(c.change_pct or 0))):
        if change.series.advisory and not is_of_model(change.metric):
            change.note = f"{change.note} The host is advisory.".strip()
        elif _gate_has_alerted(session, change):
            change.note = "A failed check has already opened an alert for this."
        elif alert := _known_alert(session, change):
            _join(alert, run, change)
        elif related := [g for g in groups if any(_causes(c) & _causes(change) for c in g)]:
            related[0].append(change)
        else:
            groups.append([change])
    for group in groups:
        alert = _open(session, version, run, group)
        for change in group if alert else ():
            change.alert, change.state = alert, "alerted"
