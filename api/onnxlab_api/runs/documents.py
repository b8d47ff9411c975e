"""Rows, as the documents that clients see."""

from sqlalchemy.orm import Session

from onnxlab.jobs.tuning.recommendation import with_recommendation
from onnxlab.schema.manifest import ModelRef
from onnxlab.schema.names import Origin, Version
from onnxlab.schema.runs import Job, Rival, Run, RunSummary, Waiting
from onnxlab_api.runs import waits
from onnxlab_db.tables import JobRow, RivalRow, RunRow, VersionRow


def _model(row: RunRow | RivalRow) -> ModelRef:
    return ModelRef(id=row.model.digest, file_name=row.file_name, size_bytes=row.model.size_bytes)


def version(row: VersionRow) -> Version:
    return Version(
        name=row.name.name,
        run=row.run_id,
        model=_model(row.run),
        created_at=row.run.created_at,
        baseline_since=row.baseline_since,
        outcome=row.run.gate["outcome"] if row.run.gate else None,
        accepted=bool(row.run.gate and row.run.gate["acceptance"]),
        recheck_of=row.recheck_of.run_id if row.recheck_of else None,
        **{key: getattr(row, key) for key in Origin.model_fields},
    )


def _rival(row: RivalRow) -> Rival:
    return Rival(side=row.side, model=_model(row), version=row.version and version(row.version))


def run_summary(row: RunRow) -> RunSummary:
    return RunSummary(
        id=row.id,
        kind=row.kind,
        state=row.state,
        model=_model(row),
        name=row.version.name.name if row.version else None,
        outcome=row.gate["outcome"] if row.gate else None,
        created_at=row.created_at,
        ended_at=row.ended_at,
    )


def _job(row: JobRow, waiting: Waiting | None) -> Job:
    latest = row.attempts[-1] if row.attempts and row.state != "queued" else None
    return Job.model_validate(
        {
            "id": row.id,
            "state": row.state,
            "pool": row.pool,
            "attempts": len(row.attempts),
            "advisory": row.advisory,
            "waiting": waiting,
            "error": None if row.state == "queued" else row.error,
            "host": latest and latest.host_name,
            "progress": latest and latest.progress,
            "provisional_results": (latest and latest.provisional_results) or [],
            "provisional_trials": (latest and latest.provisional_trials) or [],
            "environment": latest and latest.environment,
            "inputs": latest and latest.inputs,
            "differences": (latest and latest.differences) or {},
            "variants": (latest and latest.variants) or [],
            "tuning": latest and latest.tuning,
            "labels": (latest and latest.host_labels) or {},
        }
    )


def run(session: Session, row: RunRow) -> Run:
    places = waits.of_run(session, row)
    finished = [job.attempts[-1] for job in row.jobs if job.state == "done"]
    found = Run.model_validate(
        {
            **dict(run_summary(row)),
            "project": row.project.name,
            "version": row.version and version(row.version),
            "rivals": [_rival(each) for each in row.rivals],
            "repeat_of": row.repeat_of_id,
            "gate": row.gate,
            "spec": row.spec,
            "real_samples": row.real_samples,
            "jobs": [_job(job, places.get(job.id)) for job in row.jobs],
            "results": [
                result.document | {"job": attempt.job_id}
                for attempt in finished
                for result in attempt.results
            ],
            "comparisons": sorted(
                (each.document for attempt in finished for each in attempt.comparisons),
                key=lambda each: (each["metric"] != "latency_p50", each["against"] != "base"),
            ),
        }
    )
    return with_recommendation(found)
