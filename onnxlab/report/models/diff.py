"""The report on how two models' graphs differ."""

from onnxlab.report.sections import Line, Part, Section, notice_line
from onnxlab.report.table import Cell, Row, Table
from onnxlab.schema.profiles import GraphDiff
from onnxlab.schema.wording import ABSENT, counted


def _signed(count: int | None) -> Cell:
    text = "unknown" if count is None else f"{count:+,}" if count else ABSENT
    return Cell(text, count or None, numeric=True)


def _headline(diff: GraphDiff) -> str:
    kept = f"{diff.unchanged_nodes:,} of its {counted(diff.candidate_nodes, 'node')} are unchanged"
    counts = (diff.renamed_nodes, "another name"), (diff.reweighted_nodes, "other weights")
    if exceptions := [f"{count:,} with {what}" for count, what in counts if count]:
        kept += f", {' and '.join(exceptions)}"
    if not diff.changes:
        return f"The graphs have the same structure: {kept}."
    totals = {"MACs": diff.change_macs, "Parameters": diff.change_parameters}
    told = (f"{what}: {'the same' if n == 0 else _signed(n).text}." for what, n in totals.items())
    return f"{counted(len(diff.changes), 'change')}. {kept}. {' '.join(told)}"


def diff_section(diff: GraphDiff, base: str, candidate: str) -> Section:
    rows: list[Row] = [
        [each.kind, _signed(each.change_macs), _signed(each.change_parameters), each.message]
        for each in diff.changes
    ]
    table = Table(["change", "MACs", "parameters", "what"], rows)
    notes = [Line(text, "warning") for text in diff.signature]
    notes += [notice_line(note, "warning") for note in diff.notes]
    parts: list[Part] = [[Line(_headline(diff))], table if rows else [], notes]
    return Section(f"{candidate} against {base}", parts)
