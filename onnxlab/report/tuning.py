"""What a report says of a tuning: the answer, each host's finalists, and all that was tried."""

from collections.abc import Iterator
from dataclasses import dataclass

from onnxlab.gate.budgets import hold
from onnxlab.gate.wording import output_remarks, paired_clause
from onnxlab.jobs.tuning.recommendation import Winner, best_of, limits_for, memory_mb, winners
from onnxlab.report import inputs, outputs, paired, profile, shipping, variants
from onnxlab.report.outline import Code, Line, Section, filled, line
from onnxlab.report.table import Row, Table, Tone
from onnxlab.runtimes.sessions import has_own_threads
from onnxlab.schema import wording
from onnxlab.schema.results import ComparedMetric, Comparison, Result
from onnxlab.schema.runs import Job, Run
from onnxlab.schema.spec import Objective
from onnxlab.schema.throughput import items_per_s
from onnxlab.schema.tuning import RULED_OUT, Appraisal, Finalist, Fitness, Trial, Tuning
from onnxlab.schema.wording import ABSENT, counted, figure, printable
from onnxlab.stats.verdicts import DRIFT_BETWEEN_RUNS

_METRICS: dict[Objective, tuple[ComparedMetric, str]] = {
    "latency": ("latency_p50", "time"),
    "throughput": ("time_per_item", "time for an item"),
    "cost": ("time_per_item", "time for an item"),
    "memory": ("peak_memory", "memory"),
}
_NARROW_PCT = 10
_CLOSE = {"same": "tie", "inconclusive": "undecided"}
_BUDGETS: dict[str, tuple[str, Tone]] = {
    "kept": ("is met", "plain"),
    "open": ("may not be met", "warning"),
    "over": ("is not met", "error"),
}
_FITNESS: dict[Fitness, tuple[str, Tone]] = {
    "fit": ("", "plain"),
    "unsure": ("may miss a budget", "warning"),
    "over_budget": ("over budget", "warning"),
    "wrong": ("WRONG outputs", "error"),
    "failed": ("failed", "error"),
}


@dataclass(frozen=True)
class Entry:
    finalist: Finalist
    result: Result
    comparison: Comparison | None
    """With the defaults, in what the objective counts."""


def name_of(configuration: Appraisal) -> str:
    return printable(", ".join(configuration.changes) or "the defaults")


def entries(run: Run, tuning: Tuning) -> list[Entry]:
    results, (metric, _) = {each.id: each for each in run.results}, _METRICS[tuning.objective]
    compared = {each.candidate: each for each in run.comparisons if each.metric == metric}
    return [
        Entry(each, results[each.result], compared.get(each.result)) for each in tuning.finalists
    ]


def _figures(finalist: Finalist, result: Result, objective: Objective) -> str:
    assert result.latency_ms
    latency = f"{figure(result.latency_ms.p50)} ms"
    per_s = f"{figure(finalist.items_per_s)} items a second"
    return {
        "latency": latency,
        "throughput": per_s,
        "memory": f"{figure(memory_mb(result))} MiB and {latency}",
        "cost": f"{figure(finalist.cost_per_million)} for a million items, {per_s}"
        if finalist.cost_per_million
        else per_s,
    }[objective]


def _unbeaten(found: list[Entry], figures: str, counts: str) -> Line:
    """A tie is an answer, and a final that could not tell is not."""
    fit = ((each, each.comparison) for each in found if each.finalist.fitness == "fit")
    undecided = [(each, c) for each, c in fit if c and c.verdict == "inconclusive"]
    gain = max((-(c.change_low_pct or 0) for _, c in undecided), default=0)
    if not undecided or gain <= undecided[0][1].threshold_pct:
        return line(f"The defaults are already best: {figures}.", "best")
    text = f"Nothing was shown to beat the defaults: {figures}."
    if gain <= _NARROW_PCT:
        return line(f"{text} No finalist takes over {gain:.0f}% less {counts}.", "best")
    rival, compared = min(undecided, key=lambda pair: pair[1].change_pct or 0)
    if (seeming := -(compared.change_pct or 0)) > compared.threshold_pct:
        text += f" With {name_of(rival.finalist)}, it seemed to take {seeming:.0f}% less {counts}."
    return line(f"{text} The final was too noisy to decide: use more --effort.", "warning")


def _gain(run: Run, best: Entry, counts: str) -> str:
    if not (compared := best.comparison):
        return "."
    bounds = compared.change_pct, compared.change_high_pct, compared.change_low_pct
    gain, low, high = (-(each or 0) for each in bounds)
    text = f", {gain:.1f}% less {counts} than the defaults ({low:.1f} to {high:.1f})"
    text += f"{paired_clause(compared)}."
    for each in run.comparisons if compared.metric == "peak_memory" else ():
        if (each.candidate, each.metric) == (best.result.id, "latency_p50"):
            change = f"{wording.change(each.change_pct)} ({wording.change_interval(each)})"
            text += f" Its latency changes by {change}{paired_clause(each)}."
    return text


def finding(run: Run, tuning: Tuning) -> Line:
    found, (_, counts) = entries(run, tuning), _METRICS[tuning.objective]
    if not tuning.winner:
        ran = any(each.result.latency_ms for each in found)
        why = "is both correct and within the budgets" if ran else "could be run"
        return line(f"No configuration {why}.", "error")
    best, defaults = found[0], next(e.finalist for e in found if e.result.id == tuning.defaults)
    figures = _figures(best.finalist, best.result, tuning.objective)
    said = line(f"Use {name_of(best.finalist)}: {figures}{_gain(run, best, counts)}", "best")
    if tuning.outcome == "defaults":
        said = _unbeaten(found, figures, counts)
    elif tuning.outcome == "needed":
        why = f"The defaults will not do: {defaults.why.rstrip('.')}."
        said = line(f"Use {name_of(best.finalist)}: {figures}. {why}", "best")
    return said if best.finalist.fitness == "fit" else line(said.text, "warning")


def budget_lines(run: Run, job: Job) -> Iterator[Line]:
    """Whether a job's winner keeps each budget or, without one, how near its best finalist came."""
    if not (job.tuning and run.spec.budgets):
        return
    correct = (e for e in entries(run, job.tuning) if e.finalist.fitness not in RULED_OUT)
    if not (best := next(correct, None)):
        return
    whose = "" if job.tuning.winner else f" by the nearest, {name_of(best.finalist)}"
    if not (limits := limits_for(run, job, best.result)):
        text = "No budget applies to it. Check their `on`, `provider` and `scenario`."
        yield line(text, "warning")
    for key, limit in limits.items():
        state, text = hold(best.result, key, limit)
        verdict, tone = _BUDGETS[state]
        text = f"The budget {verdict}{whose}: {text}."
        if best.result.disturbed and key != "memory_mb":
            again = "" if state == "kept" else " Tune it again on a quiet host."
            text += f" Other work slowed it, so that figure is only an upper bound.{again}"
        yield line(text, tone)


def _pools(ranked: list[Winner], best: Winner | None) -> Iterator[Table | list[Line]]:
    rows = []
    for each in ranked:
        result, finalist = each.result, each.finalist
        assert result.latency_ms
        numbers = [result.latency_ms.p50, finalist.items_per_s, memory_mb(result)]
        why_not = "EMULATED" if result.emulated else "no price" if each.score is None else ""
        cells = [printable(result.host), name_of(finalist)]
        cells += map(figure, [*numbers, finalist.cost_per_million])
        notes = [why_not or _FITNESS[finalist.fitness][0], "disturbed" * result.disturbed]
        if (payer := each.tuning.priced_host) not in (None, result.host):
            notes.append(printable(f"at {payer}'s price"))
        cells.append(", ".join(filter(None, notes)) or ABSENT)
        rows.append(Row(cells, "best" if best and each.job is best.job else "plain"))
    header = ["host", "its best", "p50 ms", "items/s", "peak MiB", "cost per million", "note"]
    yield filled(Table(header, rows, frozenset({0, 1, 6})))
    first, second, *_ = [*(each.score for each in ranked), None]
    timed = ranked[0].tuning.objective != "memory"
    if timed and first and second and first <= second < first * DRIFT_BETWEEN_RUNS:
        hosts = " and ".join(each.result.host for each in ranked[:2])
        text = "are too close to call: hosts cannot be interleaved, and each one's speed drifts."
        yield [line(f"{hosts} {text}", "warning")]


def _doubts(run: Run, best: Winner) -> Iterator[Line]:
    result = best.result
    if result.disturbed:
        yield line("Other work disturbed it, so a quiet host may give other figures.", "warning")
    if result.outputs and result.outputs.verdict != "match":
        yield line(f"Its outputs could not be fully checked ({result.outputs.verdict}).", "warning")
    if result.drift and (result.variant or run.spec.max_drift):
        synthetic = "" if result.real_samples else ", judged on synthetic inputs only"
        text = f"Output error: {variants.error_text(result.drift)}{synthetic}."
        yield line(text, "warning" if synthetic and result.drift.error else "plain")
    if missing := [job.host or "a host" for job in run.jobs if not job.tuning]:
        yield line(f"It was not tuned on {', '.join(missing)}.", "warning")


def answer(run: Run) -> list[Section]:
    ranked, best = winners(run), best_of(run)
    if not (run.ended and any(job.tuning for job in run.jobs)):
        return []
    parts: list[list[Line] | Table | Code] = []
    if best:
        said, where = finding(run, best.tuning), f"On {printable(best.result.host)}. "
        said = Line(where * bool(run.jobs[1:]) + said.text, said.tone)
        parts.append([said, *budget_lines(run, best.job), *_doubts(run, best)])
    elif ranked:
        parts.append([line("No host's figures can be ranked, so none is recommended.", "error")])
    else:
        job, tuning = next((job, job.tuning) for job in run.jobs if job.tuning)
        parts.append([finding(run, tuning), *budget_lines(run, job)])
    parts += _pools(ranked, best) if ranked[1:] or (ranked and not best) else ()
    if best:
        more = f"As a spec for check: onnxlab show {run.id} --format spec"
        parts += [Code(shipping.to_python(run), "python"), [line(more, "quiet")]]
    return [Section(printable(f"{run.model.file_name}, tuned for {run.spec.objective}"), parts)]


def _row(entry: Entry, tuning: Tuning) -> Row:
    finalist, result, compared = entry.finalist, entry.result, entry.comparison
    latency, (fitness, tone) = result.latency_ms, _FITNESS[finalist.fitness]
    per_item = tuning.objective in ("throughput", "cost")
    versus = (
        [wording.change(compared.change_pct), wording.change_interval(compared)] if compared else []
    )
    times = [figure(latency.p50), figure(latency.p99, "ms")] if latency else [ABSENT] * 2
    numbers = [finalist.items_per_s if per_item else None, finalist.cost_per_million]
    notes = [
        fitness,
        "front" * finalist.on_front,
        _CLOSE.get(compared.verdict, "") if compared else "",
    ]
    cells = [name_of(finalist), *(versus or [ABSENT] * 2), paired.quotient(compared), *times]
    cells += map(figure, [*numbers, memory_mb(result), result.load_ms])
    cells.append(variants.error_text(result.drift) if result.drift else ABSENT)
    cells.append(", ".join(filter(None, notes)) or ABSENT)
    return Row(cells, "best" if result.id == tuning.winner else tone)


def table(found: list[Entry], tuning: Tuning) -> Table:
    header = [
        "finalist",
        f"{_METRICS[tuning.objective][1]} vs defaults",
        "interval",
        "paired MiB" if tuning.objective == "memory" else "paired ms",
        "p50 ms",
        "p99",
    ]
    header += ["items/s", "cost per million", "peak MiB", "load ms", "output error", "note"]
    return filled(Table(header, [_row(each, tuning) for each in found], frozenset({0, 10, 11})))


def _remarks(found: list[Entry], tuning: Tuning) -> Iterator[Line]:
    for each in found:
        result, name = each.result, name_of(each.finalist)
        if why := each.finalist.why:
            hint = result.error.hint if result.error else ""
            yield line(f"{name}: {why.rstrip('.')}. {hint}", _FITNESS[each.finalist.fitness][1])
        if result.outputs and result.id in (tuning.winner, tuning.defaults):
            yield from (line(f"{name}: {t}", tone) for t, tone in output_remarks(result.outputs))
    warned = (
        w
        for e in found
        if e.result.id in (tuning.winner, tuning.defaults)
        for w in e.result.warnings
    )
    for text in dict.fromkeys(f"{each.message} {each.hint}" for each in warned):
        yield line(text, "warning")
    yield from (line(f"{note.message} {note.hint}") for note in tuning.notes)


def _legend(run: Run, job: Job, found: list[Entry], tuning: Tuning) -> Iterator[str]:
    usual = next(each.result for each in found if each.result.id == tuning.defaults)
    own = " (onnxruntime chose the number)" * has_own_threads(usual.session_options)
    yield f"The defaults: {usual.config.label()}{own}, in version {usual.runtime.version}."
    if levels := [each.comparison.confidence for each in found if each.comparison]:
        yield (
            "The finalists were measured afresh, in the same rounds. Intervals are at "
            f"{min(levels) * 100:.4g}%. front: on the Pareto front of speed, memory and "
            "output error, within 5%."
        )
    yield from paired.legend(each.comparison for each in found)
    if tuning.priced_host:
        yield f"Costs are at {tuning.priced_host}'s price of {tuning.hourly_price:g} an hour."
    assert job.inputs
    yield from inputs.describe(
        next(s for s in job.inputs.scenarios if s.name == found[0].result.scenario)
    )
    yield from outputs.legend(run, [found[0].result])


def _trials_table(trials: list[Trial]) -> Table:
    batched, rows = len({each.batch for each in trials}) > 1, []
    for each in trials:
        per_s = items_per_s(each.batch, [each.p50_ms]) if batched and each.p50_ms else None
        numbers = map(figure, [each.p50_ms, per_s, each.memory_mb])
        note = _FITNESS[each.fitness][0] or ABSENT
        rows.append(Row([name_of(each), str(each.rounds), *numbers, note], "quiet"))
    header = ["tried", "rounds", "rough ms", "rough items/s", "rough MiB", "note"]
    return filled(Table(header, rows, frozenset({0, 5})))


def _trials(tuning: Tuning) -> Section:
    trials = sorted(tuning.trials, key=lambda t: (t.p50_ms is None, (t.p50_ms or 0) / t.batch))
    about = "These figures only steered the search. A clear loser is dropped after one round."
    title = f"The search: {counted(len(trials), 'configuration')} in {tuning.search_s:.0f} s"
    return Section(title, [_trials_table(trials), [line(about, "quiet")]], True)


def unfinished_search(job: Job) -> list[Section]:
    """What a tuning has found that is still running, or was cut short."""
    if not (trials := job.provisional_trials):
        return []
    text = "No final has confirmed these rough figures, so they recommend nothing."
    if trials[0].fitness == "fit" and trials[0].p50_ms:
        text = f"The best so far: {name_of(trials[0])}. {text}"
    title = f"The search on {job.host} so far: {counted(len(trials), 'configuration')}"
    return [Section(printable(title), [[line(text)], _trials_table(trials)])]


def sections(run: Run, job: Job) -> list[Section]:
    """The finalists, the search, and any profiles."""
    if not (tuning := job.tuning):
        return unfinished_search(job)
    assert job.environment
    found = entries(run, tuning)
    parts: list[list[Line] | Table] = [[finding(run, tuning), *budget_lines(run, job)]] * bool(
        run.jobs[1:]
    )
    parts += [table(found, tuning), *filter(None, [[*_remarks(found, tuning)]])]
    parts.append([line(text, "quiet") for text in _legend(run, job, found, tuning)])
    title = printable(f"Finalists on {job.host} ({job.environment.host.cpu})")
    title += ", EMULATED" * found[0].result.emulated
    profiles = profile.of_results(run.id, [each.result for each in found[:1]])
    return [Section(title, parts), _trials(tuning), *profiles]
