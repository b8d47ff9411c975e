"""The reports on a model file and on one of its nodes."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace

from onnxlab.errors import listing
from onnxlab.inspection.compatibility import RELEASES
from onnxlab.report import cells
from onnxlab.report.cells import NO_NUMBER
from onnxlab.report.sections import Line, Part, Section, notice_line, small_print
from onnxlab.report.table import Cell, Row, Table, Tone
from onnxlab.schema.inspection import CountedAt, Inspection, NodeDetail, Operand
from onnxlab.schema.signature import Declared, Dim, dims_text
from onnxlab.schema.wording import counted, scaled, size_text

_MAX_ROWS = 12
_MAX_CHARACTERS = 200
_TONES: dict[str, Tone] = {"error": "error", "warning": "warning", "note": "plain"}


def _clipped(text: str) -> str:
    return text if len(text) <= _MAX_CHARACTERS else f"{text[:_MAX_CHARACTERS]}..."


def _first_rows(rows: list[list[str]]) -> list[list[str]]:
    """Return the first rows, and one that counts the rest."""
    if (more := len(rows) - _MAX_ROWS) <= 1:
        return rows
    return [*rows[:_MAX_ROWS], [f"and {more:,} more", *[""] * (len(rows[0]) - 1)]]


def _amount(count: int) -> Cell:
    return Cell(scaled(count, 1000, ["", " k", " M", " G", " T"]), count, numeric=True)


def shape_in_brackets(shape: Sequence[Dim] | None) -> str:
    return "?" if shape is None else dims_text(shape)


def _counted_at(at: CountedAt) -> Iterator[Line]:
    """Say at which input sizes the MACs were counted."""
    inputs = [
        f"{name} {shape_in_brackets(shape)}"
        + (f" = {at.values[name]}" if name in at.values else "")
        for name, shape in at.shapes.items()
    ]
    if inputs:
        named = f" ({at.scenario})" if at.scenario else ""
        guess = " These are guesses: set them with --dim, --shape or --value." if at.guessed else ""
        yield Line(f"Counted at{named}: {listing(inputs, most=6)}.{guess}", "quiet")
    if at.problem:
        yield notice_line(at.problem, "warning")


def _type_text(value: Declared) -> str:
    text = {"tensor": "{}", "sequence": "sequence of {}", "map": "map of {1} to {0}"}[value.kind]
    return ("optional " if value.optional else "") + text.format(value.dtype, value.key_dtype)


def _headline(model: Inspection) -> Line:
    macs = f"{_amount(model.macs).text} MACs"
    if model.macs_is_lower_bound:
        missing = counted(sum(each.node_count for each in model.uncounted), "node")
        macs = (
            f"at least {macs} ({missing} uncounted)"
            if model.macs
            else f"MACs unknown ({missing} uncounted)"
        )
    parameters = f"{_amount(model.parameters).text} parameters"
    parameters += f" ({size_text(model.parameter_bytes)})"
    text = f"{counted(model.nodes, 'node')}, {parameters}, {macs}"
    return Line(text, "warning" if model.macs_is_lower_bound else "best")


def _oldest_runtime_text(model: Inspection) -> str:
    if not model.oldest_onnxruntime:
        return f"too new for onnxruntime {RELEASES[-1].version}"
    text = f"accepted by onnxruntime {model.oldest_onnxruntime} and newer"
    if model.oldest_onnxruntime == RELEASES[0].version:
        text += " (no older release was tried)"
    if any(finding.code == "runtime_operators" for finding in model.findings):
        text += ", but the operators that only onnxruntime defines may need a later release"
    return text


def _provenance(model: Inspection) -> Iterator[Line]:
    opsets = ", ".join(f"{domain} {version}" for domain, version in model.opsets.items())
    versions = f"IR version {model.ir_version}, opsets {opsets}"
    yield Line(
        f"{versions}: {_oldest_runtime_text(model)}" if model.file_format == "onnx" else versions
    )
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
            yield Line(f"{name}: {_clipped(fact)}")
    for key, value in _first_rows([[*entry] for entry in model.metadata.items()]):
        yield Line(f"Metadata {_clipped(key)}: {_clipped(value)}", "quiet")


def _overview(model: Inspection) -> Section:
    signature = [
        Table(
            [title, "type", "shape"],
            _first_rows([[v.name, _type_text(v), shape_in_brackets(v.shape)] for v in values]),
        )
        for title, values in (("input", model.inputs), ("output", model.outputs))
        if values
    ]
    title = f"{model.file_name} ({size_text(model.size_bytes)})"
    head = [_headline(model), *_counted_at(model.counted_at)]
    return Section(title, [head, [*_provenance(model)], *signature])


def _macs_of(model: Inspection, operator: str) -> Cell:
    count = model.macs_by_operator.get(operator, 0)
    if not any(each.operator == operator for each in model.uncounted):
        return _amount(count) if count else NO_NUMBER
    if not count:
        return Cell("uncounted", numeric=True)
    least = _amount(count)
    return replace(least, text=f"at least {least.text}", extra_columns={"note": "at least"})


def _operators(model: Inspection) -> Section:
    ranked = sorted(
        model.operators,
        key=lambda op: (-model.macs_by_operator.get(op, 0), _macs_of(model, op) == NO_NUMBER),
    )
    shown, rest = ranked[:_MAX_ROWS], ranked[_MAX_ROWS:]
    counts = ((op, cells.count(model.operators[op]), _macs_of(model, op)) for op in shown)
    others = listing((f"{model.operators[op]:,} {op}" for op in rest), most=40)
    kinds = ", ".join(f"{count:,} {kind}" for kind, count in model.categories.items())
    lines = small_print(*[f"Also: {others}"] * bool(rest), f"By category: {kinds}")
    lines += [
        Line(f"Uncounted: {each.node_count:,} {each.operator}, since {each.reason}.", "warning")
        for each in model.uncounted[:_MAX_ROWS]
    ]
    if (more := len(model.uncounted) - _MAX_ROWS) > 0:
        lines.append(Line(f"And {more:,} more such groups, which --format json lists.", "warning"))
    heaviest = (
        (each.node, each.operator, _amount(each.macs or 0)) for each in model.heaviest_nodes
    )
    stored = (
        (dtype, cells.count(each.parameters), cells.size(each.bytes))
        for dtype, each in model.parameters_by_type.items()
    )
    details = [
        Table(["heaviest nodes", "operator", "MACs"], heaviest),
        Table(["stored as", "parameters", "size"], stored),
    ]
    parts: list[Part] = [Table(["operator", "nodes", "MACs"], counts), lines]
    return Section("Operators and weights", [*parts, *(each for each in details if each.rows)])


def _findings(model: Inspection) -> Section:
    parts: list[Part] = []
    for finding in model.findings:
        lines = [Line(f"{finding.severity.title()}: {finding.message}", _TONES[finding.severity])]
        if finding.nodes:
            more = f" and {finding.node_count - 3:,} more" if finding.node_count > 3 else ""
            lines.append(Line(f"Nodes: {', '.join(finding.nodes[:3])}{more}", "quiet"))
        parts.append([*lines, Line(f"Advice: {finding.advice}", "quiet")])
    return Section("Findings", parts or [[Line("None.")]])


def model_outline(model: Inspection) -> list[Section]:
    """Return the three sections on a model: an overview, its operators, and the findings."""
    return [_overview(model), _operators(model), _findings(model)]


def _operand_row(operand: Operand) -> list[str]:
    if not operand.name:
        return ["(left out)", "", "", ""]
    value = "" if operand.value is None else json.dumps(operand.value)
    return [operand.name, operand.dtype or "?", shape_in_brackets(operand.shape), value]


def _statistics_rows(operands: list[Operand]) -> Iterator[Row]:
    for operand in operands:
        if operand.stored and (found := operand.statistics):
            spread = (
                NO_NUMBER if each is None else Cell(f"{each:.4g}", each, numeric=True)
                for each in (found.min, found.max, found.mean, found.std)
            )
            counts = map(cells.count, (found.zeros, found.denormals, found.not_finite))
            yield [operand.name, cells.size(operand.stored.bytes), *spread, *counts]


def node_outline(node: NodeDetail) -> list[Section]:
    cost = f"MACs uncounted, since {node.uncounted}" if node.macs is None else f"{node.macs:,} MACs"
    if node.runs != 1 and node.runs is not None:
        cost += f" in {counted(node.runs, 'run')}"
    inside = f", inside {node.inside}" if node.inside else ""
    head = Line(
        f"{node.operator} ({node.category}){inside}: {cost}",
        "warning" if node.macs is None else "best",
    )
    attributes = [
        [k, _clipped(json.dumps(v, ensure_ascii=False))] for k, v in node.attributes.items()
    ]
    statistics = ["stored", "size", "min", "max", "mean", "std", "zeros", "denormal", "NaN or inf"]
    tables = [
        Table(["attribute", "value"], attributes),
        Table(["input", "type", "shape", "value"], map(_operand_row, node.inputs)),
        Table(["output", "type", "shape", "value"], map(_operand_row, node.outputs)),
        Table(statistics, _statistics_rows([*node.inputs, *node.outputs])),
    ]
    lines = [head, *_counted_at(node.counted_at)]
    return [Section(node.node, [lines, *(table for table in tables if table.rows)])]
