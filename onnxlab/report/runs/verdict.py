"""The opening of a report on a comparison or a check: the outcome, why, and what was compared."""

from collections import Counter
from collections.abc import Iterator

from onnxlab.gate.quality import quality_text
from onnxlab.gate.wording import change_in_words, from_to
from onnxlab.report.results import drift
from onnxlab.report.results.inputs import if_degenerate
from onnxlab.report.results.providers import stand_in_words
from onnxlab.report.sections import Line, Section
from onnxlab.report.table import Tone
from onnxlab.schema.gate import ACCEPTANCE_LASTS, Acceptance, Gate, Outcome, Reason
from onnxlab.schema.manifest import ModelRef
from onnxlab.schema.metrics import TRACKED_METRICS, Metric
from onnxlab.schema.names import Origin
from onnxlab.schema.quality import deciding
from onnxlab.schema.results import Side
from onnxlab.schema.runs import Run
from onnxlab.schema.tokens import ANYONE, OWN
from onnxlab.schema.wording import change, counted

_MAX_LINES = 12
OUTCOMES: dict[Outcome, str] = {
    "pass": "Passed",
    "fail": "Failed",
    "undecided": "Undecided",
    "error": "Not measured",
}
_UNJUDGED = "The gate does not judge that unless --max-increase is set for it."
_EXCUSES = {
    "advisory": "this measurement is only advisory",
    "inherited": "the target branch already has it",
    "accepted": "it was accepted",
    "same_bytes": "the model has not changed",
}


def side_name(run: Run, side: Side | None) -> str:
    """Return what a report calls one side of a comparison."""
    return "baseline" if side == "base" and run.version else side or "candidate"


def model_of(run: Run, side: Side | None) -> ModelRef:
    """Return the model that was measured on one side of a run."""
    return next((reference.model for reference in run.rivals if reference.side == side), run.model)


def headline(run: Run) -> str:
    """Return the outcome and its subject, such as `Failed: new.onnx against old.onnx`."""
    gated = run.gate and run.state != "cancelled"
    outcome = run.gate.outcome if run.gate and gated else None
    word = OUTCOMES.get(outcome, outcome.capitalize()) if outcome else run.state.capitalize()
    word += if_degenerate(run.results)
    word += ", and accepted" if run.gate and run.gate.acceptance else ""
    base = next((reference.model for reference in run.rivals if reference.side == "base"), None)
    if run.version or not base:
        return f"{word}: {run.version.name if run.version else run.model.file_name}"
    if run.old_runtime and run.spec.runtimes:
        new = run.spec.runtimes[1]
        return f"{word}: {run.model.file_name} on the runtime {new} against {run.old_runtime}"
    return f"{word}: {run.model.file_name} against {base.file_name}"


def reason_text(reason: Reason) -> str:
    """Return a reason's message, after its excuse if it has one."""
    if reason.excuse:
        return f"Excused, as {_EXCUSES.get(reason.excuse, reason.excuse)}: {reason.message}"
    return reason.message


def _first_few(lines: list[Line]) -> list[Line]:
    lines = list(dict.fromkeys(lines))
    rest = Line(f"And {len(lines) - _MAX_LINES:,} more, which --format json lists.", "quiet")
    return [*lines[:_MAX_LINES], rest] if lines[_MAX_LINES:] else lines


def _reasons(gate: Gate) -> list[Line]:
    def tone(reason: Reason) -> Tone:
        return "warning" if reason.effect == "undecided" else "error"

    return _first_few([Line(reason.message, tone(reason)) for reason in gate.reasons])


def _tally(run: Run) -> Iterator[Line]:
    """Sum up the verdicts on latency against the base."""
    compared = [
        each
        for each in run.comparisons
        if each.metric == "latency_p50" and each.against == "base" and each.base
    ]
    verdicts = Counter(each.verdict.replace("_", " ") for each in compared)
    if not verdicts:
        return
    base, total = side_name(run, "base"), counted(verdicts.total(), "configuration")
    threshold = f"threshold {run.spec.threshold_pct:g}%"
    candidates = {each.candidate for each in compared}
    stand_ins = Counter(stand_in_words(each) for each in run.results if each.id in candidates)
    total += "".join(f", {count}{words}" for words, count in stand_ins.items() if words)
    if verdicts.keys() in ({"faster"}, {"slower"}):
        yield Line(f"{next(iter(verdicts)).capitalize()} than the {base} ({total}, {threshold}).")
    elif verdicts.keys() <= {"same", "faster"}:
        faster = f", {verdicts['faster']} of them faster" if verdicts["faster"] else ""
        yield Line(f"No slower than the {base} ({total}{faster}, {threshold}).")
    else:
        counts = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.items())
        yield Line(f"Against the {base}: {counts} ({total}, {threshold}).")


def _unjudged_growth(run: Run, metric: Metric, base: float, own: float) -> Iterator[Line]:
    """State a rise in a figure of the model itself, which is compared only if it is limited."""
    percent = 100 * (own / base - 1)
    if percent > metric.threshold_at(metric.usual_threshold_pct(run.spec.threshold_pct), base):
        figures = from_to(base, own, metric.unit).removeprefix(", ")
        text = f"{metric.label.capitalize()}: {change(percent)} ({figures}). {_UNJUDGED}"
        yield Line(text, "warning")


def increases(run: Run) -> Iterator[Line]:
    """State the largest change of each metric that is limited, or has risen with no limit.

    A metric that the gate has given as a reason is left out.
    """
    told = {each.metric for each in (*run.gate.reasons, *run.gate.excused)} if run.gate else ()
    for key, metric in TRACKED_METRICS.items():
        compared = (c for c in run.comparisons if (c.metric, c.against) == (key, "base"))
        notable = [each for each in compared if each.limited or each.verdict == "slower"]
        if key not in told and not notable and (base := model_of(run, "base")) and metric.of_model:
            yield from _unjudged_growth(run, metric, *map(metric.of_model, (base, run.model)))
        if key in told or not notable:
            continue
        most = max(notable, key=lambda each: each.change_pct or 0)
        text = f"{metric.label.capitalize()}: {change_in_words(most)}"
        text += " at most" * bool(notable[1:] and not metric.of_model)
        if most.limited:
            yield Line(f"{text}, within the threshold of {most.threshold_pct:g}%.")
        else:
            yield Line(f"{text}. {_UNJUDGED}", "warning")


def _quality(run: Run) -> Iterator[Line]:
    """State the candidate's quality on real samples, unless the gate has given it as a reason."""
    reasons = (*run.gate.reasons, *run.gate.excused) if run.gate else ()
    own = (q for each in run.results if each.side == "candidate" for q in each.quality)
    kept = deciding([each for each in own if not each.planned])
    asked = kept and (kept.verdict or run.spec.metric or not kept.definition.against_base)
    if kept and asked and not any(reason.code.startswith("quality") for reason in reasons):
        within = f", within the --max-loss of {(kept.max_loss or 0) * 100:g}%" * bool(
            kept.verdict == "within"
        )
        yield Line(f"Quality: {quality_text(kept)} on {counted(kept.samples, 'sample')}{within}.")


def by_whom(who: str | None) -> str:
    """Return words such as " by ana" to follow a verb, or nothing if no token says who it was."""
    return "" if who in (None, ANYONE, OWN) else f" by {who}"


def _approval(what: str, acceptance: Acceptance) -> Line:
    text = f"{what}{by_whom(acceptance.by)} on {acceptance.at:%Y-%m-%d}: {acceptance.reason}"
    return Line(text, verbatim=True)


def approval_text(acceptance: Acceptance) -> str:
    """Say what an acceptance covers until its change lands, and when it expires."""
    return f"approved ({acceptance.extent}) until {acceptance.at + ACCEPTANCE_LASTS:%Y-%m-%d}."


def _consequences(gate: Gate) -> Iterator[Line]:
    """Say what follows from the outcome, and what to do next."""
    if gate.outcome == "undecided":
        strict = "as the gate is strict" if gate.exit_status else "and --strict would make it 1"
        yield Line(
            f"Nothing failed, but not all is known. Exit status {gate.exit_status}, {strict}."
        )
    if earlier := gate.passed_under:
        yield _approval(f"Run {earlier.run} was accepted", earlier)
    if gate.acceptance:
        yield _approval("Accepted afterwards", gate.acceptance)
        if not gate.became_baseline:
            yield Line(f"It is {approval_text(gate.acceptance)} Run its CI job again.")
    hints = [] if gate.acceptance else [reason.hint for reason in gate.reasons if reason.hint]
    yield from (Line(f"{note.message} {note.hint}") for note in gate.notes)
    yield from _first_few([*map(Line, hints)])


def short_commit(commit: str) -> str:
    """Cut a full commit hash to ten digits. Anything else, such as a tag, stays whole."""
    return commit[:10] if len(commit) in (40, 64) else commit


def _model_text(model: ModelRef, origin: Origin | None) -> str:
    parts = [f"{model.file_name} ({model.id[:19]})"]
    if origin and origin.commit:
        parts.append(f"commit {short_commit(origin.commit)}")
    if origin and origin.branch:
        parts.append(f"branch {origin.branch}")
    if origin and origin.pull_request:
        parts.append(f"pull request {origin.pull_request} into {origin.target_branch}")
    return ", ".join(parts)


def _compared_models(run: Run) -> Iterator[Line]:
    yield Line(f"Candidate: {_model_text(run.model, run.version)}", "quiet")
    for each in run.rivals:
        text = f"{side_name(run, each.side).capitalize()}: {_model_text(each.model, each.version)}"
        text += f", run {each.version.run}" if each.version else ""
        if each.side == "head":
            text += ". The candidate was built on this version, which is not a baseline."
        yield Line(text, "quiet")


def _signature_differences(run: Run) -> list[Line]:
    return _first_few(
        [
            Line(f"Against the {side_name(run, side)} model: {text}", "warning")
            for job in run.jobs
            for side, texts in job.differences.items()
            for text in texts
        ]
    )


def _inputs_differ(run: Run) -> Iterator[str]:
    for side in (reference.side for reference in run.rivals):
        found = (each.inputs_differ for each in run.comparisons if each.against == side)
        if ways := [*dict.fromkeys(filter(None, found))]:
            how = f"such as {ways[0]}" if ways[1:] else ways[0]
            yield (
                f"The inputs differ from the {side_name(run, side)} model's ({how}). None suit "
                "both, so each was timed on its own inputs, and their outputs cannot be compared."
            )


def _outputs_differ(run: Run) -> Iterator[str]:
    """Say how far the outputs are from the base's, unless the gate has given that as a reason."""
    reasons = (*run.gate.reasons, *run.gate.excused) if run.gate else ()
    furthest = drift.furthest(each for each in run.comparisons if each.against == "base")
    if not furthest or any(reason.code == "drift" for reason in reasons):
        return
    if run.spec.max_loss is not None and run.spec.max_drift is None:
        return  # The quality says whether that matters.
    text = f"The outputs differ from the {side_name(run, 'base')} model's {drift.amount(furthest)}."
    if (limit := run.spec.max_drift) is None:
        text += " The gate does not judge that unless --max-loss or --max-drift is set."
    elif furthest.size <= limit:
        text += f" That is within the --max-drift of {limit * 100:g}%."
    yield text


def surprises(run: Run) -> list[str]:
    """Return what a reader of the outcome alone would not expect: other inputs or outputs."""
    return [*_outputs_differ(run), *_inputs_differ(run)]


def sections(run: Run) -> list[Section]:
    gate = run.gate
    parts = [
        _reasons(gate) if gate else [],
        _first_few([Line(reason_text(each), "warning") for each in gate.excused]) if gate else [],
        [*(Line(text, "warning") for text in surprises(run)), *_signature_differences(run)],
        [*_tally(run), *increases(run), *_quality(run), *(_consequences(gate) if gate else [])],
        [*_compared_models(run)],
    ]
    return [Section(headline(run), parts)]
