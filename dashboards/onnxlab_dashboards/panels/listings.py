"""Runs and alerts, as tables."""

from collections.abc import Sequence

from onnxlab.report.alerts import change
from onnxlab.report.listings import time_left, waiting_text
from onnxlab.report.verdict import short_commit
from onnxlab.schema.alerts import AlertSummary
from onnxlab.schema.runs import Job, Run, RunSummary
from onnxlab.schema.wording import ABSENT
from onnxlab_dashboards.panels import cells
from onnxlab_dashboards.view import Cell, Sheet, href


def _subject(run: RunSummary) -> Cell:
    return Cell(run.name or run.model.file_name, url=href("runs", run.id))


def runs_sheet(runs: Sequence[RunSummary], empty: str) -> Sheet:
    rows = [
        [
            *(_subject(run), Cell(run.kind), cells.run_state(run)),
            cells.model_id(run.model.id, run.name),
            *(cells.when(run.created_at), cells.when(run.ended_at), Cell(run.id, tone="quiet")),
        ]
        for run in runs
    ]
    return Sheet(
        ["run of", "kind", "state", "model", "submitted", "ended", "id"], rows, empty=empty
    )


def job_status(job: Job) -> str:
    if job.waiting:
        return waiting_text(job.waiting)
    if job.state != "running" or not job.progress:
        return f"{job.state} on {job.host}" if job.host else job.state
    return f"{job.progress.stage} on {job.host}{time_left(job.progress)}"


def queue_sheet(runs: Sequence[Run]) -> Sheet:
    rows = [
        [_subject(run), Cell(run.kind), Cell(job.state), Cell(job_status(job))]
        for run in runs
        for job in run.jobs
        if job.state in ("queued", "running")
    ]
    return Sheet(["run of", "kind", "state", "now"], rows, empty="Nothing is running or waiting.")


def _opened(alert: AlertSummary) -> str:
    return cells.when(alert.opened_at).text + (f", on {alert.host}" if alert.host else "")


def _commit(alert: AlertSummary) -> Cell:
    earlier = alert.after_commit
    note = f"or an earlier one after {short_commit(earlier)}" if earlier else ""
    return Cell(short_commit(alert.commit or ABSENT), alert.commit, alert.commit_url or "", note)


def alerts_sheet(alerts: Sequence[AlertSummary], empty: str) -> Sheet:
    rows = [
        [
            Cell(alert.title, url=href("alerts", alert.id), note=_opened(alert)),
            cells.word(alert.state),
            Cell(change(alert) or ABSENT, alert.change_pct),
            _commit(alert),
        ]
        for alert in alerts
    ]
    return Sheet(["alert", "state", "change", "commit"], rows, frozenset({2}), empty)
