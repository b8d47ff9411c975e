"""The gauges for Prometheus: queues, hosts, alerts and latencies.

All are read from the database, so that replicas agree.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import islice, product
from typing import Any, get_args

from prometheus_client import CollectorRegistry, Gauge, generate_latest
from sqlalchemy import ColumnElement, Select, case, func, select, true
from sqlalchemy.orm import Session, aliased

from onnxlab.schema.alerts import UNRESOLVED
from onnxlab.schema.hosts import HostState
from onnxlab.schema.runs import OPEN_STATES
from onnxlab.schema.spec import Priority
from onnxlab_api.access.permissions import Caller
from onnxlab_api.context import Lab
from onnxlab_api.hosts.service import all_hosts
from onnxlab_api.monitoring.result_summaries import CELL_LABELS, ResultSummary
from onnxlab_db.database import now
from onnxlab_db.tables import (
    AttemptRow,
    JobRow,
    Json,
    NameRow,
    ProjectRow,
    RunRow,
    VersionRow,
)
from onnxlab_db.tables.alerts import AlertRow, ChannelRow, DeliveryRow
from onnxlab_db.tables.series import WatchRunRow

MAX_SERIES = 1000
_MAX_RESULTS = 10 * MAX_SERIES
_MAX_AGE = timedelta(days=30)
_SERIES = ("project", "name", "branch", "model", "pool", "runtime", *CELL_LABELS)
_FIGURES = {
    "p50": "The median latency in the series' latest result.",
    "p50_low": "The low end of its 95% interval.",
    "p50_high": "The high end of its 95% interval.",
}


def _seen_by(caller: Caller) -> ColumnElement[bool]:
    return true() if caller.manages_lab else ProjectRow.id == caller.project_id


def _add_queues(registry: CollectorRegistry, session: Session, caller: Caller) -> None:
    jobs = Gauge("onnxlab_jobs", "Open jobs.", ["project", "priority", "state"], registry=registry)
    about = "Since the oldest run with a queued job was submitted."
    age = Gauge("onnxlab_queue_age_seconds", about, ["project", "priority"], registry=registry)
    projects = session.scalars(select(ProjectRow.name).where(_seen_by(caller)))
    for project, priority, state in product(projects, get_args(Priority), OPEN_STATES):
        jobs.labels(project, priority, state).set(0)
        age.labels(project, priority).set(0)
    groups = ProjectRow.name, RunRow.priority, JobRow.state
    query = select(*groups, func.count(), func.min(RunRow.created_at)).select_from(JobRow)
    query = query.join(JobRow.run).join(RunRow.project).group_by(*groups)
    query = query.where(JobRow.state.in_(OPEN_STATES), _seen_by(caller))
    for project, priority, state, count, oldest in session.execute(query):
        jobs.labels(project, priority, state).set(count)
        if state == "queued":
            age.labels(project, priority).set((now(session) - oldest).total_seconds())


def _add_hosts(registry: CollectorRegistry, lab: Lab, caller: Caller) -> None:
    gauge = Gauge("onnxlab_hosts", "Hosts.", ["host", "pool", "state"], registry=registry)
    for host, state in product(all_hosts(lab, caller), get_args(HostState)):
        gauge.labels(host.name, host.pool, state).inc(host.state == state)


def _add_alerts(registry: CollectorRegistry, session: Session, caller: Caller) -> None:
    alerts = Gauge("onnxlab_alerts", "Unresolved alerts.", ["project", "state"], registry=registry)
    about = "Messages about alerts that are still to go out."
    waiting = Gauge("onnxlab_waiting_deliveries", about, ["project"], registry=registry)
    projects = select(ProjectRow.id, ProjectRow.name).where(_seen_by(caller))
    unresolved = select(func.count()).select_from(AlertRow).join(AlertRow.name)
    unsent = select(func.count()).select_from(DeliveryRow).join(DeliveryRow.channel)
    for project_id, project in session.execute(projects).all():
        for state in UNRESOLVED:
            query = unresolved.where(NameRow.project_id == project_id, AlertRow.state == state)
            alerts.labels(project, state).set(session.scalars(query).one())
        query = unsent.where(ChannelRow.project_id == project_id, DeliveryRow.state == "waiting")
        waiting.labels(project).set(session.scalars(query).one())


def _labelled_attempts() -> Select[*tuple[Any, ...]]:
    """Select the attempts of benchmarks and of landed versions, with their labels."""
    file_name = case((RunRow.kind == "bench", RunRow.file_name))
    named = (func.coalesce(c, "") for c in (NameRow.name, VersionRow.target_branch, file_name))
    query = select(AttemptRow.id, AttemptRow.ended_at, ProjectRow.name, *named, JobRow.pool)
    query = query.join(AttemptRow.job).join(JobRow.run).join(RunRow.project)
    query = query.outerjoin(WatchRunRow, WatchRunRow.run_id == RunRow.id)
    check = aliased(VersionRow)
    query = query.outerjoin(check, check.run_id == RunRow.id)
    measured = VersionRow.id == func.coalesce(check.id, WatchRunRow.version_id)
    query = query.outerjoin(VersionRow, measured).outerjoin(VersionRow.name)
    return query.where((RunRow.kind == "bench") | VersionRow.landed)


def _recent(
    lab: Lab, session: Session, caller: Caller
) -> Iterator[tuple[list[str], ResultSummary, datetime]]:
    """Yield recent results, the newest first, with the labels and the end of their attempts."""
    recent = AttemptRow.ended_at > now(session) - _MAX_AGE
    query = _labelled_attempts().where(_seen_by(caller), recent)
    query = query.order_by(AttemptRow.ended_at.desc(), AttemptRow.id).limit(_MAX_RESULTS)
    rows = session.execute(query).all()
    found = lab.result_summaries.of(session, caller.project_id, [row.id for row in rows])
    for (_, at, *names), summaries in zip(rows, found, strict=True):
        yield from ((names, summary, at) for summary in summaries)


def _latest(
    lab: Lab, session: Session, caller: Caller
) -> Iterator[tuple[tuple[str, ...], Json, datetime]]:
    """Yield each series' latest result if it has a figure. An older one must not stand in."""
    seen = set()
    for names, summary, at in islice(_recent(lab, session, caller), _MAX_RESULTS):
        if summary.plain and (labels := (*names, *summary.labels)) not in seen:
            seen.add(labels)
            if summary.latency_ms:
                yield labels, summary.latency_ms, at


def _add_latencies(registry: CollectorRegistry, lab: Lab, session: Session, caller: Caller) -> None:
    def gauge(name: str, about: str) -> Gauge:
        return Gauge(f"onnxlab_latency_{name}_seconds", about, _SERIES, registry=registry)

    figures = {name: gauge(name, about) for name, about in _FIGURES.items()}
    measured = gauge("timestamp", "When it was measured.")
    for labels, latency_ms, at in islice(_latest(lab, session, caller), MAX_SERIES):
        measured.labels(*labels).set(at.timestamp())
        for name, figure in figures.items():
            if latency_ms[name] is not None:
                figure.labels(*labels).set(latency_ms[name] / 1000)


def exposition(lab: Lab, caller: Caller) -> bytes:
    """Return all the gauges that the caller may see, in Prometheus' text format."""
    registry = CollectorRegistry()
    _add_hosts(registry, lab, caller)
    with lab.database.read() as session:
        _add_queues(registry, session, caller)
        _add_alerts(registry, session, caller)
        _add_latencies(registry, lab, session, caller)
    return generate_latest(registry)
