"""Keeps the order of a name's commits whole, although an unchanged model leaves no version."""

from collections import defaultdict
from collections.abc import Iterator

from sqlalchemy import Select, select
from sqlalchemy.orm import Session, object_session

from onnxlab.schema.ancestry import Ancestry, Commit, in_order
from onnxlab_api.gate import commits, names
from onnxlab_api.suites.entries import Entry, entries_of
from onnxlab_db.tables import SuiteRow, VersionRow

_NEAREST_SUITES = 3


def _landed_like(suite: SuiteRow) -> Select[SuiteRow]:
    """Select the landed suites of the same name and target branch, the last to arrive first."""
    same = {"project_id": suite.project_id, "target_branch": suite.target_branch}
    query = select(SuiteRow).filter_by(name=suite.name, landed=True, **same)
    return query.order_by(SuiteRow.created_at.desc())


def _commit(suite: SuiteRow) -> Commit:
    ancestry = Ancestry.model_validate(suite.source)
    time = ancestry.commit_time and min(ancestry.commit_time, suite.created_at)
    return Commit(suite.built_commit, ancestry.contained, time)


def distant_ancestors(session: Session, suite: SuiteRow) -> dict[str, list[str]]:
    """Return, by name, commits of its versions that a suite's commit contains.

    A model's last change may lie further back than a clone reaches. The suites of the commits that
    the clone does reach know it.
    """
    hashes = _commit(suite).contains | {suite.built_commit or ""}
    nearest = _landed_like(suite).where(SuiteRow.built_commit.in_(hashes)).limit(_NEAREST_SUITES)
    by_run = {
        entry.stands_on: entry.name
        for each in session.scalars(nearest)
        for entry in entries_of(each)
        if entry.stands_on
    }
    query = select(VersionRow.run_id, VersionRow.built_commit).where(VersionRow.run_id.in_(by_run))
    found: dict[str, list[str]] = defaultdict(list)
    for run_id, commit in session.execute(query.order_by(VersionRow.id.desc())):
        found[by_run[run_id]] += [commit] if commit else []
    return found


def dropped_names(session: Session, suite: SuiteRow) -> list[str]:
    """Return the names in use that the suite of the commit before had, and that this one lacks."""
    earlier = _commit(suite).contains - {suite.built_commit}
    query = _landed_like(suite).where(SuiteRow.built_commit.in_(earlier))
    if not (before := session.scalar(query.limit(1))):
        return []
    had, has = ({entry.name for entry in entries_of(each)} for each in (before, suite))
    if had <= has:
        return []
    gone, kept = (
        {names.lookup(session, suite.project_id, name) for name in each}
        for each in (had - has, has)
    )
    return sorted(name.name for name in gone - kept if name and not name.archived_at)


def was_unchanged_at(version: VersionRow, commit: str | None) -> bool:
    """Return whether a suite found that a landed commit still had this version's model."""
    session = object_session(version)
    assert session
    query = select(SuiteRow).filter_by(project_id=version.name.project_id, built_commit=commit)
    query = query.filter_by(target_branch=version.target_branch, landed=True)
    entries = (entry for suite in session.scalars(query) for entry in entries_of(suite))
    return any(entry.stands_on == version.run_id for entry in entries)


def later_suites(session: Session, suite: SuiteRow) -> list[SuiteRow]:
    """Return the suites of later commits that arrived before this one, the oldest commit first."""
    own = _commit(suite)
    known: list[Commit] = []
    rows = {}
    for each in reversed([*session.scalars(_landed_like(suite).limit(commits.MAX_LATE_COMMITS))]):
        if each.built_commit != suite.built_commit:
            rows[commit := _commit(each)] = each
            known = in_order(known, commit)
    order = in_order(known, own)
    return [rows[each] for each in order[order.index(own) + 1 :]]


def outdated_entries(
    session: Session, later: list[tuple[SuiteRow, list[Entry]]], name: str, late: VersionRow
) -> Iterator[tuple[SuiteRow, Entry, VersionRow]]:
    """Yield the entries of later suites that a late version shows not to be unchanged after all.

    Each comes with its suite, and with the version that it was taken to be a copy of.
    """
    for suite, entries in later:
        for entry in (each for each in entries if each.name == name and each.stands_on):
            copied = session.scalar(select(VersionRow).filter_by(run_id=entry.stands_on))
            passed_over = copied and commits.position_of(copied) < commits.position_of(late)
            if copied and passed_over and copied.run.model_id != late.run.model_id:
                yield suite, entry, copied
