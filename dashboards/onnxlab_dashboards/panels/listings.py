"""Runs and alerts, as tables."""

from collections.abc import Sequence

from onnxlab.report import cells
from onnxlab.report.cells import href
from onnxlab.report.lab.alerts import change_cell
from onnxlab.report.lab.listings import time_left, waiting_text
from onnxlab.report.runs.verdict import short_commit
from onnxlab.report.table import Cell, Table
from onnxlab.schema.alerts import AlertSummary
from onnxlab.schema.runs import Job, Run, RunSummary
from onnxlab.schema.wording import ABSENT
from onnxlab_dashboards.panels import naming


def _subject(run: RunSummary) -> Cell:
    return Cell(run.name or run.model.file_name, url=href("runs", run.id))


def runs_table(runs: Sequence[RunSummary], empty: str) -> Table:
    rows = [
        [
            *(_subject(run), Cell(run.kind), naming.run_state(run)),
            naming.model_id(run.model.id, run.name),
            *(cells.when(run.created_at), cells.when(run.ended_at), Cell(run.id, tone="quiet")),
        ]
        for run in runs
    ]
    return Table(
        ["run of", "kind", "state", "model", "submitted", "ended", "id"], rows, empty=empty
    )


def job_status(job: Job) -> str:
    """Say what a job is waiting for, or what it is doing on which host."""
    if job.waiting:
        return waiting_text(job.waiting)
    if job.state != "running" or not job.progress:
        return f"{job.state} on {job.host}" if job.host else job.state
    return f"{job.progress.stage} on {job.host}{time_left(job.progress)}"


def queue_table(runs: Sequence[Run]) -> Table:
    rows = [
        [_subject(run), Cell(run.kind), Cell(job.state), Cell(job_status(job))]
        for run in runs
        for job in run.jobs
        if job.state in ("queued", "running")
    ]
    return Table(["run of", "kind", "state", "now"], rows, empty="Nothing is running or waiting.")


def _opened(alert: AlertSummary) -> str:
    return cells.when(alert.opened_at).text + (f", on {alert.host}" if alert.host else "")


def _commit(alert: AlertSummary) -> Cell:
    earlier = alert.after_commit
    note = f"or an earlier one after {short_commit(earlier)}" if earlier else ""
    return Cell(short_commit(alert.commit or ABSENT), alert.commit, alert.commit_url or "", note)


def alerts_table(alerts: Sequence[AlertSummary], empty: str) -> Table:
    rows = [
        [
            Cell(alert.title, url=href("alerts", alert.id), note=_opened(alert)),
            naming.state(alert.state),
            change_cell(alert),
            _commit(alert),
        ]
        for alert in alerts
    ]
    return Table(["alert", "state", "change", "commit"], rows, empty=empty)
