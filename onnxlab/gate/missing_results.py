"""The reasons that come from missing figures, so that what was not measured cannot pass."""

from collections.abc import Collection, Iterator

from onnxlab.gate.cells import GatedCell, cell_key
from onnxlab.gate.changes import accept_hint, reference_name
from onnxlab.schema.document import Notice
from onnxlab.schema.gate import Reason
from onnxlab.schema.results import Result
from onnxlab.schema.runs import Job, Run

_HOSTS_FAULT = ("runtime_missing", "runtime_broken", "runtime_changed")
_LACKING = ("runtime_missing", "provider_missing")

BaselineResults = Collection[tuple[str | None, Result]]
"""The results of the baseline's own check, each with its pool."""


def _ran(results: list[Result]) -> bool:
    return any(result.state == "ok" for result in results)


def _measured(run: Run, job: Job | None = None) -> list[Result]:
    """Return the candidate's successful results, in one job or in all that are required."""
    jobs = {job.id} if job else {each.id for each in run.jobs if not each.advisory}
    return [r for r in run.results if r.job in jobs and r.side == "candidate" and r.state == "ok"]


def _is_required(cell: GatedCell, error: Notice, baseline_results: BaselineResults) -> bool:
    """Return whether a cell had to run. A provider that merely happens to be installed need not."""
    run, result = cell.run, cell.result
    if any(
        (pool, old.provider) == (cell.job.pool, result.provider) for pool, old in baseline_results
    ):
        return True
    if error.code in _LACKING:  # Hosts differ in these, so one that has them is enough.
        found = _measured(run)
        providers, runtimes = {r.provider for r in found}, {r.runtime.name for r in found}
        return result.provider not in providers or result.runtime.name not in runtimes
    named = {*(run.spec.providers or ()), *run.spec.provider_options}
    here = {each.provider for each in _measured(run, cell.job)}
    return result.provider in named | here or not here or error.code in _HOSTS_FAULT


def failed_cell_reasons(
    cell: GatedCell, error: Notice, baseline_results: BaselineResults
) -> Iterator[Reason]:
    """Yield the reason for a cell that failed: a loss if the base runs, else a gap if required."""
    if _ran(cell.counterparts("base")) and error.code not in _HOSTS_FAULT:
        text = f"{reference_name(cell, 'base')} runs, and the candidate does not. {error.message}"
        head = cell.counterparts("head")
        inherited = bool(head) and not _ran(head)
        hint = f"{error.hint} {accept_hint(cell) if _measured(cell.run) else ''}".strip()
        yield cell.reason("fail", "cell_lost", text, hint, against="base", inherited=inherited)
    elif _is_required(cell, error, baseline_results):
        yield cell.reason("error", "not_measured", f"not measured. {error.message}", error.hint)


def failed_base_reasons(cell: GatedCell, baseline_results: BaselineResults) -> Iterator[Reason]:
    """Yield a reason if the base failed in a cell in which the candidate runs.

    A cell that the baseline never ran is a gain. One that it has stopped running is a gap.
    """
    bases = cell.counterparts("base")
    if _ran(bases) or not (error := next((each.error for each in bases), None)):
        return
    others = [r for r in cell.run.results if (r.job, r.side) == (cell.job.id, "base")]
    was_run = cell_key(cell.job.pool, cell.result) in {cell_key(*each) for each in baseline_results}
    if was_run or not _ran(others) or cell.run.kind != "check":
        text = f"not compared, as {reference_name(cell, 'base')} does not run. {error.message}"
        hint = accept_hint(cell, "To replace the baseline") or error.hint
        yield cell.reason("error", "not_measured", text, hint, against="base")


def job_reasons(run: Run, job: Job, baseline_results: BaselineResults) -> Iterator[Reason]:
    """Yield the reasons for a job that did not finish, or that left out what it had to measure."""

    def gap(message: str, hint: str, cell: str | None = None) -> Reason:
        code = "cancelled" if job.state == "cancelled" else "not_measured"
        return Reason(effect="error", code=code, message=message, hint=hint, job=job.id, cell=cell)

    tried = {r.provider for r in run.results if (r.job, r.side) == (job.id, "candidate")}
    if job.state != "done":
        error = job.error or Notice(code="cancelled", message="The run was cancelled.")
        yield gap(f"{job.host}: {error.message}" if job.host else error.message, error.hint)
    elif not tried:  # With no cell there is no other reason, and the gate would pass.
        yield gap(f"{job.host} reported no result for the candidate.", "See its worker's log.")
    elif not _measured(run, job) and all(
        r.error and r.error.code in _LACKING for r in run.results if r.job == job.id
    ):
        if run.spec.on:
            yield gap(
                f"{job.host} has none of the providers or runtimes that the spec names.",
                "Choose another host with `on`, or install them there.",
            )
    elif not (run.spec.providers or run.spec.runtimes):
        # A provider whose driver breaks drops out of "all that work" without a word.
        for provider in sorted(
            {old.provider for pool, old in baseline_results if pool == job.pool} - tried
        ):
            message = (
                f"{provider} was measured for the baseline, and no longer works on {job.host}."
            )
            hint = (
                "See `onnxlab runtime list` there. To do without it, name the policy's providers."
            )
            yield gap(message, hint, f"{job.pool}/{provider}")
