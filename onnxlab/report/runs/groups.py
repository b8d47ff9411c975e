"""The groups into which a job's results are divided, each of which gets its own tables."""

from collections.abc import Iterator
from typing import NamedTuple

from onnxlab.report.results import providers
from onnxlab.report.runs.verdict import model_of
from onnxlab.schema.input_plan import Scenario
from onnxlab.schema.results import Result
from onnxlab.schema.runs import Job, Run
from onnxlab.schema.wording import printable


class ResultGroup(NamedTuple):
    """Results that can be compared: those of one job, one scenario and one treatment.

    A reference version that was timed on inputs of its own is grouped with the candidate that it
    was interleaved with.
    """

    title: str
    scenario: Scenario
    results: list[Result]


def where_it_ran(job: Job) -> str:
    """Return words such as " on pi-1" for a title."""
    return (f" on {job.host}" if job.host else "") + (", advisory" if job.advisory else "")


def result_groups(run: Run, job: Job) -> Iterator[ResultGroup]:
    """Yield a job's groups of results. Those of variants, tunings and bisections are in none."""
    if job.tuning or job.bisection or not (job.inputs and job.environment):
        return
    results = [result for result in run.results if result.job == job.id and not result.variant]
    versions = ", ".join(sorted({result.runtime.version for result in results} - {""}))
    platform = job.environment.host.cpu + f", onnxruntime {versions}" * bool(versions)
    where = f"{where_it_ran(job)} ({platform})"
    scenarios = {result.id: result.scenario for result in results}
    scenarios |= {
        each.base: scenarios[each.candidate]
        for each in run.comparisons
        if each.inputs_differ and each.base and each.candidate in scenarios
    }
    for scenario in job.inputs.scenarios:
        named = where if scenario.name == "default" else f"{where}: {scenario.name}"
        fed = [result for result in results if scenarios[result.id] == scenario.name]
        fed.sort(key=lambda each: (each.copies != "included", each.emulated))
        for treatment in dict.fromkeys(result.treatment for result in fed):
            alike = [result for result in fed if result.treatment == treatment]
            own = any(result.side == "candidate" for result in alike)
            model = model_of(run, "candidate" if own else alike[0].side)
            title = printable(model.file_name + named + providers.title_suffix(alike[0]))
            yield ResultGroup(title, scenario, alike)
