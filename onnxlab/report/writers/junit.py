"""A run as JUnit XML: a suite for each host, a case for each cell, and one for the whole gate."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from onnxlab.gate.quality import quality_text
from onnxlab.gate.wording import change_in_words, paired_clause
from onnxlab.report.results import drift, outputs
from onnxlab.report.runs import bisection, tuning
from onnxlab.report.runs.kinds import report_of
from onnxlab.report.runs.verdict import headline, reason_text, side_name, surprises
from onnxlab.schema.gate import Gate, Outcome
from onnxlab.schema.metrics import TRACKED_METRICS
from onnxlab.schema.quality import deciding
from onnxlab.schema.results import Comparison, Result
from onnxlab.schema.runs import Job, Run
from onnxlab.schema.wording import change, change_interval, figure, printable

_Status = Literal["failure", "error", "skipped"] | None


@dataclass(frozen=True)
class Case:
    """One test case. A `status` of None means that it passed."""

    name: str
    status: _Status
    lines: list[str]


def _status(gate: Gate, effect: Outcome) -> _Status:
    if effect == "undecided":
        return "failure" if gate.outcome == "undecided" and gate.exit_status else "skipped"
    return "failure" if effect == "fail" else "error" if effect == "error" else None


def _comparison_lines(run: Run, comparison: Comparison) -> Iterator[str]:
    size = f", {change(comparison.change_pct)} ({change_interval(comparison)})"
    size = "" if comparison.change_pct is None else size + paired_clause(comparison)
    yield f"Against {comparison.against or 'base'}: {comparison.verdict.replace('_', ' ')}{size}."
    if comparison.inputs_differ:
        yield f"The inputs differ ({comparison.inputs_differ}), so each was timed on its own."
    if comparison.change_pct is not None:
        reference = side_name(run, comparison.against or "base")
        yield f"Outputs vs {reference}: {drift.cell(comparison).text}."


def _result_lines(run: Run, result: Result, comparisons: list[Comparison]) -> Iterator[str]:
    if result.error:
        yield result.error.message
    if result.wrong:
        yield "The outputs are wrong."
    for each in comparisons:
        yield from _comparison_lines(run, each)
    for each in run.comparisons:
        if each.limited and each.candidate == result.id and each.metric in TRACKED_METRICS:
            label = TRACKED_METRICS[each.metric].label.capitalize()
            yield f"{label} against {each.against}: {change_in_words(each)}."
    if comparisons and result.outputs:
        checked = outputs.cell(result.outputs).text
        yield f"{outputs.heading([result]).capitalize()}: {checked}."
    if (kept := deciding(result.quality)) and not kept.planned:
        yield f"Quality: {quality_text(kept)}."
    if result.latency_ms:
        yield f"{'Its own ' * bool(comparisons)}p50 {figure(result.latency_ms.p50)} ms."


def _status_without_gate(result: Result) -> _Status:
    if result.state != "ok":
        return "error" if result.state == "failed" else "skipped"
    return "failure" if result.wrong else None


def _result_case(run: Run, result: Result) -> Case:
    report = report_of(run.kind)
    compared = [
        each
        for each in run.comparisons
        if each.candidate == result.id and each.metric == "latency_p50" and report.compares_models
    ]
    figures = list(_result_lines(run, result, compared))
    if not report.gated:
        return Case(result.cell, _status_without_gate(result), figures)
    if not (gate := run.gate):
        return Case(result.cell, "skipped", ["The run has not ended.", *figures])
    reasons = [reason for reason in (*gate.reasons, *gate.excused) if reason.result == result.id]
    status: _Status = "skipped"
    if reasons and not reasons[0].excuse:
        status = _status(gate, reasons[0].effect)
    elif not reasons and any(each.change_pct is not None for each in compared):
        status = None
    return Case(result.cell, status, [*map(reason_text, reasons), *figures])


def _job_cases(run: Run, job: Job) -> Iterator[Case]:
    if job.bisection:
        lines = [each.text for each in bisection.conclusion(job.bisection)]
        statuses: dict[str, _Status] = {"found": "failure", "inconclusive": "skipped"}
        yield Case("bisection", statuses.get(job.bisection.outcome), lines)
        return
    if job.tuning:
        lines = [each.text for each in tuning.conclusion_and_budgets(run, job, job.tuning)]
        yield Case("tuning", None if job.tuning.winner else "failure", lines)
        return
    for result in run.results:
        if result.job == job.id and result.side in (None, "candidate"):
            yield _result_case(run, result)
    if job.state != "done":
        why = job.error.message if job.error else f"It is {job.state}."
        yield Case("measuring", "skipped" if job.advisory else "error", [why])


def _gate_case(run: Run, more: Sequence[str]) -> Case:
    if not (gate := run.gate):
        return Case("outcome", "error", [headline(run)])
    lines = [headline(run), *dict.fromkeys(map(reason_text, (*gate.reasons, *gate.excused)))]
    lines += [*surprises(run), *(note.message for note in gate.notes)]
    return Case("outcome", _status(gate, gate.outcome), [*lines, *more])


def _set_counts(element: Element) -> None:
    counts = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for name, tag in counts.items():
        element.set(name, str(len(element.findall(f".//{tag}"))))


def element_of(name: str, cases: list[Case]) -> Element:
    """Return a test suite. `printable` escapes every character that XML forbids."""
    suite = Element("testsuite", name=printable(name))
    for case in cases:
        names = {"classname": printable(name), "name": printable(case.name)}
        element = SubElement(suite, "testcase", names)
        lines = [*map(printable, case.lines)]
        about = {"message": lines[0]} if case.status and lines else {}
        SubElement(element, case.status or "system-out", about).text = "\n".join(lines)
    _set_counts(suite)
    return suite


def elements_of(run: Run, more: Sequence[str] = ()) -> Iterator[Element]:
    """Yield a run's test suites. `more` are further lines for the case of its outcome."""
    name = run.version.name if run.version else run.model.file_name
    if report_of(run.kind).gated:
        yield element_of(name, [_gate_case(run, more)])
    for job in run.jobs:
        yield element_of(f"{name} on {job.host or job.pool or 'any host'}", [*_job_cases(run, job)])


def document(name: str, suites: Iterable[Element]) -> str:
    root = Element("testsuites", name=name)
    root.extend(suites)
    _set_counts(root)
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def to_junit(run: Run) -> str:
    return document(f"onnxlab {run.kind}", elements_of(run))
