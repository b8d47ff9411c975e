"""The order of a name's versions on a target branch, and which version each was built on.

Checks arrive in any order. This keeps them in the order of their commits. The caller commits.
"""

from collections.abc import Iterator

from sqlalchemy import Select, select
from sqlalchemy.orm import Session, joinedload

from onnxlab.gate.ancestry import Ancestry, Commit, in_order
from onnxlab_db.tables import VersionRow

MOST_LATE = 50
"""A commit that arrives after this many later ones no longer takes a place among them."""


def ancestry_of(version: VersionRow) -> Ancestry:
    return Ancestry.model_validate(version.ancestry or {})


def label(version: VersionRow) -> str:
    return f"commit {version.commit[:12]}" if version.commit else f"run {version.run_id}"


def is_copy(version: VersionRow) -> bool:
    """Whether its commit left the model as it was."""
    return version.previous is not None and version.previous.run.model_id == version.run.model_id


def beside(version: VersionRow) -> Select[VersionRow]:
    """The versions of the same name and target branch."""
    branch = {"name_id": version.name_id, "target_branch": version.target_branch}
    return select(VersionRow).filter_by(**branch)


def _landed(version: VersionRow) -> Select[VersionRow]:
    """The newest first."""
    query = beside(version).where(VersionRow.position.is_not(None))
    return query.options(joinedload(VersionRow.run)).order_by(VersionRow.position.desc())


def newest(session: Session, version: VersionRow) -> VersionRow | None:
    """The last that has landed on its target branch, whatever became of its check."""
    return session.scalar(_landed(version).limit(1))


def recent(session: Session, version: VersionRow) -> list[VersionRow]:
    """The last versions that have landed on its target branch, the oldest first."""
    return [*session.scalars(_landed(version).limit(MOST_LATE))][::-1]


def after(session: Session, version: VersionRow) -> list[VersionRow]:
    """Those that come after a landed version, the oldest first."""
    query = _landed(version).where(VersionRow.position > version.position)
    return [*session.scalars(query)][::-1]


def position_of(version: VersionRow | None) -> int:
    """Its place on the target branch, or that of the landed version that it was built on."""
    return next((each.position for each in lineage(version) if each.position is not None), -1)


def lineage(version: VersionRow | None) -> Iterator[VersionRow]:
    """A version, the one that it was built on, and so on."""
    while version:
        yield version
        version = version.previous


def baseline_left_by(version: VersionRow | None) -> VersionRow | None:
    return next((each for each in lineage(version) if each.approved), None)


def _nearest_landed(session: Session, version: VersionRow) -> VersionRow | None:
    """The last landed version that it is known to contain, or an earlier check of its commit."""
    hashes = ancestry_of(version).contained | {version.built_commit or ""}
    query = _landed(version).where(VersionRow.built_commit.in_(hashes))
    if version.position is not None:
        query = query.where(VersionRow.position < version.position)
    return session.scalar(query.limit(1))


def _entry_ahead(
    session: Session, version: VersionRow, landed: VersionRow | None
) -> VersionRow | None:
    """The nearest entry of a merge queue that this entry was built on, since that landed one."""
    hashes = ancestry_of(version).first_parents
    if landed and landed.built_commit in hashes:
        hashes = hashes[: hashes.index(landed.built_commit)]
    query = beside(version).where(VersionRow.built_commit.in_(hashes)).order_by(VersionRow.id)
    entries = {
        each.built_commit: each
        for each in session.scalars(query)
        if ancestry_of(each).merge_queue and version not in lineage(each)
    }
    return next((entries[each] for each in hashes if each in entries), None)


def _estimate_previous(session: Session, version: VersionRow) -> VersionRow | None:
    """Where ancestry names no version: the last one, or for an old commit the last before it."""
    time = ancestry_of(version).commit_time
    if version.overtaken and time:
        times = (
            (each, ancestry_of(each).commit_time) for each in session.scalars(_landed(version))
        )
        return next((each for each, other in times if other is None or other <= time), None)
    return version.previous or newest(session, version)


def link(session: Session, version: VersionRow) -> None:
    """Find what a version that has not landed was built on."""
    found = _nearest_landed(session, version)
    if ancestry_of(version).merge_queue:
        found = _entry_ahead(session, version, found) or found
    version.previous = found or _estimate_previous(session, version)


def _as_commit(version: VersionRow) -> Commit:
    ancestry = ancestry_of(version)
    # A clock that runs ahead must not keep a commit at the end of the branch.
    time = ancestry.commit_time and min(ancestry.commit_time, version.run.created_at)
    return Commit(version.built_commit, ancestry.contained, time)


def _has_landed_before(session: Session, version: VersionRow) -> bool:
    """CI jobs get run again."""
    same = _landed(version).where(VersionRow.built_commit == version.built_commit)
    return bool(version.built_commit and session.scalar(same.limit(1)))


def land(session: Session, version: VersionRow) -> None:
    """Give a version its place on the target branch, unless later commits have overtaken it."""
    known = {_as_commit(each): each for each in recent(session, version)}
    versions, new = [*known.values()], _as_commit(version)
    order = [known.get(each, version) for each in in_order([*known], new)]
    if versions and version.built_commit and versions[-1].built_commit == version.built_commit:
        order = [*versions, version]  # Another check of the newest commit.
    elif _has_landed_before(session, version) or (
        order[MOST_LATE:] and order[0] is not versions[0]
    ):
        version.overtaken = True
        return
    version.landed, first = True, position_of(versions[0]) if versions else 0
    for position, each in enumerate(order, first):
        each.position = position
    moved = next(n for n, each in enumerate(order) if [each] != versions[n : n + 1])
    for before, each in zip([None, *order][moved:], order[moved:], strict=False):
        each.previous = _nearest_landed(session, each) or before
