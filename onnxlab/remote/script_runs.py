"""Submits a run from the arguments of a script's call to `Lab`, and follows it."""

import sys
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from onnxlab.errors import FOUND_BY_WORKERS, InputError, OnnxlabError
from onnxlab.inputs.samples.finding import SamplePaths
from onnxlab.model.bundle import Bundle
from onnxlab.remote import submission
from onnxlab.remote.ancestry import find_ancestry
from onnxlab.remote.client import Client
from onnxlab.remote.origin import find_origin
from onnxlab.report.lab.listings import job_progress
from onnxlab.schema.ancestry import Ancestry
from onnxlab.schema.names import Origin
from onnxlab.schema.runs import Run
from onnxlab.schema.spec import Spec
from onnxlab.schema.wording import printable
from onnxlab.scripting.arguments import (
    GivenSamples,
    Model,
    PathLike,
    Report,
    SampleArguments,
    opened,
    plain,
    spec_of,
    split_metrics,
)
from onnxlab.scripting.shown import ShownRun

_Submit = Callable[[list[Bundle], Spec, SamplePaths], Run]

FOLLOW_EVERY_S = 3


def reporter(progress: Report | None) -> Callable[[Run], None]:
    """Return a function that passes on the progress of a run's slowest job.

    With no `progress`, it says why a job cannot start, or else the script would seem to hang.
    """
    said: set[str] = set()

    def report(run: Run) -> None:
        if progress:
            progress(min(map(job_progress, run.jobs), key=lambda each: each.fraction))
            return
        for job in run.jobs:
            if job.waiting and job.waiting.cause not in {"queue", *said}:
                said.add(job.waiting.cause)
                print(printable(f"Run {run.id} is {job_progress(job).stage}"), file=sys.stderr)

    return report


def submit_run(
    client: Client,
    submit: _Submit,
    models: Mapping[str, Model],
    /,
    *,
    wait: bool,
    inputs: GivenSamples = None,
    expected: GivenSamples = None,
    labels: Any = None,
    tokenizer: PathLike | None = None,
    preprocess: str | Mapping[str, Any] | None = None,
    spec: PathLike | None = None,
    pipeline: PathLike | None = None,
    progress: Report | None = None,
    **keys: Any,
) -> ShownRun:
    """Submit a run. `models` has each under what reports call it if it has no file."""
    if not isinstance(wait, bool):
        hint = "`wait_s` limits the wait for offline hosts. `Lab.wait` takes a `timeout_s`."
        raise InputError("invalid_request", "`wait` is True or False.", hint)
    if split_metrics(keys)[1]:
        message = "A function cannot be sent to a lab as a metric."
        hint = "Name one of the lab's metrics, or measure here with `onnxlab.compare`."
        raise InputError("invalid_spec", message, hint)
    asked = spec_of(spec, keys)
    samples = SampleArguments(inputs, expected, labels, tokenizer, preprocess)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory(prefix="onnxlab-")))
        bundles = [stack.enter_context(opened(m, name, pipeline)) for name, m in models.items()]
        run = submit(bundles, asked, samples.paths(scratch))
    for each in run.warnings:
        warnings.warn(f"{each.message} {each.hint}", stacklevel=4)
    if wait:
        run = client.follow(run, FOLLOW_EVERY_S, reporter(progress))
        _require_measured(run)
    return ShownRun.of(run)


def of_one_model(client: Client, route: str, *, test_data: bool) -> _Submit:
    return lambda bundles, spec, given: submission.submit(
        client, bundles[0], spec, given, use_test_data=test_data, route=route
    )


def folder_to_write(given: PathLike | None, argument: str, *, wait: bool) -> Path | None:
    """Return the folder for what a run builds, which only a call that waits can fill."""
    if given and not wait:
        message = f"`{argument}` cannot be written without waiting for the run."
        raise InputError("invalid_request", message, "The run's page has the files later.")
    return Path(given).expanduser() if given else None


def _taken(arguments: dict[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    """Remove these keys from a call's arguments, and return them."""
    return {key: plain(arguments.pop(key)) for key in keys if key in arguments}


def take_commit(arguments: dict[str, Any]) -> tuple[Origin, Ancestry]:
    """Remove the arguments that describe a commit, and find the rest as `onnxlab check` does."""
    origin = find_origin(_taken(arguments, Origin.model_fields))
    return origin, find_ancestry(origin, _taken(arguments, Ancestry.model_fields))


def _require_measured(run: Run) -> None:
    """Raise a job's error, as the local functions do, if a run has no result and no gate."""
    if run.state == "failed" and not (run.results or run.gate):
        for error in filter(None, (job.error for job in run.jobs)):
            kind = InputError if error.code in FOUND_BY_WORKERS else OnnxlabError
            raise kind(error.code, f"The run {run.id} failed. {error.message}", error.hint)
