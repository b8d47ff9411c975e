"""The head of a report on a comparison or a check: the outcome, why, and what was compared."""

from collections import Counter
from collections.abc import Iterator

from onnxlab.report import drift
from onnxlab.report.inputs import if_degenerate
from onnxlab.report.outline import Line, Section, line
from onnxlab.report.table import Tone
from onnxlab.schema.gate import ACCEPTANCE_LASTS, Acceptance, Gate, Outcome, Reason
from onnxlab.schema.manifest import ModelRef
from onnxlab.schema.names import Origin
from onnxlab.schema.results import Side
from onnxlab.schema.runs import Run
from onnxlab.schema.tokens import ANYONE, OWN
from onnxlab.schema.wording import printable

_MOST_LINES = 12
_OUTCOMES: dict[Outcome, str] = {
    "pass": "Passed",
    "fail": "Failed",
    "undecided": "Undecided",
    "error": "Not measured",
}
_EXCUSES = {
    "advisory": "this measurement is only advisory",
    "inherited": "the target branch already has it",
    "accepted": "it was accepted",
    "same_bytes": "the model has not changed",
}


def side_name(run: Run, side: Side | None) -> str:
    return "baseline" if side == "base" and run.version else side or "candidate"


def model_of(run: Run, side: Side | None) -> ModelRef:
    return next((rival.model for rival in run.rivals if rival.side == side), run.model)


def headline(run: Run) -> str:
    gated = run.gate and run.state != "cancelled"
    outcome = run.gate.outcome if run.gate and gated else None
    word = _OUTCOMES.get(outcome, outcome.capitalize()) if outcome else run.state.capitalize()
    word += if_degenerate(run.results)
    word += ", and accepted" if run.gate and run.gate.acceptance else ""
    base = next((rival.model for rival in run.rivals if rival.side == "base"), None)
    if run.version or not base:
        return f"{word}: {run.version.name if run.version else run.model.file_name}"
    if run.old_runtime and run.spec.runtimes:
        new = run.spec.runtimes[1]
        return f"{word}: {run.model.file_name} on the runtime {new} against {run.old_runtime}"
    return f"{word}: {run.model.file_name} against {base.file_name}"


def reason_text(reason: Reason) -> str:
    if reason.excuse:
        return f"Excused, as {_EXCUSES.get(reason.excuse, reason.excuse)}: {reason.message}"
    return reason.message


def _first_few(lines: list[Line]) -> list[Line]:
    lines = list(dict.fromkeys(lines))
    rest = line(f"And {len(lines) - _MOST_LINES:,} more, which --format json lists.", "quiet")
    return [*lines[:_MOST_LINES], rest] if lines[_MOST_LINES:] else lines


def _reasons(gate: Gate) -> list[Line]:
    def tone(reason: Reason) -> Tone:
        return "warning" if reason.effect == "undecided" else "error"

    return _first_few([line(reason.message, tone(reason)) for reason in gate.reasons])


def _tally(run: Run) -> Iterator[Line]:
    verdicts = Counter(
        each.verdict.replace("_", " ")
        for each in run.comparisons
        if each.metric == "latency_p50" and each.against == "base" and each.base
    )
    if verdicts:
        counts = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.items())
        against = f"the {side_name(run, 'base')}, at a threshold of {run.spec.threshold_pct:g}%"
        yield line(f"Cells against {against}: {counts}.")


def by_whom(who: str | None) -> str:
    """To follow a verb. Without a token, the lab does not know who it was."""
    return "" if who in (None, ANYONE, OWN) else f" by {who}"


def _approval(what: str, acceptance: Acceptance) -> Line:
    text = f"{what}{by_whom(acceptance.by)} on {acceptance.at:%Y-%m-%d}: {acceptance.reason}"
    return Line(printable(text), verbatim=True)


def pending(acceptance: Acceptance) -> str:
    return f"approved ({acceptance.extent}) until {acceptance.at + ACCEPTANCE_LASTS:%Y-%m-%d}."


def _consequences(gate: Gate) -> Iterator[Line]:
    if gate.outcome == "undecided":
        strict = "as the gate is strict" if gate.exit_status else "and --strict would make it 1"
        yield line(
            f"Nothing failed, but not all is known. Exit status {gate.exit_status}, {strict}."
        )
    if earlier := gate.passed_under:
        yield _approval(f"Run {earlier.run} was accepted", earlier)
    if gate.acceptance:
        yield _approval("Accepted afterwards", gate.acceptance)
        if not gate.became_baseline:
            yield line(f"It is {pending(gate.acceptance)} Run its CI job again.")
    hints = [] if gate.acceptance else [reason.hint for reason in gate.reasons if reason.hint]
    said = any("onnxlab accept" in hint for hint in hints)
    for note in gate.notes:
        repeats = said and "onnxlab accept" in note.hint
        yield line(note.message if repeats else f"{note.message} {note.hint}")
    yield from _first_few([*map(line, hints)])


def short_commit(commit: str) -> str:
    return commit[:10] if len(commit) in (40, 64) else commit


def _identity(model: ModelRef, origin: Origin | None) -> str:
    parts = [f"{model.file_name} ({model.id[:19]})"]
    if origin and origin.commit:
        parts.append(f"commit {short_commit(origin.commit)}")
    if origin and origin.branch:
        parts.append(f"branch {origin.branch}")
    if origin and origin.pull_request:
        parts.append(f"pull request {origin.pull_request} into {origin.target_branch}")
    return ", ".join(parts)


def _sides(run: Run) -> Iterator[Line]:
    yield line(f"Candidate: {_identity(run.model, run.version)}", "quiet")
    for rival in run.rivals:
        text = f"{side_name(run, rival.side).capitalize()}: {_identity(rival.model, rival.version)}"
        text += f", run {rival.version.run}" if rival.version else ""
        text += (
            ". The candidate follows it. It has not become a baseline."
            if rival.side == "head"
            else ""
        )
        yield line(text, "quiet")


def _differences(run: Run) -> list[Line]:
    return _first_few(
        [
            line(f"Against the {side_name(run, side)} model: {text}", "warning")
            for job in run.jobs
            for side, texts in job.differences.items()
            for text in texts
        ]
    )


def _other_inputs(run: Run) -> Iterator[str]:
    for side in (rival.side for rival in run.rivals):
        found = (each.inputs_differ for each in run.comparisons if each.against == side)
        if ways := [*dict.fromkeys(filter(None, found))]:
            how = f"such as {ways[0]}" if ways[1:] else ways[0]
            yield (
                f"The inputs differ from the {side_name(run, side)} model's ({how}). None suit "
                "both, so each was timed on its own inputs, and their outputs cannot be compared."
            )


def _other_outputs(run: Run) -> Iterator[str]:
    """Nothing, if the gate has said it."""
    reasons = (*run.gate.reasons, *run.gate.excused) if run.gate else ()
    furthest = drift.furthest(each for each in run.comparisons if each.against == "base")
    if not furthest or any(reason.code == "drift" for reason in reasons):
        return
    text = f"The outputs differ from the {side_name(run, 'base')} model's {drift.amount(furthest)}."
    if (limit := run.spec.max_drift) is None:
        text += " The gate does not judge that unless --max-drift is set."
    elif furthest.size <= limit:
        text += f" That is within the --max-drift of {limit * 100:g}%."
    yield text


def surprises(run: Run) -> list[str]:
    """What a reader of the outcome alone would not expect: other inputs, or other outputs."""
    return [*_other_outputs(run), *_other_inputs(run)]


def section(run: Run) -> Section:
    gate = run.gate
    parts = [
        _reasons(gate) if gate else [],
        _first_few([line(reason_text(each), "warning") for each in gate.excused]) if gate else [],
        [*(line(text, "warning") for text in surprises(run)), *_differences(run)],
        [*_tally(run), *(_consequences(gate) if gate else [])],
        [*_sides(run)],
    ]
    return Section(printable(headline(run)), [part for part in parts if part])
