"""Assembles the document of a run from its jobs, for the API and the Python functions alike."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from onnxlab.jobs.tuning.recommendation import with_recommendation
from onnxlab.schema.results import Comparison, Measurement, Result
from onnxlab.schema.runs import Job, Run

MEASURED_FIELDS = tuple(key for key in Measurement.model_fields if key in Job.model_fields)
"""The fields that a job's document takes over from its measurement, such as the input plan."""

_Run = TypeVar("_Run", bound=Run)


class JobRecord(NamedTuple):
    """A job with what it measured, as documents or as they are stored."""

    job: Job
    results: Iterable[Result | Mapping[str, Any]] = ()
    comparisons: Iterable[Comparison | Mapping[str, Any]] = ()

    @classmethod
    def finished(cls, measurement: Measurement, job_id: str, host: str) -> "JobRecord":
        """Return the record of a job that gave this measurement at its first attempt."""
        job = Job(
            id=job_id,
            state="done",
            pool=measurement.environment.host.pool,
            host=host,
            attempts=1,
            progress=None,
            **{key: getattr(measurement, key) for key in MEASURED_FIELDS},
        )
        return cls(job, measurement.results, measurement.comparisons)


def assemble_run(document: type[_Run], records: Sequence[JobRecord], **fields: Any) -> _Run:
    """Return a run with these fields, and with the jobs, results and comparisons of the records."""
    results = [dict(result) | {"job": each.job.id} for each in records for result in each.results]
    comparisons = [comparison for each in records for comparison in each.comparisons]
    run = document.model_validate(
        fields
        | {"jobs": [each.job for each in records], "results": results, "comparisons": comparisons}
    )
    run.comparisons.sort(key=lambda each: (each.metric != "latency_p50", each.against != "base"))
    with_recommendation(run)
    return run
