"""The report on a bisection: the release, the kernels, a remedy and the bug report."""

from collections.abc import Iterator

from onnxlab.errors import listing
from onnxlab.report import cells
from onnxlab.report.results.causes import cause_text
from onnxlab.report.runs.groups import where_it_ran
from onnxlab.report.sections import Code, Line, Part, Section, notice_line, small_print
from onnxlab.report.table import Cell, Table
from onnxlab.runtimes.session_code import option_lines
from onnxlab.runtimes.sessions import load_request
from onnxlab.schema.bisection import Bisection, Remedy, Slowdown, SlowerKernel, Step
from onnxlab.schema.input_plan import shape_text
from onnxlab.schema.runs import Job, Run
from onnxlab.schema.wording import change, counted, figure, shortened

BUG_REPORT_TITLE = "A bug report without your model"
_MOST_CAUSES = 3
_NOTABLE_SHARE = 0.1


def bug_report_path(run: Run, job: Job) -> tuple[str, ...]:
    """Return the parts of the path, within the API, of a job's bug report."""
    return "runs", run.id, "jobs", job.id, "bug-report.zip"


def _interval(step: Step) -> str:
    low, high = step.change_low_pct, step.change_high_pct
    return "" if low is None or high is None else f"{low:+.1f} to {high:+.1f}"


def _size(step: Step) -> str:
    reach = f" ({_interval(step)})" * bool(_interval(step))
    times = f"from {figure(step.before_ms)} to {figure(step.after_ms)} ms"
    return f"{change(step.change_pct)}{reach}, {times}"


def _named(found: Bisection, name: str) -> str:
    version = next(each.version for each in found.releases if each.name == name)
    return f"onnxruntime {name}" if name == version else f"{name} (onnxruntime {version})"


def _slowdown_text(found: Bisection, slowdown: Slowdown) -> str:
    step, first = slowdown.step, _named(found, slowdown.step.after)
    if not slowdown.between and found.all_published:
        return f"It became slower in {first}. Against {step.before}: {_size(step)}."
    lead = f"It became slower after {step.before}, and by {first}: {_size(step)}."
    if not slowdown.between:
        return f"{lead} Only this host's builds were searched, and none lies between the two."
    skipped = [r.name for r in found.releases if r.skipped and r.name in slowdown.between]
    why = f"{listing(skipped)} could not be measured"
    if len(skipped) < len(slowdown.between):
        why = "no part of that range was clearly slower: it came in small steps, or noise hid it"
    suspects = listing([*slowdown.between, step.after])
    return f"{lead} It may have come in any of {suspects}, since {why}."


def _remedy_text(remedy: Remedy) -> str:
    gain, left = remedy.gain, remedy.left
    much = {"slower": "part of the time", "inconclusive": "time"}.get(left.verdict, "all the time")
    times = f"{gain.after} then takes {figure(gain.after_ms)} ms and not {figure(gain.before_ms)}"
    before = f"{left.before} takes {figure(left.before_ms)}"
    return f"A setting wins {much} back: {remedy.change}. {times}, and {before}."


def conclusion(found: Bisection) -> Iterator[Line]:
    """Yield what a bisection found, in a few sentences."""
    whole = found.whole
    ends = f"{_named(found, whole.after)} is", f"than {whole.before}: {_size(whole)}."
    if found.outcome == "not_slower":
        yield Line(f"There is nothing to bisect. {ends[0]} no slower {ends[1]}", "warning")
    elif found.outcome == "inconclusive":
        yield Line(f"It is not known whether {ends[0]} slower {ends[1]}", "warning")
        yield Line("Try again on a quieter host, or with a higher --effort.")
    if len(found.slowdowns) > 1:
        yield Line(f"The slowdown came in at least {len(found.slowdowns)} steps.", "best")
    yield from (Line(_slowdown_text(found, each), "best") for each in found.slowdowns)
    if found.slowdowns and found.slowdowns[0].step != whole:
        yield Line(f"In all, from {whole.before} to {whole.after}: {_size(whole)}.")
    for step in found.undecided:
        text = f"More may have been lost from {step.before} to {step.after}: {_size(step)}."
        yield Line(text, "warning")
    names = [each.name for each in found.releases]
    if outside := names[: names.index(whole.before)] + names[names.index(whole.after) + 1 :]:
        yield Line(f"That leaves out {listing(outside)}, which could not be measured.", "warning")
    if found.slowdowns and (kernels := found.slowdowns[0].kernels):
        yield Line(f"It shows most in {_operators(kernels[0])}{_place(kernels[0])}.")
    if found.remedies:
        yield Line(_remedy_text(found.remedies[0]))
    elif found.settings_tried:
        tried = counted(len(found.settings_tried), "setting")
        yield Line(f"Of {tried} that were tried, none wins the time back.")


def job_conclusion(job: Job) -> list[Line]:
    """Return a job's conclusion, or why it has none although it is done."""
    if job.bisection:
        return [*conclusion(job.bisection)]
    return [Line("Its worker is too old to bisect. Upgrade onnxlab on that host.", "error")]


def summary(run: Run) -> list[Section]:
    """Return the section that opens the report, with each host's conclusion."""
    done = [job for job in run.jobs if job.state == "done"]
    title = f"Bisection of {run.model.file_name}"
    if len(run.jobs) == 1:
        return [Section(title + where_it_ran(job), [job_conclusion(job)]) for job in done]
    parts = [[Line(f"On {job.host}:"), *job_conclusion(job)] for job in done]
    return [Section(title, parts)] if parts else []


def _operators(kernel: SlowerKernel) -> str:
    before, after = (" + ".join(dict.fromkeys(each)) for each in (kernel.before, kernel.after))
    return after if before == after else f"{after} (before: {before or 'nothing'})"


def _place(kernel: SlowerKernel) -> str:
    return f", at {kernel.nodes[0]}" if kernel.nodes else ""


def _change_pct(kernel: SlowerKernel) -> float | None:
    before, after = kernel.before_ms, kernel.after_ms
    return 100 * (after / before - 1) if before and after else None


def _step_cells(step: Step) -> list[Cell]:
    low, high = step.change_low_pct, step.change_high_pct
    return [
        cells.number(step.before_ms, "ms"),
        cells.number(step.after_ms, "ms"),
        cells.change(step.change_pct),
        Cell(_interval(step), numeric=True, bounds=(low, high)),
    ]


def _search(run: Run, job: Job, found: Bisection) -> Section:
    rows = [
        [
            cells.count(number),
            Cell(step.before),
            Cell(step.after),
            *_step_cells(step),
            Cell(step.verdict, tone="error" if step.verdict == "slower" else "plain"),
        ]
        for number, steps in enumerate(found.comparisons, 1)
        for step in steps
    ]
    header = ["comparison", "from", "to", "from ms", "to ms", "change", "interval", "verdict"]
    skipped = [
        notice_line(each.skipped, "warning", f"Skipped {each.name}")
        for each in found.releases
        if each.skipped
    ]
    results = (each for each in run.results if each.job == job.id)
    warnings = {each.code: each for result in results for each in result.warnings}
    warnings |= {each.code: each for each in found.notes if each.code != "no_bug_report"}
    notes = [f"In the range: {listing((each.name for each in found.releases), 60)}."]
    scenario = f", on {found.scenario}" * (found.scenario != "default")
    notes += [f"Measured with {found.config.label()}{scenario}."]
    if later := found.comparisons[1:]:
        least = f"{later[0][0].threshold_pct:.1f}%"
        notes += [f"After the first comparison, a change under {least} counts as the same."]
    assert job.environment
    return Section(
        f"The search{where_it_ran(job)} ({job.environment.host.cpu})",
        [
            Table(header, rows),
            [*skipped, *(notice_line(each, "warning") for each in warnings.values())],
            small_print(*notes),
        ],
    )


def _kernels(slowdown: Slowdown) -> Section:
    step = slowdown.step
    rows = [
        [
            Cell(_operators(each)),
            Cell(shortened(each.nodes[0]) if each.nodes else "", next(iter(each.nodes), None)),
            Cell(shape_text(each.input_shapes[0]) if each.input_shapes else ""),
            cells.number(each.before_ms, "ms"),
            cells.number(each.after_ms, "ms"),
            cells.change(_change_pct(each)),
        ]
        for each in slowdown.kernels
    ]
    header = ["kernel", "node", "input", f"{step.before} ms", f"{step.after} ms", "change"]
    least_ms = _NOTABLE_SHARE * step.change_ms
    notable = [c for c in slowdown.causes if c.change_ms is None or c.change_ms >= least_ms]
    lines = [Line(cause_text(cause)) for cause in notable[:_MOST_CAUSES]]
    if lines and not rows:
        lines.append(Line("The profiles show no single kernel that accounts for it."))
    lines += [notice_line(each, "warning") for each in slowdown.notes]
    about = "The kernels' times are from one profile of each, scaled to the measured latency."
    table: list[Part] = [Table(header, rows), small_print(about)] if rows else []
    return Section(f"What became slower from {step.before} to {step.after}", [lines, *table])


def _remedies(job: Job, found: Bisection) -> Section:
    whole = found.whole
    rows = [
        [
            Cell(each.change),
            *_step_cells(each.gain),
            *_step_cells(each.left)[2:],
        ]
        for each in found.remedies
    ]
    header = ["setting", "without ms", "with ms", "change", "interval"]
    header += [f"against {whole.before}", "its interval"]
    best = found.remedies[0].config
    assert job.environment
    runtime = next(each for each in job.environment.runtimes if each.name == best.runtime)
    code = "\n".join(option_lines(load_request(best, runtime)))
    tried = f"{counted(len(found.settings_tried), 'setting')} had correct outputs and were timed."
    return Section(
        f"Settings that help on {whole.after}",
        [Table(header, rows), Code(code, "python"), small_print(tried)],
    )


def _bug_report(found: Bisection) -> Section:
    if not (report := found.bug_report):
        why = [notice_line(n, "warning") for n in found.notes if n.code == "no_bug_report"]
        return Section(BUG_REPORT_TITLE, [why])
    nodes = ", ".join(f"{count} {name}" for name, count in report.operators.items())
    size = f"{sum(report.operators.values())} of the model's {counted(report.model_nodes, 'node')}"
    step = report.step
    lines = [
        Line(f"A cut of {size} shows it, with random weights: {nodes}."),
        Line(f"From {step.before} to {step.after}: {_size(step)}."),
        Line("It has none of the model's weights, scales, names or metadata. What remains is:"),
    ]

    return Section(BUG_REPORT_TITLE, [lines, [*map(Line, report.remains)]])


def sections(run: Run, job: Job) -> Iterator[Section]:
    """Yield the sections on one host's bisection, if the job is one."""
    if not (found := job.bisection):
        return
    yield _search(run, job, found)
    yield from map(_kernels, found.slowdowns)
    if found.remedies:
        yield _remedies(job, found)
    if found.slowdowns:
        yield _bug_report(found)
