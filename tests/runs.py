"""Measures on a host, and wraps a measurement in the run document that the API would make."""

from datetime import UTC, datetime

from onnxlab.inputs.samples.finding import SamplePaths, found_samples
from onnxlab.jobs.job import measure_job
from onnxlab.jobs.run_document import JobRecord, assemble_run
from onnxlab.model.bundle import open_bundle
from onnxlab.schema.job_request import (
    ComparisonRequest,
    ReferenceTerms,
    resolve_request,
    resolve_tuning,
)
from onnxlab.schema.manifest import ModelRef
from onnxlab.schema.runs import Run
from onnxlab.schema.spec import parse_spec
from onnxlab.schema.throughput import Price
from onnxlab.schema.tuning import Goal

QUICK = {"effort": "quick", "levels": "all", "threads": 1}


def find_samples(inputs, expected=(), **more):
    """Of files that need no packing, and so outlast the search."""
    with found_samples(SamplePaths(inputs, expected, **more)) as found:
        return found


def measure_on(host, path, observer=None, samples=None, **spec):
    request = resolve_request(parse_spec(QUICK | spec), host.profile, host.runtime_infos)
    return measure_job(open_bundle(path), request, host, observer, samples)


def compare_on(host, base, candidate, samples=None, terms=None, **spec):
    spec = parse_spec(QUICK | spec)
    comparison = ComparisonRequest(
        rivals={"base": ReferenceTerms(threshold_pct=spec.threshold_pct, **terms or {})},
        max_increase_pct=spec.max_increase_pct,
    )
    request = resolve_request(spec, host.profile, host.runtime_infos, comparison)
    rivals = {"base": open_bundle(base)}
    return measure_job(open_bundle(candidate), request, host, samples=samples, references=rivals)


def tune_on(host, path, price=None, **spec):
    """The run, with its recommendation."""
    spec = {"effort": "quick"} | spec
    goal = Goal.of(parse_spec(spec), {}, price and Price(price, host.name, available=True))
    request = resolve_tuning(parse_spec(spec), host.profile, host.runtime_infos, goal)
    run = as_run(measure_job(open_bundle(path), request, host), **spec)
    run.kind, run.model.file_name = "tune", path.name
    return run


def run_on(host, path, **spec):
    return as_run(measure_on(host, path, **spec), **spec)


def as_run(measurement, **spec):
    """A copy, with the fastest results first."""
    found = measurement.model_copy(deep=True)
    found.results.sort(key=lambda result: not result.fastest)
    record = JobRecord.finished(found, "job", "test-host")
    record.job.pool = "pool"
    return assemble_run(
        Run,
        [record],
        id="run",
        state="done",
        model=ModelRef(id="sha256:0", file_name="dense.onnx", size_bytes=1),
        created_at=datetime.now(UTC),
        ended_at=None,
        project="default",
        spec=parse_spec(spec),
    )
