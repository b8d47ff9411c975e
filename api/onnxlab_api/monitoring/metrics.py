"""The gauges for Prometheus: queues, hosts, alerts and latencies.

All are read from the database, so that replicas agree.
"""

from dataclasses import dataclass
from itertools import product
from typing import get_args

from prometheus_client import CollectorRegistry, Gauge, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from sqlalchemy import ColumnElement, func, select, true
from sqlalchemy.orm import Session

from onnxlab.schema.alerts import UNRESOLVED
from onnxlab.schema.hosts import HostState
from onnxlab.schema.runs import OPEN_STATES
from onnxlab.schema.spec import Priority
from onnxlab_api.access.permissions import Caller
from onnxlab_api.context import Lab
from onnxlab_api.hosts.service import all_hosts
from onnxlab_api.monitoring.latencies import FIGURES, LABELS, MAX_AGE, OF_ARCHIVED_NAME
from onnxlab_db.database import now
from onnxlab_db.tables import JobRow, LatestLatencyRow, NameRow, ProjectRow, RunRow
from onnxlab_db.tables.alerts import AlertRow, ChannelRow, DeliveryRow

MAX_SERIES = 1000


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
    unresolved = unresolved.where(NameRow.archived_at.is_(None))
    unsent = select(func.count()).select_from(DeliveryRow).join(DeliveryRow.channel)
    for project_id, project in session.execute(projects).all():
        for state in UNRESOLVED:
            query = unresolved.where(NameRow.project_id == project_id, AlertRow.state == state)
            alerts.labels(project, state).set(session.scalars(query).one())
        query = unsent.where(ChannelRow.project_id == project_id, DeliveryRow.state == "waiting")
        waiting.labels(project).set(session.scalars(query).one())


def _latencies(session: Session, caller: Caller) -> list[Metric]:
    """Return plain lists of samples, since a `Gauge` takes long to make for each series."""

    def gauge(name: str, about: str) -> GaugeMetricFamily:
        labels = "project", *LABELS
        return GaugeMetricFamily(f"onnxlab_latency_{name}_seconds", about, labels=labels)

    figures = {name: gauge(name, about) for name, about in FIGURES.items()}
    measured = gauge("timestamp", "When it was measured.")
    query = select(ProjectRow.name, LatestLatencyRow).join(LatestLatencyRow).where(_seen_by(caller))
    query = query.where(LatestLatencyRow.at > now(session) - MAX_AGE)
    query = query.where(LatestLatencyRow.p50_ms.is_not(None), ~OF_ARCHIVED_NAME)
    query = query.order_by(LatestLatencyRow.at.desc(), LatestLatencyRow.digest).limit(MAX_SERIES)
    for project, row in session.execute(query):
        labels = project, *(row.labels.get(key, "") for key in LABELS)
        measured.add_metric(labels, row.at.timestamp())
        for name, figure in figures.items():
            if (ms := getattr(row, f"{name}_ms")) is not None:
                figure.add_metric(labels, ms / 1000)
    return [*figures.values(), measured]


@dataclass
class _Scrape:
    """A collector of metrics that have already been read."""

    metrics: list[Metric]

    def collect(self) -> list[Metric]:
        return self.metrics


def exposition(lab: Lab, caller: Caller) -> bytes:
    """Return all the gauges that the caller may see, in Prometheus' text format."""
    registry = CollectorRegistry()
    _add_hosts(registry, lab, caller)
    with lab.database.read() as session:
        _add_queues(registry, session, caller)
        _add_alerts(registry, session, caller)
        latencies = _latencies(session, caller)
    return generate_latest(_Scrape([*registry.collect(), *latencies]))
