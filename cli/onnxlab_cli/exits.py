"""Exit statuses."""

from typing import TYPE_CHECKING, get_args

if TYPE_CHECKING:
    from onnxlab.runs import Job, Run

FINE = 0
BAD_INPUT = 2
NOT_MEASURED = 3


def _has_all_that_was_named(run: "Run", job: "Job") -> bool:
    from onnxlab.spec import VariantKind

    spec = run.spec
    cells = [result for result in run.results if result.job == job.id]
    measured = [result for result in cells if result.state == "ok"]
    named = {
        "level": spec.levels,
        "threads": spec.threads,
        "copies": spec.copies,
        "scenario": [cell.scenario for cell in cells] if spec.dims or spec.shapes else None,
    }
    original = [result for result in measured if not result.variant]
    # --variants asks for whichever apply, and not for each by name.
    by_name = (
        set(spec.variants)
        if run.kind == "bench" and len(spec.variants) < len(get_args(VariantKind))
        else set()
    )
    return (
        bool(original)
        and by_name <= {result.variant for result in measured}
        and all(
            set(values or ()) <= {getattr(result, axis) for result in original}
            for axis, values in named.items()
        )
    )


def status_of(run: "Run") -> int:
    """The gate's. Without one, not fine if a host measured nothing, or a value that was asked for
    by name has no figure."""
    if run.gate:
        return run.gate.exit_status
    measured = [result for result in run.results if result.state == "ok"]
    complete = (
        all(_has_all_that_was_named(run, job) for job in run.jobs)
        # Hosts differ in these, so one that has them is enough.
        and {result.provider for result in measured}
        >= {*(run.spec.providers or ()), *run.spec.provider_options}
        and {result.runtime.name for result in measured} >= set(run.spec.runtimes or ())
    )
    return FINE if complete else NOT_MEASURED
