"""Finds the checks that count for a commit, among its reruns, rechecks and matrix jobs."""

import re
from collections.abc import Iterable, Iterator, Sequence

from sqlalchemy import select, union
from sqlalchemy.orm import Session, joinedload

from onnxlab.errors import InputError, NotFoundError, listing
from onnxlab.gate.suites import worst_comparison
from onnxlab.schema.commit_checks import (
    WORST_FIRST,
    CommitCheck,
    CommitChecks,
    ModelWithoutCheck,
    Status,
)
from onnxlab.schema.gate import Gate, Outcome
from onnxlab.schema.names import Origin
from onnxlab_api.context import Lab
from onnxlab_api.gate import names
from onnxlab_api.runs import documents
from onnxlab_api.suites.entries import Entry, entries_of
from onnxlab_api.watch.identity import hashed
from onnxlab_db.tables import NameRow, SuiteRow, VersionRow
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


def _described(session: Session, check: VersionRow) -> CommitCheck:
    run = documents.run(session, check.run)
    reasons = run.gate.reasons if run.gate else []
    base = check.run.reference_version("base")
    unchanged = base and base.run.model_id == check.run.model_id
    return CommitCheck(
        version=documents.version(check),
        status=status_of(check),
        reason=reasons[0].message if reasons else None,
        comparison=None if unchanged else worst_comparison(run),
        unchanged=bool(unchanged),
    )


def _rank(check: CommitCheck) -> tuple[int, float, str]:
    change = (check.comparison and check.comparison.change_pct) or 0
    return WORST_FIRST.index(check.status), -change, check.version.name


def _whole_commit(session: Session, project_id: int, given: str) -> str:
    """Return the commit that is meant: one that was sent as `given`, or whose hash starts so."""
    checked = (
        select(VersionRow.commit).join(VersionRow.name).where(NameRow.project_id == project_id)
    )
    listed = select(SuiteRow.commit).filter_by(project_id=project_id)
    exact = checked.where(VersionRow.commit == given), listed.filter_by(commit=given)
    if session.scalar(union(*exact).limit(1)):
        return given
    found = []
    if _START_OF_HASH.fullmatch(start := given.lower()):
        query = union(
            checked.where(starts_with_hash(VersionRow.commit, start)),
            listed.where(starts_with_hash(SuiteRow.commit, start)),
        )
        found = sorted(filter(None, session.scalars(query.limit(10))))
    if found[1:]:
        message = f"Several commits start with {start}: {listing(found, 3)}."
        raise InputError("ambiguous_commit", message, "Give more of the hash.")
    if not found:
        hint = "Give a commit as its checks sent it, or at least the first six digits of its hash."
        raise NotFoundError("unknown_commit", f"No check is of the commit {given[:80]!r}.", hint)
    return found[0]


def _without_check(session: Session, entry: Entry) -> ModelWithoutCheck:
    status: Status = "not_measured" if entry.decided_by_run else "passed"
    reason, comparison = entry.error.message if entry.error else None, None
    query = select(VersionRow).filter_by(run_id=entry.run)
    if entry.run and entry.decided_by_run and (earlier := session.scalar(query)):
        found = _described(session, earlier)
        status, reason, comparison = found.status, found.reason, found.comparison
    return ModelWithoutCheck(
        name=entry.name,
        status=status,
        unchanged=entry.unchanged,
        run=entry.run,
        reason=reason,
        comparison=comparison,
    )


def _renamed_entries(session: Session, suite: SuiteRow) -> Iterator[Entry]:
    """Yield a suite's entries under their names of today, without those of removed names."""
    for entry in entries_of(suite):
        if name := names.lookup(session, suite.project_id, entry.name):
            yield entry.model_copy(update={"name": name.name})
        elif entry.error:
            yield entry


def _others_of(
    session: Session, suites: Sequence[SuiteRow], checked: set[str]
) -> list[ModelWithoutCheck]:
    """Return the models for which a commit's suites queued no check. A rerun replaces a suite."""
    latest = {(each.name, each.target_branch, each.landed): each for each in suites}
    found = (
        _without_check(session, entry)
        for suite in latest.values()
        for entry in _renamed_entries(session, suite)
        if entry.error or (entry.unchanged and entry.name not in checked)
    )
    return sorted(found, key=lambda each: (WORST_FIRST.index(each.status), each.name))


def _unchecked(
    session: Session, project_id: int, origins: list[Origin], seen: set[str]
) -> list[str]:
    query = select(NameRow.name).join(VersionRow).where(VersionRow.is_baseline)
    query = query.where(NameRow.project_id == project_id, NameRow.archived_at.is_(None))
    places = {(each.repository, each.target_branch) for each in origins}
    rows = session.execute(query.add_columns(VersionRow.repository, VersionRow.target_branch))
    expected = {name for name, repository, branch in rows if (repository, branch) in places}
    return sorted(expected - seen)


def of_commit(lab: Lab, project_id: int, commit: str) -> CommitChecks:
    """Return a commit across all the names of a project, the worst first."""
    with lab.database.read() as session:
        commit = _whole_commit(session, project_id, commit.strip())
        query = select(VersionRow).join(VersionRow.name).options(joinedload(VersionRow.run))
        query = query.where(NameRow.project_id == project_id, VersionRow.commit == commit)
        checks = deciding(session.scalars(query))
        found = sorted((_described(session, each) for each in checks), key=_rank)
        of_suites = select(SuiteRow).filter_by(project_id=project_id, commit=commit)
        suites = session.scalars(of_suites.order_by(SuiteRow.created_at)).all()
        seen = {each.version.name for each in found}
        others = _others_of(session, suites, seen)
        origins = [Origin.model_validate(each.source) for each in suites]
        origins += [each.version for each in found]
        unchecked = _unchecked(session, project_id, origins, seen | {each.name for each in others})
    if not (statuses := [each.status for each in found] + [each.status for each in others]):
        raise NotFoundError(
            "unknown_commit", f"The names of the commit {commit} have been removed."
        )
    return CommitChecks(
        commit=commit,
        status=min(statuses, key=WORST_FIRST.index),
        checks=found,
        without_check=others,
        unchecked=unchecked,
    )
