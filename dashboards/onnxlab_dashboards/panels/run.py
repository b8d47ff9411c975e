"""A run: its progress, its verdict, and each group of results with its charts."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from onnxlab.report import cells
from onnxlab.report.cells import href
from onnxlab.report.results import inputs
from onnxlab.report.results.providers import runtimes_differ
from onnxlab.report.runs import memory, profile, stages, verdict
from onnxlab.report.runs.groups import ResultGroup, result_groups
from onnxlab.report.runs.kinds import report_of, unapplied_settings
from onnxlab.report.runs.tuning import unfinished_search
from onnxlab.report.sections import Line, notice_line, small_print
from onnxlab.report.table import Cell, Table, Tone
from onnxlab.schema.config import LEVELS
from onnxlab.schema.input_plan import Scenario, shape_text
from onnxlab.schema.results import Result
from onnxlab.schema.runs import Job, Run
from onnxlab.schema.timings import RawTimings
from onnxlab.schema.wording import ABSENT, counted, local_time
from onnxlab.stats.figures import unfiltered_timings
from onnxlab_dashboards import charts
from onnxlab_dashboards.charts import Dot
from onnxlab_dashboards.panels import bisection, generation, load, naming, quality, tuning, variants
from onnxlab_dashboards.panels.listings import job_status
from onnxlab_dashboards.view import Chart, Link, Links, Page, Panel, Part, ProgressBar

_MAX_CHARTED_GROUPS = 12
_LIVE_S = 2


def _series_name(run: Run, result: Result, *, threads: bool = True, copies: bool = False) -> str:
    name = result.config.label(threads=threads, copies=copies, runtime=runtimes_differ(run.results))
    return f"{verdict.side_name(run, result.side)}: {name}" if run.rivals else name


def _fastest_first(results: list[Result]) -> list[Result]:
    timed = [(each.latency_ms.p50, each.id, each) for each in results if each.latency_ms]
    return [each for _, _, each in sorted(timed)]


def charted(run: Run) -> list[str]:
    """Return the ids of the results whose timings are drawn."""
    found = [group for job in run.jobs for group in result_groups(run, job)][:_MAX_CHARTED_GROUPS]
    return [
        each.id for group in found for each in _fastest_first(group.results)[: charts.MAX_LINES]
    ]


def _latency(result: Result, *, provisional: bool) -> Cell:
    url = "" if provisional else href("results", result.id)
    if not result.latency_ms:
        return Cell(result.state, url=url, tone="error", numeric=True)
    notes = ["so far" if provisional else ""]
    notes += ["WRONG outputs" * result.wrong, "fastest" * result.fastest]
    notes += [result.stand_in]
    tone: Tone = "error" if result.wrong else "best" if result.fastest else "plain"
    latency, note = result.latency_ms, " · ".join(filter(None, notes))
    bounds = latency.p50_low, latency.p50_high
    p50 = cells.number(latency.p50, "ms", url=url)
    return replace(p50, note=note, tone=tone, bounds=bounds, bounds_below=True)


def _by_level(run: Run, results: list[Result], *, provisional: bool = False) -> Table:
    """Return median latencies with a column for each optimization level."""
    levels = [level for level in LEVELS if any(each.level == level for each in results)]
    rows: dict[str, dict[str, Cell]] = defaultdict(dict)
    scenarios = {each.id: each.scenario.removeprefix(f"{each.side}: ") for each in results}
    mixed = len({(scenarios[each.id], each.copies) for each in results}) > 1
    for each in results:
        parts = [each.provider + f" ({each.runtime.name})" * (each.runtime.name != "default")]
        parts += [counted(each.threads, "thread")]
        parts += [
            a.describe(value) for a, value in each.config.optional_values().items() if a.describe
        ]
        parts += [scenarios[each.id], f"copies {each.copies}"] if mixed else []
        side = f"{verdict.side_name(run, each.side)}: " if run.rivals else ""
        rows[side + ", ".join(parts)][each.level] = _latency(each, provisional=provisional)
    lines = [
        [Cell(name), *(row.get(level, Cell(ABSENT)) for level in levels)]
        for name, row in rows.items()
    ]
    return Table(["p50 ms, by level", *levels], lines)


def distribution(run: Run, results: list[Result], samples: Mapping[str, RawTimings]) -> list[Chart]:
    """Return the chart of some results' timings, if any of them has samples."""
    timings = {
        _series_name(run, each): [
            ns / 1e6 for part in unfiltered_timings(found.rounds) for ns in part.latencies_ns
        ]
        for each in _fastest_first(results)
        if (found := samples.get(each.id))
    }
    about = "The share of inferences that took at most a given time, with none filtered out. "
    about += "The slowest 2% may lie past the edge."
    return [Chart(about, charts.distributions(timings))] if timings else []


def _dot(x: int, result: Result, name: str, per_s: float | None = None) -> Dot:
    """Return a result's point: its latency, or the throughput `per_s` if that is given."""
    latency = result.latency_ms
    assert latency
    label = f"{name}\n{naming.p50_text(latency)}"
    dot = Dot(x, latency.p50, latency.p50_low, latency.p50_high, label, href("results", result.id))
    if per_s is None:
        return dot
    low, high = latency.interval_of_rate(per_s)
    return dot._replace(y=per_s, low=low, high=high)


def _correct(results: list[Result]) -> list[Result]:
    return [each for each in _fastest_first(results) if not each.wrong]


def _by_threads(run: Run, results: list[Result]) -> list[Chart]:
    lines = defaultdict(list)
    for each in _correct(results):
        lines[_series_name(run, each, threads=False)].append(
            _dot(each.threads, each, _series_name(run, each))
        )
    swept = {name: dots for name, dots in lines.items() if dots[1:]}
    about = "Median latency by the number of threads, with 95% intervals."
    return [Chart(about, charts.scaling(swept, "threads", "p50 ms"))] if swept else []


def _apart_from_batch(scenario: Scenario) -> str:
    """Write a scenario's shapes without their batch axes."""
    shapes = (
        [size for axis, size in enumerate(each.shape) if axis != each.batch_axis]
        for each in scenario.inputs
    )
    return " ".join(dict.fromkeys(map(shape_text, shapes)))


def _by_batch(run: Run, found: list[ResultGroup]) -> list[Chart]:
    """Plot throughput by batch size. A line joins results that differ in nothing else."""
    lines = defaultdict(list)
    for group in (each for each in found if not each.scenario.generates):
        rest = _apart_from_batch(group.scenario)
        fed = [each for each in group.results if each.scenario == group.scenario.name]
        for each in _correct(fed):
            name = _series_name(run, each, copies=True)
            if each.batch and each.items_per_s:
                lines[name, rest].append(_dot(each.batch, each, name, each.items_per_s))
    swept = {key: dots for key, dots in lines.items() if len({d.x for d in dots}) == len(dots) > 1}
    mixed = len({rest for _, rest in swept}) > 1
    named = {name + f", {rest}" * mixed: dots for (name, rest), dots in swept.items()}
    about = "Items a second by the size of the batch, at the median latency, with 95% intervals."
    return [Chart(about, charts.scaling(named, "batch", "items a second"))] if named else []


def plan_table(scenarios: list[Scenario]) -> Table:
    """Return what each input is fed, and why."""

    def why(reason: str, guessed: bool) -> str:
        return f"{reason} (a guess)" if guessed else reason

    rows = [
        [
            *[Cell(scenario.name)] * bool(scenarios[1:]),
            Cell(each.name),
            Cell(each.dtype if each.length is None else f"{each.length} of {each.dtype}"),
            Cell(
                shape_text(each.shape),
                note="; ".join(f"{a.name}: {why(a.reason, a.guessed)}" for a in each.free_axes),
            ),
            Cell(str(each.values), note=why(each.values_reason, each.values_guessed)),
        ]
        for scenario in scenarios
        for each in scenario.inputs
    ]
    header = [*["scenario"] * bool(scenarios[1:]), "input", "type", "shape", "values"]
    return Table(header, rows, empty="The model has no inputs.", most_rows=12)


def _progress(run: Run, job: Job, key: str) -> Panel:
    title, parts = f"On {job.host}" if job.host else "Waiting", list[Part]()
    if job.error:
        title = f"Not measured on {job.host}" if job.host else "Not measured"
        return Panel(key, title, [[notice_line(job.error)]])
    if job.state == "cancelled":
        return Panel(
            key, "Cancelled", [small_print("No figure is final. Run it again to measure.")]
        )
    status = job_status(job)
    parts.append(
        ProgressBar(
            status[:1].upper() + status[1:], job.progress.fraction if job.progress else None
        )
    )
    if job.waiting and job.waiting.hint:
        parts.append([Line(job.waiting.hint, "warning")])
    if job.provisional_results:
        parts.append(_by_level(run, job.provisional_results, provisional=True))
        parts.append(small_print("These are from the rounds so far, and will change."))
    return Panel(key, title, parts)


def _group_panels(
    run: Run, group: ResultGroup, key: str, samples: Mapping[str, RawTimings]
) -> Iterator[Panel]:
    planned = set(inputs.describe(group.scenario))  # They have a table of their own.
    report = report_of(run.kind)
    reported = (part for section in report.results(run, group) for part in section.parts)
    parts: list[Part] = [
        [line for line in part if line.text not in planned] if isinstance(part, list) else part
        for part in reported
    ]
    parts.insert(len(parts) - 1 if report.compares_models else 1, _by_level(run, group.results))
    yield Panel(key, group.title, parts)
    yield from (Panel.of(f"{key}-stages", each) for each in stages.sections(run, group))
    drawn = {
        "Distribution": distribution(run, group.results, samples),
        "Threads": _by_threads(run, group.results),
    }
    for title, found in drawn.items():
        if found:
            yield Panel(f"{key}-{title.lower()}", title, found, half=all(drawn.values()))
    for number, section in enumerate(memory.sections(run, group.results), 1):
        yield Panel.of(f"{key}-memory{number}", section)
    yield from load.panels(group.results, key)
    for number, (result, found_profile) in enumerate(profile.fastest_profiled(group.results), 1):
        section = profile.sections(result, found_profile)[0]
        tabs = {"profile": "The whole profile", "graph": "The coloured graph"}
        more = Links([Link(text, href("results", result.id, tab)) for tab, text in tabs.items()])
        yield Panel(f"{key}-profile{number}", section.title, [*section.parts, more])


def _job_panels(run: Run, job: Job, key: str, samples: Mapping[str, RawTimings]) -> Iterator[Panel]:
    if not job.inputs:
        yield _progress(run, job, key)
        yield from (Panel.of(f"{key}-search", section) for section in unfinished_search(job))
        return
    if job.bisection:
        yield from bisection.panels(run, job, key)
    else:
        yield from tuning.panels(run, job, key)
        yield from variants.panels(run, job, key)
        yield from generation.panels(run, job, key)
    found = list(result_groups(run, job))
    for number, group in enumerate(found, 1):
        yield from _group_panels(run, group, f"{key}-results{number}", samples)
    yield from quality.panels(run, job, key)
    if batches := _by_batch(run, found):
        yield Panel(f"{key}-batch", f"Batch, on {job.host}", batches)
    warnings = [[notice_line(each, "warning")] for each in job.inputs.warnings]
    plan = plan_table(job.inputs.scenarios)
    yield Panel(f"{key}-inputs", f"Inputs, on {job.host}", [plan, *warnings])


def run_page(run: Run, samples: Mapping[str, RawTimings]) -> Page:
    """Return a run's page. `samples` holds the timings of the `charted` results."""
    report = report_of(run.kind)
    panels = [Panel.of("unapplied", section) for section in unapplied_settings(run)]
    panels += (Panel.of(report.summary_id, section) for section in report.summary(run))
    for number, job in enumerate(run.jobs, 1):
        panels += _job_panels(run, job, f"job{number}", samples)
    about = [Cell(f"{run.kind} {run.id}"), Cell(f"submitted {local_time(run.created_at)}")]
    about.append(
        Cell(
            f"model {naming.short_id(run.model.id)}",
            url=href("models", run.model.id, name=run.name),
        )
    )
    if run.repeat_of:
        about.append(Cell("repeats a disturbed run", url=href("runs", run.repeat_of)))
    if run.version and run.version.commit:
        commit = naming.commit(run.version.commit, run.version.repository)
        about.append(replace(commit, text=f"commit {commit.text}"))
    title, live_s = run.name or run.model.file_name, 0 if run.ended else _LIVE_S
    return Page(title, panels, naming.run_state(run), about, live_s=live_s)
