"""What a report on an inspection says, in plain text."""

import json
from collections.abc import Iterable, Iterator, Sequence

from onnxlab.errors import listing
from onnxlab.inspection.compatibility import RELEASES
from onnxlab.report.outline import Line, Section, line
from onnxlab.report.table import Row, Table, Tone
from onnxlab.schema.inspection import CountedAt, Inspection, NodeDetail, Operand
from onnxlab.schema.signature import Declared, Dim, dims_text
from onnxlab.schema.values import Valued
from onnxlab.schema.wording import ABSENT, counted, printable, scaled, size_text

_MOST_ROWS = 12
_MOST_CHARACTERS = 200
_TONES: dict[str, Tone] = {"error": "error", "warning": "warning", "note": "plain"}


def _cut(text: str) -> str:
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}..."


def _table(header: list[str], rows: Iterable[Sequence[str]], words: int = 1) -> Table:
    """`words` is how many columns, from the left, hold words."""
    return Table(header, [Row([*map(printable, row)]) for row in rows], frozenset(range(words)))


def _first(rows: list[list[str]]) -> list[list[str]]:
    if (more := len(rows) - _MOST_ROWS) <= 1:
        return rows
    return [*rows[:_MOST_ROWS], [f"and {more:,} more", *[""] * (len(rows[0]) - 1)]]


def _amount(count: int) -> str:
    return Valued(scaled(count, 1000, ["", " k", " M", " G", " T"]), count)


def shape_in_brackets(shape: Sequence[Dim] | None) -> str:
    return "?" if shape is None else dims_text(shape)


def _counted_at(at: CountedAt) -> Iterator[Line]:
    inputs = [
        f"{name} {shape_in_brackets(shape)}"
        + (f" = {at.values[name]}" if name in at.values else "")
        for name, shape in at.shapes.items()
    ]
    if inputs:
        named = f" ({at.scenario})" if at.scenario else ""
        guess = " These are guesses: set them with --dim, --shape or --value." if at.guessed else ""
        yield line(f"Counted at{named}: {listing(inputs, most=6)}.{guess}", "quiet")
    if at.problem:
        yield line(f"{at.problem.message} {at.problem.hint}", "warning")


def _type(value: Declared) -> str:
    text = {"tensor": "{}", "sequence": "sequence of {}", "map": "map of {1} to {0}"}[value.kind]
    return ("optional " if value.optional else "") + text.format(value.dtype, value.key_dtype)


def _headline(model: Inspection) -> Line:
    macs = f"{_amount(model.macs)} MACs"
    if model.macs_is_lower_bound:
        missing = counted(sum(each.node_count for each in model.uncounted), "node")
        macs = (
            f"at least {macs} ({missing} uncounted)"
            if model.macs
            else f"MACs unknown ({missing} uncounted)"
        )
    parameters = f"{_amount(model.parameters)} parameters ({size_text(model.parameter_bytes)})"
    text = f"{counted(model.nodes, 'node')}, {parameters}, {macs}"
    return line(text, "warning" if model.macs_is_lower_bound else "best")


def _accepted(model: Inspection) -> str:
    if not model.oldest_onnxruntime:
        return f"too new for onnxruntime {RELEASES[-1].version}"
    text = f"accepted by onnxruntime {model.oldest_onnxruntime} and newer"
    if model.oldest_onnxruntime == RELEASES[0].version:
        text += " (no older release was tried)"
    if any(finding.code == "runtime_operators" for finding in model.findings):
        text += ", but the operators that only onnxruntime defines may need a later release"
    return text


def _identity(model: Inspection) -> Iterator[Line]:
    opsets = ", ".join(f"{domain} {version}" for domain, version in model.opsets.items())
    versions = f"IR version {model.ir_version}, opsets {opsets}"
    yield line(f"{versions}: {_accepted(model)}" if model.file_format == "onnx" else versions)
    facts = {
        "Format": "ORT, so this is the graph as it was optimized"
        if model.file_format == "ort"
        else "",
        "Producer": f"{model.producer} {model.producer_version}".strip(),
        "Domain": model.domain,
        "Model version": str(model.model_version or ""),
        "Description": model.description,
    }
    for name, fact in facts.items():
        if fact:
            yield line(f"{name}: {_cut(fact)}")
    for key, value in _first([[*entry] for entry in model.metadata.items()]):
        yield line(f"Metadata {_cut(key)}: {_cut(value)}", "quiet")


def _overview(model: Inspection) -> Section:
    ports = [
        _table(
            [title, "type", "shape"],
            _first([[v.name, _type(v), shape_in_brackets(v.shape)] for v in values]),
            3,
        )
        for title, values in (("input", model.inputs), ("output", model.outputs))
        if values
    ]
    title = printable(f"{model.file_name} ({size_text(model.size_bytes)})")
    head = [_headline(model), *_counted_at(model.counted_at)]
    return Section(title, [head, [*_identity(model)], *ports])


def _operators(model: Inspection) -> Section:
    def macs(operator: str) -> str:
        count = model.macs_by_operator.get(operator, 0)
        if any(each.operator == operator for each in model.uncounted):
            least = Valued(f"at least {_amount(count)}", count, more={"note": "at least"})
            return least if count else "uncounted"
        return _amount(count) if count else ABSENT

    ranked = sorted(
        model.operators, key=lambda op: (-model.macs_by_operator.get(op, 0), macs(op) == ABSENT)
    )
    rows = [[operator, f"{model.operators[operator]:,}", macs(operator)] for operator in ranked]
    rest = listing((f"{row[1]} {row[0]}" for row in rows[_MOST_ROWS:]), most=40)
    kinds = ", ".join(f"{count:,} {kind}" for kind, count in model.categories.items())
    lines = [line(f"Also: {rest}", "quiet")] if len(rows) > _MOST_ROWS else []
    lines.append(line(f"By category: {kinds}", "quiet"))
    lines += [
        line(f"Uncounted: {each.node_count:,} {each.operator}, since {each.reason}.", "warning")
        for each in model.uncounted[:_MOST_ROWS]
    ]
    if (more := len(model.uncounted) - _MOST_ROWS) > 0:
        lines.append(line(f"And {more:,} more such groups, which --format json lists.", "warning"))
    heaviest = [[n.node, n.operator, _amount(n.macs or 0)] for n in model.heaviest_nodes]
    stored = [
        [t, f"{s.parameters:,}", size_text(s.bytes)] for t, s in model.parameters_by_type.items()
    ]
    tables = [_table(["heaviest nodes", "operator", "MACs"], heaviest, 2)]
    tables.append(_table(["stored as", "parameters", "size"], stored))
    counts = _table(["operator", "nodes", "MACs"], rows[:_MOST_ROWS])
    return Section("Operators and weights", [counts, lines, *(t for t in tables if t.rows)])


def _findings(model: Inspection) -> Section:
    parts: list[list[Line] | Table] = []
    for finding in model.findings:
        lines = [line(f"{finding.severity.title()}: {finding.message}", _TONES[finding.severity])]
        if finding.nodes:
            more = f" and {finding.node_count - 3:,} more" if finding.node_count > 3 else ""
            lines.append(line(f"Nodes: {', '.join(finding.nodes[:3])}{more}", "quiet"))
        parts.append([*lines, line(f"Advice: {finding.advice}", "quiet")])
    return Section("Findings", parts or [[line("None.")]])


def model_outline(model: Inspection) -> list[Section]:
    return [_overview(model), _operators(model), _findings(model)]


def _operand_row(operand: Operand) -> list[str]:
    if not operand.name:
        return ["(left out)", "", "", ""]
    value = "" if operand.value is None else json.dumps(operand.value)
    return [operand.name, operand.dtype or "?", shape_in_brackets(operand.shape), value]


def _statistics_rows(operands: list[Operand]) -> Iterator[list[str]]:
    for operand in operands:
        if operand.stored and (found := operand.statistics):
            spread = (found.min, found.max, found.mean, found.std)
            counts = (found.zeros, found.denormals, found.not_finite)
            figures = [ABSENT if each is None else f"{each:.4g}" for each in spread]
            yield [
                operand.name,
                size_text(operand.stored.bytes),
                *figures,
                *(f"{n:,}" for n in counts),
            ]


def node_outline(node: NodeDetail) -> list[Section]:
    cost = f"MACs uncounted, since {node.uncounted}" if node.macs is None else f"{node.macs:,} MACs"
    if node.runs != 1 and node.runs is not None:
        cost += f" in {counted(node.runs, 'run')}"
    inside = f", inside {node.inside}" if node.inside else ""
    head = line(
        f"{node.operator} ({node.category}){inside}: {cost}",
        "warning" if node.macs is None else "best",
    )
    attributes = [[k, _cut(json.dumps(v, ensure_ascii=False))] for k, v in node.attributes.items()]
    statistics = ["stored", "size", "min", "max", "mean", "std", "zeros", "denormal", "NaN or inf"]
    tables = [
        _table(["attribute", "value"], attributes, 2),
        _table(["input", "type", "shape", "value"], map(_operand_row, node.inputs), 4),
        _table(["output", "type", "shape", "value"], map(_operand_row, node.outputs), 4),
        _table(statistics, _statistics_rows([*node.inputs, *node.outputs])),
    ]
    lines = [head, *_counted_at(node.counted_at)]
    return [Section(printable(node.node), [lines, *(table for table in tables if table.rows)])]
