"""What a report says of an export from PyTorch."""

import shlex
from collections.abc import Iterator

from onnxlab.gate.wording import output_remarks, paired_clause
from onnxlab.report import outputs
from onnxlab.report.inspection import shape_in_brackets
from onnxlab.report.outline import Line, Section, filled, line
from onnxlab.report.table import Row, Table
from onnxlab.schema import wording
from onnxlab.schema.export import Export, Race, Racer, SizeCheck
from onnxlab.schema.input_plan import shape_text
from onnxlab.schema.signature import Declared
from onnxlab.schema.wording import ABSENT, counted, figure, printable, size_text

_NAMES = {"pytorch": "PyTorch", "onnxruntime": "onnxruntime"}


def _declared(side: str, value: Declared) -> Line:
    return line(f"{side} {value.name}: {value.dtype} {shape_in_brackets(value.shape)}")


def _at(check: SizeCheck) -> str:
    if not check.axis:
        return "the example"
    return check.axis if check.size is None else f"{check.axis}={check.size}"


def _check_row(check: SizeCheck) -> Row:
    shapes = ", ".join(dict.fromkeys(shape_text(each) for each in check.shapes.values()))
    absent = "FAILS" if check.wrong else "unchecked"
    verdict = outputs.column(check.outputs) if check.outputs else absent
    return Row([_at(check), shapes or ABSENT, verdict], "error" if check.wrong else "plain")


def _check_remarks(found: Export) -> Iterator[Line]:
    for check in found.checks:
        if error := check.error:
            hint = "The export fixed a size, or took one branch." if check.axis else error.hint
            text = f"At {_at(check)}: {error.message} {hint if check.wrong else error.hint}"
            yield line(text, "error" if check.wrong or not check.axis else "warning")
        for text, tone in output_remarks(check.outputs) if check.outputs else ():
            yield line(f"At {_at(check)}: {text}", tone)
    if made := next((check.outputs for check in found.checks if check.outputs), None):
        text = "A figure beside the verdict is the relative error; allowed: "
        yield line(f"{text}{made.tolerance:g} for {made.precision}.", "quiet")


def _race_row(contender: Racer) -> Row:
    name = printable(f"{_NAMES[contender.id]} {contender.version}, {contender.mode}")
    if not (latency := contender.latency_ms):
        return Row([name, *[ABSENT] * 4], "error")
    interval = f"{figure(latency.p50_low)} to {figure(latency.p50_high)}"
    tails = figure(latency.p90), figure(latency.p99)
    return Row([name, figure(latency.p50), interval if latency.p50_low else ABSENT, *tails])


def _headline(race: Race) -> Line:
    if not (compared := race.comparison):
        return line("The two could not be compared.", "error")
    change = f"{wording.change(compared.change_pct)} in latency{paired_clause(compared)}"
    if compared.change_low_pct is None:
        return line(f"onnxruntime against PyTorch: {change}, from one round, which may be noise.")
    said = {"same": "as fast as", "inconclusive": "not shown to differ from"}
    text = f"onnxruntime is {said.get(compared.verdict, f'{compared.verdict} than')} PyTorch"
    interval = f"{compared.confidence:.0%} interval {wording.change_interval(compared)}"
    text += f": {change} ({interval}, {counted(compared.rounds, 'round')})."
    return line(text, "best" if compared.verdict == "faster" else "plain")


def _race_remarks(race: Race) -> Iterator[Line]:
    for each in race.contenders:
        for notice in filter(None, [each.error, *each.warnings]):
            text = f"{_NAMES[each.id]}: {notice.message} {notice.hint}"
            yield line(text, "error" if notice is each.error else "warning")
    text = "Both ran the example, interleaved, in fresh processes each round. PyTorch ran in "
    yield line(f"{text}inference mode, without torch.compile.", "quiet")


def export_outline(found: Export) -> Iterator[Section]:
    wrote = f"Wrote {found.path}: {size_text(found.model.size_bytes)}, opset {found.opset}."
    verdict = line(f"{wrote} Next: onnxlab bench {shlex.quote(found.path)}")
    if found.exit_status == 1:
        verdict = line(f"{wrote} It does NOT do what PyTorch does, so it was not timed.", "error")
    elif found.checks[0].error:
        verdict = line(f"{wrote} onnxruntime could not run it, so it is unchecked.", "error")
    elif any(not each.outputs or each.outputs.verdict != "match" for each in found.checks):
        verdict = line(f"{wrote} Not all of it could be checked against PyTorch.", "warning")
    values = [_declared("Input", each) for each in found.inputs]
    values += (_declared("Output", each) for each in found.outputs)
    yield Section(printable(f"Export of {found.source}"), [[verdict], values])
    table = Table(
        ["at", "shapes", "outputs"], [*map(_check_row, found.checks)], frozenset({0, 1, 2})
    )
    yield Section("Outputs against PyTorch's", [table, [*_check_remarks(found)]])
    if race := found.timing:
        header = ["", "p50 ms", "95% interval", "p90", "p99"]
        table = filled(Table(header, [*map(_race_row, race.contenders)]))
        title = printable(f"Speed on {race.cpu}, {counted(race.threads, 'thread')}")
        yield Section(title, [[_headline(race)], table, [*_race_remarks(race)]])
