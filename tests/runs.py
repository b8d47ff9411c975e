"""Measures on a host, and wraps a measurement in the run document that the API would make."""

from datetime import UTC, datetime

from onnxlab.jobs.job import measure_job
from onnxlab.jobs.tuning.recommendation import with_recommendation
from onnxlab.model.bundle import open_bundle
from onnxlab.schema.job_request import Contest, Terms, resolve, resolve_tuning
from onnxlab.schema.manifest import ModelRef
from onnxlab.schema.runs import Job, Run
from onnxlab.schema.spec import parse_spec
from onnxlab.schema.throughput import Price
from onnxlab.schema.tuning import Goal

QUICK = {"effort": "quick", "levels": "all", "threads": 1}


def measure_on(host, path, observer=None, samples=None, **spec):
    order = resolve(parse_spec(QUICK | spec), host.profile, host.runtime_infos)
    return measure_job(open_bundle(path), order, host, observer, samples)


def compare_on(host, base, candidate, samples=None, terms=None, **spec):
    spec = parse_spec(QUICK | spec)
    contest = Contest(rivals={"base": Terms(threshold_pct=spec.threshold_pct, **terms or {})})
    order = resolve(spec, host.profile, host.runtime_infos, contest)
    rivals = {"base": open_bundle(base)}
    return measure_job(open_bundle(candidate), order, host, samples=samples, rivals=rivals)


def tune_on(host, path, price=None, **spec):
    """The run, with its recommendation."""
    spec = {"effort": "quick"} | spec
    goal = Goal.of(parse_spec(spec), {}, price and Price(price, host.name, available=True))
    order = resolve_tuning(parse_spec(spec), host.profile, host.runtime_infos, goal)
    run = as_run(measure_job(open_bundle(path), order, host), **spec)
    run.kind, run.model.file_name = "tune", path.name
    return with_recommendation(run)


def run_on(host, path, **spec):
    return as_run(measure_on(host, path, **spec), **spec)


def as_run(measurement, **spec):
    """A copy, with the fastest results first."""
    found = measurement.model_copy(deep=True)
    job = Job(
        id="job",
        state="done",
        pool="pool",
        host="test-host",
        attempts=1,
        progress=None,
        environment=found.environment,
        inputs=found.inputs,
        variants=found.variants,
        tuning=found.tuning,
    )
    results = [result.model_copy(update={"job": "job"}) for result in found.results]
    return Run(
        id="run",
        state="done",
        model=ModelRef(id="sha256:0", file_name="dense.onnx", size_bytes=1),
        created_at=datetime.now(UTC),
        ended_at=None,
        project="default",
        spec=parse_spec(spec),
        jobs=[job],
        results=sorted(results, key=lambda result: not result.fastest),
        comparisons=found.comparisons,
    )
