"""Exit statuses, and which of them each way of ending gets."""

import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NoReturn

from onnxlab.errors import FOUND_BY_WORKERS, InputError, OnnxlabError
from onnxlab.installation import not_installed
from onnxlab_cli import streams

if TYPE_CHECKING:
    from onnxlab.schema.runs import Job, Run

FINE = 0
FAILED = 1
BAD_INPUT = 2
NOT_MEASURED = 3
INTERRUPTED = 130


def _explain(error: BaseException) -> int:
    """Print an error, and return the exit status for it."""
    from onnxlab.client import replies
    from onnxlab_cli.terminal import print_error

    if isinstance(error, ModuleNotFoundError):
        error = not_installed(error) or error
    if isinstance(error, OnnxlabError):
        print_error(error.message, error.hint)
        return BAD_INPUT if isinstance(error, InputError) else NOT_MEASURED
    if isinstance(error, KeyError) and replies.met_new_values.is_set():
        message = f"The lab's reply has the value {error}, which this onnxlab cannot show."
        print_error(message, f"{replies.UPGRADE} --format json shows it as it is.")
        return NOT_MEASURED
    traceback.print_exception(error)
    hint = "This is no verdict on any model. The lines above say where it happened."
    print_error(f"The command stopped unexpectedly: {error!r}", hint)
    return NOT_MEASURED


@contextmanager
def reporting(status: int) -> Iterator[None]:
    """Guard the reporting of a verdict, so that a failed gate keeps its status whatever happens."""
    try:
        yield
    except Exception as error:
        if status != FAILED:
            raise
        _explain(error)


def run_and_exit(command: Callable[[], int]) -> NoReturn:
    """Run a command, and exit with its status or with that of its error.

    Only a command that returns FAILED exits with 1. Python, and any library that calls sys.exit,
    would give that status to every kind of accident.
    """
    with streams.guarded() as output:
        try:
            status = command()
            output.flush()
            with reporting(status):
                if output.failure:
                    message = f"Cannot write to standard output: {output.failure.strerror}."
                    hint = "Send it elsewhere. `onnxlab runs` lists what the lab has stored."
                    raise InputError("unwritable_file", message, hint)
        except KeyboardInterrupt:
            status = INTERRUPTED
        except BaseException as error:
            sys.exit(_explain(error))
        sys.exit(status)


def _has_all_that_was_named(run: "Run", job: "Job") -> bool:
    """Whether a job has a figure for every value that the spec names."""
    from onnxlab.schema.config import AXES
    from onnxlab.schema.spec import USUAL_VARIANTS

    spec = run.spec
    cells = [result for result in run.results if result.job == job.id]
    measured = [result for result in cells if result.state == "ok"]
    # Hosts differ in runtimes, providers and GPUs, so `status_of` looks for those on any host.
    axes = (axis for axis in AXES if axis.field not in ("runtime", "provider", "gpu_number"))
    named = {axis.field: getattr(spec, axis.spec_key) for axis in axes}
    sized = spec.dims or spec.shapes or spec.prompt_tokens or spec.new_tokens or spec.batches
    named["scenario"] = [cell.scenario for cell in cells] if sized else None
    original = [result for result in measured if not result.variant]
    # --variants asks for whichever apply, and not for each by name.
    by_name = set() if set(spec.variants) >= set(USUAL_VARIANTS) else set(spec.variants)
    return (
        bool(original)
        and not any(result.load and result.load.errors for result in original)
        and (not spec.load or any(result.load for result in original))
        and by_name <= {result.variant for result in measured}
        and all(
            set(values or ()) <= {getattr(result, axis) for result in original}
            for axis, values in named.items()
        )
    )


def _of_tuning(run: "Run") -> int:
    """Return a tuning's status. Its results are only the finalists, so the trials say what ran."""
    ran = [
        [t for t in job.tuning.trials if t.fitness != "failed"] for job in run.jobs if job.tuning
    ]
    if not any(ran) or run.state != "done":
        return NOT_MEASURED
    if not any(job.tuning and job.tuning.winner for job in run.jobs):
        return FAILED
    # A tuning's results show each start from which nothing ran.
    absent = {each.config.used_gpu for each in run.results}
    absent -= {each.config.used_gpu for each in run.results if each.state == "ok"}
    complete = (
        run.recommended
        and absent.isdisjoint(run.spec.gpus or ())
        and sum(map(bool, ran)) == len(run.jobs)
        and {trial.provider for trials in ran for trial in trials} >= set(run.spec.providers or ())
        and {trial.runtime for trials in ran for trial in trials} >= set(run.spec.runtimes or ())
    )
    return FINE if complete else NOT_MEASURED


def _of_bisection(run: "Run") -> int:
    """Return a bisection's status. A slowdown on one host is enough, since hosts differ."""
    outcomes = {job.bisection.outcome if job.bisection else None for job in run.jobs}
    if "found" in outcomes:
        return FINE
    return FAILED if outcomes == {"not_slower"} else NOT_MEASURED


def status_of(run: "Run") -> int:
    """Return the exit status for a run that has ended.

    A run with a gate has the gate's. Any other is not fine if a host measured nothing, or if a
    value that was asked for by name has no figure.
    """
    if all(job.error and job.error.code in FOUND_BY_WORKERS for job in run.jobs) and run.jobs:
        return BAD_INPUT
    if run.gate:
        return run.gate.exit_status
    if run.kind == "tune":
        return _of_tuning(run)
    if run.kind == "bisect":
        return _of_bisection(run)
    measured = [result for result in run.results if result.state == "ok"]
    complete = (
        all(_has_all_that_was_named(run, job) for job in run.jobs)
        # Hosts differ in these, so one that has them is enough.
        and {result.provider for result in measured}
        >= {*(run.spec.providers or ()), *run.spec.provider_options}
        and {result.runtime.name for result in measured} >= set(run.spec.runtimes or ())
        and {result.config.used_gpu for result in measured} >= set(run.spec.gpus or ())
    )
    return FINE if complete else NOT_MEASURED
