"""One report on every baseline's comparison of two runtimes."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from onnxlab.report import drift, outputs, paired
from onnxlab.report.outline import Line, Section, line
from onnxlab.report.pairs import VERDICT_TONES
from onnxlab.report.spreadsheet import drift_columns
from onnxlab.report.table import Row, Table, Tone
from onnxlab.schema.gate import EXIT_STATUSES, Outcome
from onnxlab.schema.results import Comparison, Result
from onnxlab.schema.series import Upgrade, UpgradeEntry
from onnxlab.schema.wording import (
    ABSENT,
    change,
    change_interval,
    counted,
    printable,
)

_WORDS: dict[Outcome, str] = {
    "fail": "Failed",
    "error": "Not all measured",
    "undecided": "Undecided",
    "pass": "Passed",
}


class _Cell(NamedTuple):
    old: Result | None
    new: Result
    comparison: Comparison | None

    @property
    def verdict(self) -> str:
        return self.comparison.verdict if self.comparison else "not compared"


def _outcome(entry: UpgradeEntry) -> Outcome:
    return entry.run.gate.outcome if entry.run and entry.run.gate else "error"


def conclude(old: str, new: str, entries: list[UpgradeEntry]) -> Upgrade:
    """To have compared nothing is no pass."""
    outcomes = {_outcome(entry) for entry in entries if not entry.skipped}
    outcome: Outcome = next((each for each in EXIT_STATUSES if each in outcomes), "error")
    strict = any(e.run and e.run.gate and e.run.gate.exit_status == 1 for e in entries)
    status = 1 if strict else EXIT_STATUSES[outcome]
    return Upgrade(old=old, new=new, outcome=outcome, exit_status=status, baselines=entries)


def _place(result: Result) -> tuple[object, ...]:
    return result.job, result.cell.partition("/")[2]


def _cells(entry: UpgradeEntry) -> list[_Cell]:
    if (run := entry.run) is None:
        return []
    old = {_place(result): result for result in run.results if result.side == "base"}
    compared = {each.candidate: each for each in run.comparisons if each.metric == "latency_p50"}
    return [
        _Cell(old.get(_place(result)), result, compared.get(result.id))
        for result in run.results
        if result.side == "candidate"
    ]


def _name(entry: UpgradeEntry) -> str:
    return f"{entry.name} ({entry.target_branch})" if entry.target_branch else entry.name


def _row(entry: UpgradeEntry, cell: _Cell) -> Row:
    new, compared = cell.new, cell.comparison
    parts = [new.config.label(), "copies excluded" * (new.copies == "excluded")]
    parts += ["" if new.scenario == "default" else new.scenario, "emulated" * new.emulated]
    cells = [_name(entry), new.host, ", ".join(filter(None, parts))]
    cells += paired.p50_columns(compared, cell.old, new)
    cells += [change(compared.change_pct), change_interval(compared)] if compared else [ABSENT] * 2
    cells += [cell.verdict, drift.column(compared), new.outputs.verdict if new.outputs else ABSENT]
    tone = "error" if new.wrong else VERDICT_TONES.get(cell.verdict, "warning")
    return Row([*map(printable, cells)], tone)


def _problems(entry: UpgradeEntry) -> Iterator[tuple[str, Tone]]:
    if entry.error:
        yield f"{entry.error.message} {entry.error.hint}", "quiet" if entry.skipped else "error"
    for reason in entry.run.gate.reasons if entry.run and entry.run.gate else ():
        yield reason.message, "warning" if reason.effect == "undecided" else "error"


def _runtime(name: str, results: list[Result | None]) -> str:
    versions = sorted({result.runtime.version for result in results if result} - {""})
    return f"{name} (onnxruntime {', '.join(versions)})" if versions else name


def _remarks(upgrade: Upgrade) -> Iterator[Line]:
    for entry in upgrade.baselines:
        yield from (line(f"{_name(entry)}: {text}", tone) for text, tone in _problems(entry))
    cells = [cell for entry in upgrade.baselines for cell in _cells(entry)]
    warnings = ((cell.new.host, each.message) for cell in cells for each in cell.new.warnings)
    yield from (line(f"{host}: {text}", "quiet") for host, text in dict.fromkeys(warnings))
    yield from (line(text, "quiet") for text in paired.legend(cell.comparison for cell in cells))


def upgrade_section(upgrade: Upgrade) -> Section:
    pairs = [(entry, cell) for entry in upgrade.baselines for cell in _cells(entry)]
    old = _runtime(upgrade.old, [cell.old for _, cell in pairs])
    new = _runtime(upgrade.new, [cell.new for _, cell in pairs])
    verdicts = Counter(cell.verdict for _, cell in pairs)
    tally = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.items()) or "none"
    asked = counted(sum(not entry.skipped for entry in upgrade.baselines), "baseline")
    header = ["baseline", "host", "cell", "old paired ms", "new paired ms", "change", "interval"]
    rows = [_row(entry, cell) for entry, cell in pairs]
    header += ["verdict", "outputs vs old", outputs.heading([cell.new for _, cell in pairs])]
    table = Table(header, rows, frozenset({0, 1, 2, 7, 8, 9}))
    runs = [line(f"{_name(e)}: run {e.run.id}", "quiet") for e in upgrade.baselines if e.run]
    parts: list[list[Line] | Table] = [[line(f"Cells of {asked}: {tally}.")]]
    parts += [table] if rows else []
    parts += [lines for lines in ([*_remarks(upgrade)], runs) if lines]
    return Section(printable(f"{_WORDS[upgrade.outcome]}: runtime {new} against {old}"), parts)


def _figures(cell: _Cell) -> dict[str, object]:
    row = cell.new.model_dump(
        include={"host", "provider", "level", "threads", "copies", "scenario"}
    )
    for side, result in (("old", cell.old), ("new", cell.new)):
        if result:
            row[f"{side}_version"], row[f"{side}_state"] = result.runtime.version, result.state
            row[f"{side}_p50_ms"] = result.latency_ms and result.latency_ms.p50
    row |= dict(cell.comparison or ())
    row |= drift_columns(cell.comparison.drift if cell.comparison else None)
    checked = cell.new.outputs and cell.new.outputs.verdict
    return row | {"outputs": checked, "emulated": cell.new.emulated}


def upgrade_rows(upgrade: Upgrade) -> Iterator[list[object]]:
    """A header, then every cell with its figures unrounded. A baseline with none has one row."""
    columns = ["host", "provider", "level", "threads", "copies", "scenario", "emulated"]
    columns += [
        f"{side}_{key}" for key in ("version", "state", "p50_ms") for side in ("old", "new")
    ]
    columns += ["verdict", "change_pct", "change_low_pct", "change_high_pct", "outputs"]
    last = [*drift_columns(None), "base_value", "candidate_value"]
    yield ["name", "target_branch", "run", "outcome", *columns, "problems", *last]
    for entry in upgrade.baselines:
        outcome = "skipped" if entry.skipped else _outcome(entry)
        own = [entry.name, entry.target_branch, entry.run and entry.run.id, outcome]
        problems = " ".join(text for text, _ in _problems(entry))
        for row in [*map(_figures, _cells(entry))] or [{}]:
            yield [*own, *map(row.get, columns), problems, *map(row.get, last)]
