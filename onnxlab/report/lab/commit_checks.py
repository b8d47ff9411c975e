"""The report on a commit across all its models."""

from collections import Counter

from onnxlab.errors import listing
from onnxlab.report import cells
from onnxlab.report.cells import href, name_url
from onnxlab.report.runs.verdict import short_commit
from onnxlab.report.sections import Line, Section
from onnxlab.report.table import Cell, Row, Table, Tone
from onnxlab.schema.commit_checks import CommitCheck, CommitChecks, Status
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


def _row(check: CommitCheck) -> Row:
    version, comparison = check.version, check.comparison
    place = version.branch or ABSENT
    if version.pull_request:
        place = f"pull request {version.pull_request} into {version.target_branch}"
    verdict = comparison.verdict.replace("_", " ") if comparison else ABSENT
    return [
        Cell(version.name, url=name_url(version.name)),
        status_cell(check.status),
        "same bytes" if check.unchanged else verdict,
        *cells.change_and_interval(comparison),
        place,
        Cell(version.run, url=href("runs", version.run)),
        check.reason or ABSENT,
    ]


def commit_section(found: CommitChecks) -> Section:
    counts = Counter(status_cell(each.status).text for each in found.checks)
    tally = ", ".join(f"{count} {status}" for status, count in counts.items())
    lines = [Line(f"{counted(len(found.checks), 'check')}: {tally}.")]
    if found.unchecked:
        lines.append(Line(f"Not checked at this commit: {listing(found.unchecked, 20)}.", "quiet"))
    header = ["name", "status", "latency", "worst change", "interval", "checked on", "run", "why"]
    table = Table(header, map(_row, found.checks)).without_empty_columns()
    return Section(f"Commit {short_commit(found.commit)}", [lines, table])
