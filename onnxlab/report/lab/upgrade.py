"""The report on an upgrade of onnxruntime: every baseline, compared on two runtimes."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal, NamedTuple

from onnxlab.report import cells
from onnxlab.report.results import drift, outputs, paired
from onnxlab.report.runs.comparison import VERDICT_TONES
from onnxlab.report.sections import Line, Part, Section
from onnxlab.report.table import Row, Table, Tone, toned
from onnxlab.report.writers.csv_text import rows_to_csv
from onnxlab.report.writers.markdown import sections_to_markdown
from onnxlab.report.writers.notebook import sections_to_plain
from onnxlab.schema.config import AXES, OPTIONAL_AXES
from onnxlab.schema.gate import EXIT_STATUSES, Outcome
from onnxlab.schema.results import Comparison, Result
from onnxlab.schema.upgrades import Upgrade, UpgradeEntry
from onnxlab.schema.wording import (
    ABSENT,
    counted,
)

UpgradeFormat = Literal["json", "text", "markdown", "csv"]
_OUTCOMES: dict[Outcome | None, str] = {
    None: "Not ended yet",
    "fail": "Failed",
    "error": "Not all measured",
    "undecided": "Undecided",
    "pass": "Passed",
}


class _Pair(NamedTuple):
    """One configuration's results on the old and the new runtime."""

    old: Result | None
    new: Result
    comparison: Comparison | None

    @property
    def verdict(self) -> str:
        return self.comparison.verdict if self.comparison else "not compared"


def _outcome(entry: UpgradeEntry) -> Outcome | None:
    if entry.pending or (entry.run and not entry.run.ended):
        return None
    return entry.run.gate.outcome if entry.run and entry.run.gate else "error"


def conclude(key: str, old: str, new: str, entries: list[UpgradeEntry]) -> Upgrade:
    """Combine the baselines' outcomes into the upgrade's.

    If nothing was compared, it is an error.
    """
    outcomes = {_outcome(entry) for entry in entries if not entry.skipped}
    outcome: Outcome = next((each for each in EXIT_STATUSES if each in outcomes), "error")
    strict = any(e.run and e.run.gate and e.run.gate.exit_status == 1 for e in entries)
    status = 1 if strict else EXIT_STATUSES[outcome]
    upgrade = Upgrade(key=key, old=old, new=new, outcome=None, exit_status=None, baselines=entries)
    if None not in outcomes:
        upgrade.outcome, upgrade.exit_status = outcome, status
    return upgrade


def _pairing_key(result: Result) -> tuple[object, ...]:
    """Return what an old and a new result share: the job, and the cell without its runtime."""
    return result.job, result.cell.partition("/")[2]


def _pairs_of(entry: UpgradeEntry) -> list[_Pair]:
    if (run := entry.run) is None:
        return []
    old = {_pairing_key(result): result for result in run.results if result.side == "base"}
    compared = {each.candidate: each for each in run.comparisons if each.metric == "latency_p50"}
    return [
        _Pair(old.get(_pairing_key(result)), result, compared.get(result.id))
        for result in run.results
        if result.side == "candidate"
    ]


def _name(entry: UpgradeEntry) -> str:
    return f"{entry.name} ({entry.target_branch})" if entry.target_branch else entry.name


def _row(entry: UpgradeEntry, pair: _Pair) -> Row:
    new, compared = pair.new, pair.comparison
    parts = [new.config.label(), "copies excluded" * (new.copies == "excluded")]
    parts += ["" if new.scenario == "default" else new.scenario, "emulated" * new.emulated]
    row: Row = [
        _name(entry),
        new.host,
        ", ".join(filter(None, parts)),
        *paired.p50s(compared, pair.old, new),
        *cells.change_and_interval(compared),
        pair.verdict,
        drift.cell(compared),
        new.outputs.verdict if new.outputs else ABSENT,
    ]
    return toned(row, "error" if new.wrong else VERDICT_TONES.get(pair.verdict, "warning"))


def _problems(entry: UpgradeEntry) -> Iterator[tuple[str, Tone]]:
    if _outcome(entry) is None:
        yield f"It is {entry.run.state if entry.run else 'still to be queued'}.", "quiet"
    if entry.error:
        yield f"{entry.error.message} {entry.error.hint}", "quiet" if entry.skipped else "error"
    for reason in entry.run.gate.reasons if entry.run and entry.run.gate else ():
        yield reason.message, "warning" if reason.effect == "undecided" else "error"


def _runtime_text(name: str, results: list[Result | None]) -> str:
    versions = sorted({result.runtime.version for result in results if result} - {""})
    return f"{name} (onnxruntime {', '.join(versions)})" if versions else name


def _remarks(upgrade: Upgrade) -> Iterator[Line]:
    for entry in upgrade.baselines:
        yield from (Line(f"{_name(entry)}: {text}", tone) for text, tone in _problems(entry))
    pairs = [pair for entry in upgrade.baselines for pair in _pairs_of(entry)]
    warnings = ((pair.new.host, each.message) for pair in pairs for each in pair.new.warnings)
    yield from (Line(f"{host}: {text}", "quiet") for host, text in dict.fromkeys(warnings))
    yield from (Line(text, "quiet") for text in paired.legend(pair.comparison for pair in pairs))


def upgrade_section(upgrade: Upgrade) -> Section:
    pairs = [(entry, pair) for entry in upgrade.baselines for pair in _pairs_of(entry)]
    old = _runtime_text(upgrade.old, [pair.old for _, pair in pairs])
    new = _runtime_text(upgrade.new, [pair.new for _, pair in pairs])
    verdicts = Counter(pair.verdict for _, pair in pairs)
    tally = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.items()) or "none"
    asked = counted(sum(not entry.skipped for entry in upgrade.baselines), "baseline")
    header = ["baseline", "host", "configuration", "old paired ms", "new paired ms", "change"]
    rows = [_row(entry, pair) for entry, pair in pairs]
    header += ["interval", "verdict", "outputs vs old"]
    header.append(outputs.heading([pair.new for _, pair in pairs]))
    runs = [Line(f"{_name(e)}: run {e.run.id}", "quiet") for e in upgrade.baselines if e.run]
    headline = Line(f"Configurations compared, for {asked}: {tally}.")
    parts: list[Part] = [
        [headline],
        Table(header, rows) if rows else [],
        [*_remarks(upgrade)],
        runs,
    ]
    return Section(f"{_OUTCOMES[upgrade.outcome]}: runtime {new} against {old}", parts)


def _csv_fields(pair: _Pair) -> dict[str, object]:
    row = pair.new.config.columns | {"host": pair.new.host, "scenario": pair.new.scenario}
    for side, result in (("old", pair.old), ("new", pair.new)):
        if result:
            row[f"{side}_version"], row[f"{side}_state"] = result.runtime.version, result.state
            row[f"{side}_p50_ms"] = result.latency_ms and result.latency_ms.p50
    row |= dict(pair.comparison or ())
    row |= drift.csv_columns(pair.comparison.drift if pair.comparison else None)
    checked = pair.new.outputs and pair.new.outputs.verdict
    return row | {"outputs": checked, "emulated": pair.new.emulated}


def upgrade_rows(upgrade: Upgrade) -> Iterator[list[object]]:
    """Yield the rows of a CSV: a header, and then every configuration with its figures unrounded.

    A baseline of which nothing was measured still has one row.
    """
    axes = [axis.field for axis in AXES if not axis.optional and axis.field != "runtime"]
    columns = ["host", *axes, "scenario", "emulated"]
    columns += [
        f"{side}_{key}" for key in ("version", "state", "p50_ms") for side in ("old", "new")
    ]
    columns += ["verdict", "change_pct", "change_low_pct", "change_high_pct", "outputs"]
    last = [*drift.csv_columns(None), "base_value", "candidate_value"]
    last += [axis.field for axis in OPTIONAL_AXES]
    yield ["name", "target_branch", "run", "outcome", *columns, "problems", *last]
    for entry in upgrade.baselines:
        outcome = "skipped" if entry.skipped else _outcome(entry)
        own = [entry.name, entry.target_branch, entry.run and entry.run.id, outcome]
        problems = " ".join(text for text, _ in _problems(entry))
        for row in [*map(_csv_fields, _pairs_of(entry))] or [{}]:
            yield [*own, *map(row.get, columns), problems, *map(row.get, last)]


def render_upgrade(upgrade: Upgrade, form: UpgradeFormat) -> str:
    match form:
        case "json":
            return upgrade.model_dump_json(indent=2, warnings=False) + "\n"
        case "text":
            return sections_to_plain([upgrade_section(upgrade)]) + "\n"
        case "markdown":
            return sections_to_markdown([upgrade_section(upgrade)])
        case "csv":
            return rows_to_csv(upgrade_rows(upgrade))
