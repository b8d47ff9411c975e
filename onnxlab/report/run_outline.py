"""The sections of a report on a run, in order."""

from collections.abc import Iterator
from typing import NamedTuple

from onnxlab.report import load, pairs, profile, providers, ranking, tuning, variants, verdict
from onnxlab.report.outline import Section, line
from onnxlab.report.verdict import model_of
from onnxlab.schema.input_plan import Scenario
from onnxlab.schema.results import Result
from onnxlab.schema.runs import Job, Run
from onnxlab.schema.wording import printable


class Group(NamedTuple):
    """A job's results for one scenario and treatment, since only like may be held against like.
    A rival that was timed on inputs of its own is with the candidate that it took turns with."""

    title: str
    scenario: Scenario
    results: list[Result]


def _where(job: Job) -> str:
    return (f" on {job.host}" if job.host else "") + (", advisory" if job.advisory else "")


def groups(run: Run, job: Job) -> Iterator[Group]:
    if job.tuning or not (job.inputs and job.environment):
        return
    results = [result for result in run.results if result.job == job.id and not result.variant]
    used = ", ".join(sorted({result.runtime.version for result in results} - {""}))
    where = f"{_where(job)} ({job.environment.host.cpu}{used and f', onnxruntime {used}'})"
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
            yield Group(title, scenario, alike)


def group_sections(run: Run, group: Group) -> list[Section]:
    sections = ranking.sections if run.kind == "bench" else pairs.sections
    return sections(run, group.results, group.scenario, group.title)


def unapplied(run: Run) -> list[Section]:
    lines = [line(f"{each.message} {each.hint}", "warning") for each in run.warnings]
    return [Section("Not applied", [lines])] if lines else []


def outline(run: Run) -> Iterator[Section]:
    if run.kind == "tune":
        yield from tuning.answer(run)
    elif run.kind != "bench":
        yield verdict.section(run)
    yield from unapplied(run)
    for job in run.jobs:
        if not (job.inputs and job.environment):
            said = f"{job.error.message} {job.error.hint}" if job.error else f"It is {job.state}."
            title = printable(run.model.file_name + _where(job))
            yield Section(title, [[line(said, "error" if job.error else "plain")]])
        yield from tuning.sections(run, job)
        yield from variants.sections(run, job)
        for group in groups(run, job):
            yield from group_sections(run, group)
            yield from load.sections(group.results)
            yield from profile.of_results(run.id, group.results)
