"""Finds the checks that count for a commit, among its reruns, rechecks and matrix jobs."""

import re
from collections.abc import Iterable

from sqlalchemy import select
from sqlalchemy.orm import Session, joinedload

from onnxlab.errors import InputError, NotFoundError, listing
from onnxlab.schema.commit_checks import WORST_FIRST, CommitCheck, CommitChecks, Status
from onnxlab.schema.gate import Gate, Outcome
from onnxlab.schema.results import Comparison
from onnxlab.schema.runs import Run
from onnxlab_api.context import Lab
from onnxlab_api.runs import documents
from onnxlab_api.watch.identity import hashed
from onnxlab_db.tables import NameRow, VersionRow
from onnxlab_db.text_search import starts_with_hash

_START_OF_HASH = re.compile(r"[0-9a-f]{6,64}")
_STATUSES: dict[Outcome, Status] = {
    "pass": "passed",
    "fail": "failed",
    "undecided": "undecided",
    "error": "not_measured",
}


def status_of(check: VersionRow) -> Status:
    if check.run.gate is None:
        return "checking"
    if check.run.state == "cancelled":
        return "cancelled"
    gate = Gate.model_validate(check.run.gate)
    if gate.acceptance or (gate.outcome == "fail" and check.original.approved):
        return "accepted"
    if check.original.approved and {each.code for each in gate.reasons} == {"no_baseline"}:
        return "first_baseline"
    return _STATUSES[gate.outcome]


def deciding(checks: Iterable[VersionRow]) -> list[VersionRow]:
    """Return those of one commit's checks that no later one has replaced.

    A check replaces an earlier one with the same name, place and flags, unless it was cancelled.
    """
    latest = {}
    for check in sorted(checks, key=lambda each: (each.run.state != "cancelled", each.id)):
        on_branch = check.original.landed or check.original.overtaken
        place = check.target_branch, check.pull_request, on_branch
        latest[check.name_id, place, hashed(check.overrides)] = check
    return [*latest.values()]


def _worst_latency(run: Run) -> Comparison | None:
    advisory = {job.id for job in run.jobs if job.advisory}
    counting = {each.id for each in run.results if not (each.job in advisory or each.emulated)}
    found = (
        each
        for each in run.comparisons
        if (each.metric, each.against) == ("latency_p50", "base") and each.candidate in counting
    )
    measured = (each for each in found if each.change_pct is not None)
    return max(measured, key=lambda c: (c.verdict == "slower", c.change_pct), default=None)


def _described(session: Session, check: VersionRow) -> CommitCheck:
    run = documents.run(session, check.run)
    reasons = run.gate.reasons if run.gate else []
    base = check.run.reference_version("base")
    unchanged = base and base.run.model_id == check.run.model_id
    return CommitCheck(
        version=documents.version(check),
        status=status_of(check),
        reason=reasons[0].message if reasons else None,
        comparison=None if unchanged else _worst_latency(run),
        unchanged=bool(unchanged),
    )


def _rank(check: CommitCheck) -> tuple[int, float, str]:
    change = (check.comparison and check.comparison.change_pct) or 0
    return WORST_FIRST.index(check.status), -change, check.version.name


def _whole_commit(session: Session, project_id: int, given: str) -> str:
    """Return the commit that is meant: one that was sent as `given`, or whose hash starts so."""
    known = select(VersionRow.commit).join(VersionRow.name).where(NameRow.project_id == project_id)
    if session.scalar(known.where(VersionRow.commit == given).limit(1)):
        return given
    found = []
    if _START_OF_HASH.fullmatch(start := given.lower()):
        query = known.where(starts_with_hash(VersionRow.commit, start)).distinct()
        found = sorted(filter(None, session.scalars(query.limit(10))))
    if found[1:]:
        message = f"Several commits start with {start}: {listing(found, 3)}."
        raise InputError("ambiguous_commit", message, "Give more of the hash.")
    if not found:
        hint = "Give a commit as its checks sent it, or at least the first six digits of its hash."
        raise NotFoundError("unknown_commit", f"No check is of the commit {given[:80]!r}.", hint)
    return found[0]


def _unchecked(session: Session, project_id: int, checks: list[VersionRow]) -> list[str]:
    query = select(NameRow.name).join(VersionRow).where(VersionRow.is_baseline)
    query = query.where(NameRow.project_id == project_id, NameRow.archived_at.is_(None))
    places = {(each.repository, each.target_branch) for each in checks}
    rows = session.execute(query.add_columns(VersionRow.repository, VersionRow.target_branch))
    expected = {name for name, repository, branch in rows if (repository, branch) in places}
    return sorted(expected - {each.name.name for each in checks})


def of_commit(lab: Lab, project_id: int, commit: str) -> CommitChecks:
    """Return a commit across all the names of a project, the worst first."""
    with lab.database.read() as session:
        commit = _whole_commit(session, project_id, commit.strip())
        query = select(VersionRow).join(VersionRow.name).options(joinedload(VersionRow.run))
        query = query.where(NameRow.project_id == project_id, VersionRow.commit == commit)
        checks = deciding(session.scalars(query))
        found = sorted((_described(session, each) for each in checks), key=_rank)
        unchecked = _unchecked(session, project_id, checks)
    return CommitChecks(commit=commit, status=found[0].status, checks=found, unchecked=unchecked)
