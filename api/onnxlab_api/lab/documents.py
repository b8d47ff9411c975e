"""Rows, as the documents that clients see."""

from sqlalchemy.orm import Session

from onnxlab.model.manifest import ModelRef
from onnxlab.runs import Job, Run, RunSummary, Waiting
from onnxlab_api.lab import queue
from onnxlab_db.tables import JobRow, RunRow


def run_summary(row: RunRow) -> RunSummary:
    model = ModelRef(id=row.model.digest, file_name=row.file_name, size_bytes=row.model.size_bytes)
    return RunSummary(
        id=row.id, state=row.state, model=model, created_at=row.created_at, ended_at=row.ended_at
    )


def _job(row: JobRow, waiting: Waiting | None) -> Job:
    latest = row.attempts[-1] if row.attempts and row.state != "queued" else None
    return Job.model_validate(
        {
            "id": row.id,
            "state": row.state,
            "pool": row.pool,
            "attempts": len(row.attempts),
            "waiting": waiting,
            "error": row.error,
            "host": latest and latest.host_name,
            "progress": latest and latest.progress,
            "provisional_results": (latest and latest.provisional_results) or [],
            "environment": latest and latest.environment,
            "inputs": latest and latest.inputs,
        }
    )


def run(session: Session, row: RunRow) -> Run:
    places = queue.places(session, row)
    finished = [job.attempts[-1] for job in row.jobs if job.state == "done"]
    return Run.model_validate(
        {
            **dict(run_summary(row)),
            "project": row.project.name,
            "spec": row.spec,
            "real_samples": row.real_samples,
            "jobs": [_job(job, places.get(job.id)) for job in row.jobs],
            "results": [
                result.document | {"job": attempt.job_id}
                for attempt in finished
                for result in attempt.results
            ],
            "comparisons": [each.document for attempt in finished for each in attempt.comparisons],
        }
    )
