"""The report on a suite: its outcome, why, and a row for each model, the worst first."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from onnxlab.errors import listing
from onnxlab.gate.suites import worst_comparison
from onnxlab.report import cells
from onnxlab.report.runs.verdict import OUTCOMES, short_commit, surprises
from onnxlab.report.sections import Line, Part, Section
from onnxlab.report.table import Cell, Table, Tone
from onnxlab.schema.gate import UNACCEPTABLE, Outcome
from onnxlab.schema.suites import Suite, SuiteModel
from onnxlab.schema.wording import ABSENT, counted

_MOST_EXPLAINED = 20
_MOST_REMARKS = 10
_MOST_CHARACTERS = 600
_SAID_BY_THE_TABLE = ("baseline_advanced", "baseline_kept")
_TONES: dict[Outcome | None, Tone] = {"fail": "error", "error": "error", "undecided": "warning"}
_HEADER = ("model", "outcome", "change", "interval", "baseline ms", "candidate ms", "why", "run")


def is_untouched(model: SuiteModel) -> bool:
    """Return whether a model has passed without being measured."""
    return model.unchanged and model.outcome == "pass"


def _word(model: SuiteModel) -> str:
    if is_untouched(model):
        return "unchanged"
    return OUTCOMES.get(model.outcome, model.outcome).lower() if model.outcome else "waiting"


def headline(suite: Suite) -> str:
    """Return the outcome and the models that caused it, such as `Failed: encoder (1 of 10 ...)`."""
    if suite.state != "done" or not suite.outcome:
        return f"{suite.state.capitalize()}: {suite.name}"
    word, total = OUTCOMES.get(suite.outcome, suite.outcome), counted(len(suite.models), "model")
    if suite.outcome == "pass":
        return f"{word}: {suite.name} ({total})"
    worst = [each.name for each in suite.models if each.outcome == suite.outcome]
    return f"{word}: {listing(worst, 3)} ({len(worst)} of {total} in {suite.name})"


def problems(model: SuiteModel) -> Iterator[str]:
    """Yield what keeps a model from passing: the gravest first, and of those its row's cell."""
    if model.error:
        yield f"{model.error.message} {model.error.hint}".strip()
    worst, reasons = worst_comparison(model.check), model.reasons
    shown = (reasons[0].code, worst.candidate) if worst and reasons else None
    yield from (r.message for r in sorted(reasons, key=lambda r: (r.code, r.result) != shown))


def _explanation(model: SuiteModel) -> Line:
    first, *others = problems(model)
    text = first if len(first) <= _MOST_CHARACTERS else f"{first[:_MOST_CHARACTERS]}..."
    text += f" Its report has {counted(len(others), 'more reason')}." if others else ""
    text += f" {model.note.message}" if model.note else ""
    return Line(f"{model.name}: {text}", _TONES.get(model.outcome, "plain"))


def explanations(suite: Suite) -> list[Line]:
    """Explain the worst models. A first baseline is no news, and the table says it."""
    troubled = [
        each
        for each in suite.models
        if each.error or any(each.exit_status or r.code != "no_baseline" for r in each.reasons)
    ]
    lines = [*map(_explanation, troubled[:_MOST_EXPLAINED])]
    if rest := troubled[_MOST_EXPLAINED:]:
        lines.append(Line(f"And {len(rest)} more, which the table lists.", "quiet"))
    return lines


def _can_be_accepted(model: SuiteModel) -> bool:
    results = model.check.results if model.check else []
    runs_somewhere = any(each.state == "ok" and each.side == "candidate" for each in results)
    return runs_somewhere and not any(each.code in UNACCEPTABLE for each in model.reasons)


def _next_steps(suite: Suite) -> Iterator[Line]:
    failed = [each for each in suite.models if each.outcome == "fail"]
    absolute = [each for each in failed if not _can_be_accepted(each)]
    if accepted := [each.name for each in suite.models if each.accepted]:
        yield Line(f"Accepted afterwards: {listing(accepted, 5)}. Run the CI job again.")
    if any(not each.accepted and each not in absolute for each in failed):
        command = f"onnxlab accept {suite.id} --reason '...'"
        yield Line(f"If that is intended: {command}. A run's id accepts its model alone.")
    if absolute:
        named = listing((each.name for each in absolute), 5)
        what = "A missed budget, wrong outputs or a model that runs nowhere"
        yield Line(f"{what} cannot be accepted: {named}.")
    if suite.outcome == "undecided":
        strict = "as the gate is strict" if suite.exit_status else "and --strict would make it 1"
        status = f"Exit status {suite.exit_status}, {strict}."
        yield Line(f"Nothing failed, but not all is known. {status}")


def _about_dropped(suite: Suite) -> list[Line]:
    """Say what has left the gate. Under a new name, a slower model would else go unnoticed."""
    if not suite.dropped:
        return []
    old = "OLD" if suite.dropped[1:] else suite.dropped[0]
    text = f"No longer in the suite, and so not checked: {listing(suite.dropped, 10)}."
    if any(reason.code == "no_baseline" for each in suite.models for reason in each.reasons):
        text += f" If a model was renamed, hold it to its baseline: onnxlab names rename {old} NEW."
    text += f" If a model is gone for good: onnxlab names archive {old}."
    return [Line(text, "warning")]


def _row(model: SuiteModel) -> list[Cell | str]:
    worst = worst_comparison(model.check)
    link = cells.href("runs", model.run) if model.run else ""
    codes = [each.code for each in (model.error, *model.reasons) if each]
    codes += ["accepted"] * model.accepted
    if (gate := model.check and model.check.gate) and not model.unchanged:
        codes += [f"excused as {each.excuse}" for each in gate.excused]
        codes += ["new baseline"] * gate.became_baseline
        if gate.became_baseline and "no_baseline" in codes:
            codes = ["first baseline", *(each for each in codes[:-1] if each != "no_baseline")]
    return [
        Cell(model.name, url=link),
        Cell(_word(model), tone=_TONES.get(model.outcome, "plain")),
        *cells.change_and_interval(worst),
        cells.number(worst.base_value if worst else None, "ms"),
        cells.number(worst.candidate_value if worst else None, "ms"),
        ", ".join(dict.fromkeys(code.replace("_", " ") for code in codes)) or ABSENT,
        model.run or ABSENT,
    ]


def table_of(models: list[SuiteModel]) -> Table:
    return Table(_HEADER, map(_row, models))


def _remarks_on(model: SuiteModel) -> Iterator[str]:
    if is_untouched(model) and model.note:
        yield model.note.message
    if (check := model.check) and check.gate and not model.unchanged:
        notes = (each for each in check.gate.notes if each.code not in _SAID_BY_THE_TABLE)
        yield from (f"{each.message} {each.hint}" for each in (*check.warnings, *notes))
        yield from surprises(check)


def _remarks(suite: Suite) -> list[Line]:
    """Return what the models' own reports say besides their verdicts, each remark only once."""
    names = defaultdict(list)
    for model in suite.models:
        for text in _remarks_on(model):
            names[text[:_MOST_CHARACTERS]].append(model.name)
    lines = [Line(f"{listing(each, 3)}: {text}", "warning") for text, each in names.items()]
    rest = Line(f"And {len(lines) - _MOST_REMARKS} more, in the models' own reports.", "quiet")
    return [*lines[:_MOST_REMARKS], rest] if lines[_MOST_REMARKS:] else lines


def _small_print(suite: Suite) -> Iterator[Line]:
    checks = suite.own_checks
    if any(len({c.candidate for c in check.comparisons}) > 1 for check in checks):
        yield Line("A row shows its model's worst configuration.", "quiet")
    if len(checks) > 1 and any(check.rivals for check in checks):
        shared = f"The {len(checks)} measured models share one check's risk of a false alarm"
        yield Line(f"{shared}, so their intervals are wider than they would be alone.", "quiet")
    if suite.commit:
        pull = f", pull request {suite.pull_request} into {suite.target_branch}"
        yield Line(f"Commit {short_commit(suite.commit)}{pull * bool(suite.pull_request)}", "quiet")


def sections(suite: Suite) -> list[Section]:
    """Return the summary of a suite, and then the list of its unchanged models."""
    untouched = [each for each in suite.models if is_untouched(each)]
    others = [each for each in suite.models if not is_untouched(each)]
    counts = Counter(map(_word, suite.models))
    tally = ", ".join(f"{count} {word}" for word, count in counts.items())
    table = [table_of(others).without_empty_columns()] if others else []
    summary: list[Part] = [
        explanations(suite),
        [Line(f"{tally}."), *_next_steps(suite)],
        *table,
        _about_dropped(suite),
        _remarks(suite),
        [*_small_print(suite)],
    ]
    title = f"{counted(len(untouched), 'model')} unchanged, and not measured"
    listed = Section(title, [[Line(", ".join(each.name for each in untouched))]], folded=True)
    return [Section(headline(suite), summary), *[listed] * bool(untouched)]
