"""The report on an export from PyTorch: the file, its outputs, and its speed against PyTorch's."""

import shlex
from collections.abc import Iterator
from dataclasses import replace

from onnxlab.gate.wording import output_remarks, paired_clause
from onnxlab.report import cells
from onnxlab.report.cells import NO_NUMBER
from onnxlab.report.models.inspection import shape_in_brackets
from onnxlab.report.results import outputs
from onnxlab.report.sections import Line, Section, notice_line
from onnxlab.report.table import Row, Table, Tone, toned
from onnxlab.schema import wording
from onnxlab.schema.export import Export, ExportTiming, SizeCheck, TimedFramework
from onnxlab.schema.input_plan import shape_text
from onnxlab.schema.signature import Declared
from onnxlab.schema.wording import ABSENT, counted, figure, size_text

_FRAMEWORKS = {"pytorch": "PyTorch", "onnxruntime": "onnxruntime"}


def _declaration(side: str, value: Declared) -> Line:
    return Line(f"{side} {value.name}: {value.dtype} {shape_in_brackets(value.shape)}")


def _checked_size(check: SizeCheck) -> str:
    if not check.axis:
        return "the example"
    return check.axis if check.size is None else f"{check.axis}={check.size}"


def _check_row(check: SizeCheck) -> Row:
    shapes = ", ".join(dict.fromkeys(shape_text(each) for each in check.shapes.values()))
    without_outputs = "FAILS" if check.wrong else "unchecked"
    verdict = outputs.cell(check.outputs) if check.outputs else without_outputs
    row = _checked_size(check), shapes or ABSENT, verdict
    return toned(row, "error" if check.wrong else "plain")


def _check_remarks(found: Export) -> Iterator[Line]:
    for check in found.checks:
        if error := check.error:
            hint = "The export fixed a size, or took one branch." if check.axis else error.hint
            text = (
                f"At {_checked_size(check)}: {error.message} {hint if check.wrong else error.hint}"
            )
            yield Line(text, "error" if check.wrong or not check.axis else "warning")
        for text, tone in output_remarks(check.outputs) if check.outputs else ():
            yield Line(f"At {_checked_size(check)}: {text}", tone)
    if made := next((check.outputs for check in found.checks if check.outputs), None):
        text = "A figure beside the verdict is the relative error; allowed: "
        yield Line(f"{text}{made.tolerance:g} for {made.precision}.", "quiet")


def _timing_row(framework: TimedFramework) -> Row:
    name = f"{_FRAMEWORKS[framework.id]} {framework.version}, {framework.mode}"
    if not (latency := framework.latency_ms):
        return toned([name, *[NO_NUMBER] * 4], "error")
    spread = cells.interval(latency.p50_low, latency.p50_high)
    if latency.p50_low:
        spread = replace(spread, text=f"{figure(latency.p50_low)} to {figure(latency.p50_high)}")
    return [name, cells.number(latency.p50), spread, *map(cells.number, (latency.p90, latency.p99))]


def _timing_headline(timing: ExportTiming) -> Line:
    if not (compared := timing.comparison):
        return Line("The two could not be compared.", "error")
    change = f"{wording.change(compared.change_pct)} in latency{paired_clause(compared)}"
    if compared.change_low_pct is None:
        return Line(f"onnxruntime against PyTorch: {change}, from one round, which may be noise.")
    said = {"same": "as fast as", "inconclusive": "not shown to differ from"}
    text = f"onnxruntime is {said.get(compared.verdict, f'{compared.verdict} than')} PyTorch"
    interval = f"{compared.confidence:.0%} interval {wording.change_interval(compared)}"
    text += f": {change} ({interval}, {counted(compared.rounds, 'round')})."
    return Line(text, "best" if compared.verdict == "faster" else "plain")


def _timing_remarks(timing: ExportTiming) -> Iterator[Line]:
    for each in timing.contenders:
        for notice in filter(None, [each.error, *each.warnings]):
            tone: Tone = "error" if notice is each.error else "warning"
            yield notice_line(notice, tone, about=_FRAMEWORKS[each.id])
    text = "Both ran the example, interleaved, in fresh processes each round. PyTorch ran in "
    yield Line(f"{text}inference mode, without torch.compile.", "quiet")


def export_outline(found: Export) -> Iterator[Section]:
    wrote = f"Wrote {found.path}: {size_text(found.model.size_bytes)}, opset {found.opset}."
    verdict = Line(f"{wrote} Next: onnxlab bench {shlex.quote(found.path)}")
    if found.exit_status == 1:
        verdict = Line(f"{wrote} It does NOT do what PyTorch does, so it was not timed.", "error")
    elif found.checks[0].error:
        verdict = Line(f"{wrote} onnxruntime could not run it, so it is unchecked.", "error")
    elif any(not each.outputs or each.outputs.verdict != "match" for each in found.checks):
        verdict = Line(f"{wrote} Not all of it could be checked against PyTorch.", "warning")
    values = [_declaration("Input", each) for each in found.inputs]
    values += (_declaration("Output", each) for each in found.outputs)
    yield Section(f"Export of {found.source}", [[verdict], values])
    table = Table(["at", "shapes", "outputs"], map(_check_row, found.checks))
    yield Section("Outputs against PyTorch's", [table, [*_check_remarks(found)]])
    if timing := found.timing:
        header = ["", "p50 ms", "95% interval", "p90", "p99"]
        table = Table(header, map(_timing_row, timing.contenders)).without_empty_columns()
        title = f"Speed on {timing.cpu}, {counted(timing.threads, 'thread')}"
        yield Section(title, [[_timing_headline(timing)], table, [*_timing_remarks(timing)]])
