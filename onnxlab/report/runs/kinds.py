"""How each kind of run is reported. A new kind of run adds one row to `REPORTS`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from onnxlab.report.runs import (
    benchmark,
    bisection,
    comparison,
    generation,
    load,
    memory,
    profile,
    quality,
    stages,
    tuning,
    variants,
    verdict,
)
from onnxlab.report.runs.groups import ResultGroup, result_groups, where_it_ran
from onnxlab.report.sections import Line, Section, notice_line
from onnxlab.schema.runs import Kind, Run


@dataclass(frozen=True)
class KindOfReport:
    """What the terminal, pages, JUnit and trackers need to know about a kind of run."""

    summary: Callable[[Run], list[Section]] = verdict.sections
    """Gives the sections that open the report."""
    summary_id: str = "verdict"
    """The id of the summary's panel on a page."""
    results: Callable[[Run, ResultGroup], list[Section]] = comparison.sections
    """Gives the sections on one group of results."""
    compares_models: bool = True
    """Whether results are compared with another model's, and not with each other."""
    gated: bool = False
    """Whether a gate decides which of JUnit's cases pass."""
    failure: str = "candidate failed"
    """What a list of runs calls the outcome `fail`."""
    recommends: bool = False
    """Whether it recommends settings, which are then all that trackers are given."""
    repeatable: bool = True
    """Whether a page may start it again as the same kind of run."""
    route: str = "runs"
    """The API's route that starts it, or that starts it again as a benchmark."""


REPORTS: dict[Kind, KindOfReport] = {
    "bench": KindOfReport(summary=lambda _: [], results=benchmark.sections, compares_models=False),
    "compare": KindOfReport(gated=True),
    # Only CI starts checks: a second check could cancel a newer push's, or move a baseline.
    "check": KindOfReport(gated=True, failure="failed the gate", repeatable=False),
    "watch": KindOfReport(repeatable=False),
    "tune": KindOfReport(
        summary=tuning.recommendation, summary_id="answer", recommends=True, route="tunings"
    ),
    "bisect": KindOfReport(
        summary=bisection.summary, summary_id="answer", compares_models=False, route="bisections"
    ),
}


def report_of(kind: Kind) -> KindOfReport:
    """Return a kind's row. A kind that only a newer lab knows is reported as a comparison."""
    return REPORTS.get(kind, REPORTS["compare"])


def unapplied_settings(run: Run) -> list[Section]:
    """Return a section on the settings that the run did not use, if there are any."""
    lines = [notice_line(each, "warning") for each in run.warnings]
    return [Section("Not applied", [lines])] if lines else []


def outline(run: Run) -> Iterator[Section]:
    """Yield the sections of the report on a run, in order."""
    report = report_of(run.kind)
    yield from report.summary(run)
    yield from unapplied_settings(run)
    for job in run.jobs:
        if not (job.inputs and job.environment):
            state = notice_line(job.error) if job.error else Line(f"It is {job.state}.")
            yield Section(run.model.file_name + where_it_ran(job), [[state]])
        if job.bisection:
            yield from bisection.sections(run, job)
            continue
        yield from tuning.sections(run, job)
        yield from variants.sections(run, job)
        yield from generation.sections(run, job)
        said = generation.stands_for_its_groups(run, job)
        for group in result_groups(run, job):
            yield from () if said and group.scenario.generates else report.results(run, group)
            yield from stages.sections(run, group)
            yield from memory.sections(run, group.results)
            yield from load.sections(group.results)
            yield from profile.of_results(run.id, group.results)
        yield from quality.sections(run, job)
