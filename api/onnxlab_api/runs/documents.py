"""Turns the rows of runs and versions into the documents that clients see."""

from sqlalchemy.orm import Session

from onnxlab.jobs.run_document import MEASURED_FIELDS, JobRecord, assemble_run
from onnxlab.schema.manifest import ModelRef
from onnxlab.schema.names import Origin, Version
from onnxlab.schema.runs import Job, ReferenceVersion, Run, RunSummary, Waiting
from onnxlab_api.runs import waits
from onnxlab_db.tables import JobRow, ReferenceRow, RunRow, VersionRow


def _model(row: RunRow | ReferenceRow) -> ModelRef:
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


def _reference(row: ReferenceRow) -> ReferenceVersion:
    return ReferenceVersion(
        side=row.side, model=_model(row), version=row.version and version(row.version)
    )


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


def _job(row: JobRow, waiting: Waiting | None) -> JobRecord:
    """Return a job as its latest attempt left it. Only a job that is done has results."""
    latest = row.attempts[-1] if row.attempts and row.state != "queued" else None
    fields = {
        "id": row.id,
        "state": row.state,
        "pool": row.pool,
        "attempts": len(row.attempts),
        "advisory": row.advisory,
        "waiting": waiting,
        "error": None if row.state == "queued" else row.error,
        "host": latest and latest.host_name,
        "progress": latest and latest.progress,
    }
    if latest:
        keys = ("provisional_results", "provisional_trials", *MEASURED_FIELDS)
        stored = {key: getattr(latest, key) for key in keys} | {"labels": latest.host_labels}
        fields |= {key: value for key, value in stored.items() if value}
    job = Job.model_validate(fields)
    if not latest or row.state != "done":
        return JobRecord(job)
    results = [each.document for each in latest.results]
    return JobRecord(job, results, [each.document for each in latest.comparisons])


def run(session: Session, row: RunRow) -> Run:
    """Return a run's whole document, with the reason why each queued job is waiting."""
    waiting = waits.of_run(session, row)
    return assemble_run(
        Run,
        [_job(job, waiting.get(job.id)) for job in row.jobs],
        **dict(run_summary(row)),
        project=row.project.name,
        version=row.version and version(row.version),
        rivals=[_reference(each) for each in row.rivals],
        repeat_of=row.repeat_of_id,
        gate=row.gate,
        spec=row.spec,
        real_samples=row.real_samples,
    )
