"""The report on a commit across all its models."""

from collections import Counter

from onnxlab.errors import listing
from onnxlab.report import cells
from onnxlab.report.cells import href, name_url
from onnxlab.report.runs.verdict import short_commit
from onnxlab.report.sections import Line, Section
from onnxlab.report.table import Cell, Row, Table, Tone
from onnxlab.schema.commit_checks import (
    WORST_FIRST,
    CommitCheck,
    CommitChecks,
    ModelWithoutCheck,
    Status,
)
from onnxlab.schema.results import Comparison
from onnxlab.schema.wording import ABSENT, counted

_TONES: dict[Status, Tone] = {
    "failed": "error",
    "not_measured": "warning",
    "undecided": "warning",
    "cancelled": "quiet",
    "accepted": "best",
    "passed": "best",
}


def status_cell(status: Status) -> Cell:
    return Cell(status.replace("_", " "), tone=_TONES.get(status, "plain"))


def _verdict(comparison: Comparison | None) -> str:
    return comparison.verdict.replace("_", " ") if comparison else ABSENT


def _row(check: CommitCheck) -> Row:
    version, comparison = check.version, check.comparison
    place = version.branch or ABSENT
    if version.pull_request:
        place = f"pull request {version.pull_request} into {version.target_branch}"
    return [
        Cell(version.name, url=name_url(version.name)),
        status_cell(check.status),
        "same bytes" if check.unchanged else _verdict(comparison),
        *cells.change_and_interval(comparison),
        place,
        Cell(version.run, url=href("runs", version.run)),
        check.reason or ABSENT,
    ]


def _row_without_check(model: ModelWithoutCheck) -> Row:
    return [
        Cell(model.name, url=name_url(model.name) if model.unchanged else ""),
        status_cell(model.status),
        "unchanged" if model.unchanged and model.status == "passed" else _verdict(model.comparison),
        *cells.change_and_interval(model.comparison),
        "an earlier commit" if model.unchanged else ABSENT,
        Cell(model.run, url=href("runs", model.run)) if model.run else ABSENT,
        model.reason or ABSENT,
    ]


def commit_section(found: CommitChecks) -> Section:
    rows = [(each.status, _row(each)) for each in found.checks]
    rows += [(each.status, _row_without_check(each)) for each in found.without_check]
    rows.sort(key=lambda each: WORST_FIRST.index(each[0]))
    counts = Counter(status_cell(status).text for status, _ in rows)
    tally = ", ".join(f"{count} {status}" for status, count in counts.items())
    lines = [Line(f"{counted(len(rows), 'model' if found.without_check else 'check')}: {tally}.")]
    if found.unchecked:
        lines.append(Line(f"Not checked at this commit: {listing(found.unchecked, 20)}.", "quiet"))
    header = ["name", "status", "latency", "worst change", "interval", "checked on", "run", "why"]
    table = Table(header, (row for _, row in rows)).without_empty_columns()
    return Section(f"Commit {short_commit(found.commit)}", [lines, table])
