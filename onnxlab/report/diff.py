"""How two graphs differ."""

from onnxlab.report.outline import Line, Section, line
from onnxlab.report.table import Row, Table
from onnxlab.schema.profiles import GraphDiff
from onnxlab.schema.wording import ABSENT, counted, printable


def _signed(count: int | None) -> str:
    return "unknown" if count is None else f"{count:+,}" if count else ABSENT


def diff_section(diff: GraphDiff, base: str, candidate: str) -> Section:
    kept = f"{diff.unchanged_nodes:,} of its {counted(diff.candidate_nodes, 'node')} are unchanged"
    counts = (diff.renamed_nodes, "another name"), (diff.reweighted_nodes, "other weights")
    if but := [f"{count:,} with {what}" for count, what in counts if count]:
        kept += f", {' and '.join(but)}"
    if diff.changes:
        totals = {"MACs": diff.change_macs, "Parameters": diff.change_parameters}
        told = (f"{what}: {'the same' if n == 0 else _signed(n)}." for what, n in totals.items())
        head = f"{counted(len(diff.changes), 'change')}. {kept}. {' '.join(told)}"
    else:
        head = f"The graphs have the same structure: {kept}."
    rows = [
        Row(
            [
                each.kind,
                _signed(each.change_macs),
                _signed(each.change_parameters),
                printable(each.message),
            ]
        )
        for each in diff.changes
    ]
    notes = [line(text, "warning") for text in diff.signature]
    notes += [line(f"{note.message} {note.hint}", "warning") for note in diff.notes]
    parts: list[list[Line] | Table] = [[line(head)]]
    parts += [Table(["change", "MACs", "parameters", "what"], rows, frozenset({0, 3}))] * bool(rows)
    return Section(printable(f"{candidate} against {base}"), [*parts, *filter(None, [notes])])
