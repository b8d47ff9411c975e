"""The order of a name's versions on a target branch, and which version each was built on.

Checks arrive in any order. This module keeps them in the order of their commits.
"""

from collections.abc import Iterator

from sqlalchemy import Select, select
from sqlalchemy.orm import Session, aliased, joinedload

from onnxlab.schema.ancestry import Ancestry, Commit, in_order
from onnxlab_db.tables import VersionRow

MAX_LATE_COMMITS = 50
"""A commit that arrives after this many later ones no longer gets a place among them."""
_MAX_MATRIX_JOBS = 16
_Previous = aliased(VersionRow)


def ancestry_of(version: VersionRow) -> Ancestry:
    return Ancestry.model_validate(version.ancestry or {})


def label(version: VersionRow) -> str:
    """Return what a message calls a version: its commit, or else its run."""
    return f"commit {version.commit[:12]}" if version.commit else f"run {version.run_id}"


def has_unchanged_model(version: VersionRow) -> bool:
    """Return whether a version has the same model as the one that it was built on."""
    return version.previous is not None and version.previous.run.model_id == version.run.model_id


def on_same_branch(version: VersionRow) -> Select[VersionRow]:
    """Select the versions with the same name and target branch."""
    branch = {"name_id": version.name_id, "target_branch": version.target_branch}
    return select(VersionRow).filter_by(**branch)


def _landed(version: VersionRow) -> Select[VersionRow]:
    """Select the landed versions of the same name and branch, the newest first."""
    query = on_same_branch(version).where(VersionRow.position.is_not(None))
    return query.options(joinedload(VersionRow.run)).order_by(VersionRow.position.desc())


def newest(session: Session, version: VersionRow) -> VersionRow | None:
    """Return the last version that landed on this one's target branch, whatever its outcome."""
    return session.scalar(_landed(version).limit(1))


def last_before(session: Session, version: VersionRow) -> VersionRow | None:
    """Return the last version that landed before this one, even if this was not built on it."""
    if version.position is None:
        return newest(session, version)
    return session.scalar(_landed(version).where(VersionRow.position < version.position).limit(1))


def recent(session: Session, version: VersionRow) -> list[VersionRow]:
    """Return the last versions that landed on this one's target branch, the oldest first."""
    return [*session.scalars(_landed(version).limit(MAX_LATE_COMMITS))][::-1]


def after(session: Session, version: VersionRow) -> list[VersionRow]:
    """Return the versions that landed after a landed version, the oldest first."""
    query = _landed(version).where(VersionRow.position > version.position)
    return [*session.scalars(query)][::-1]


def position_of(version: VersionRow | None) -> int:
    """Return a version's place on its target branch, or that of the landed one it builds on."""
    return next((each.position for each in lineage(version) if each.position is not None), -1)


def lineage(version: VersionRow | None) -> Iterator[VersionRow]:
    """Yield a version, the one that it was built on, and so on."""
    while version:
        yield version
        version = version.previous


def baseline_left_by(version: VersionRow | None) -> VersionRow | None:
    """Return the nearest approved version in a version's lineage, which may be itself."""
    return next((each for each in lineage(version) if each.approved), None)


def is_built_on(session: Session, version: VersionRow | None, earlier: VersionRow) -> bool:
    """Return whether a version is `earlier` or follows it, with no force push that dropped it."""
    last, place = position_of(version), position_of(earlier)
    if last <= place:
        return last == place
    past = on_same_branch(earlier).join(_Previous, _Previous.id == VersionRow.previous_id)
    past = past.where(VersionRow.position.between(place + 1, last), _Previous.position < place)
    past = past.where(VersionRow.built_commit != earlier.built_commit)
    return session.scalar(past.limit(1)) is None


def are_matrix_jobs(one: VersionRow, other: VersionRow) -> bool:
    """Return whether two versions check one model of one commit with different flags.

    That happens in a CI matrix over hosts. Neither verdict then holds for the other, unless one was
    accepted.
    """
    same = one.commit and (one.commit, one.run.model_id) == (other.commit, other.run.model_id)
    accepted = any(each.run.gate and each.run.gate["acceptance"] for each in (one, other))
    return bool(same) and one.overrides != other.overrides and not accepted


def _nearest_landed(session: Session, version: VersionRow) -> VersionRow | None:
    """Return the last landed version that this contains, or an earlier check of its commit."""
    hashes = ancestry_of(version).contained | {version.built_commit or ""}
    query = _landed(version).where(VersionRow.built_commit.in_(hashes))
    if version.position is not None:
        query = query.where(VersionRow.position < version.position)
    found = session.scalars(query.limit(_MAX_MATRIX_JOBS))
    return next((each for each in found if not are_matrix_jobs(each, version)), None)


def _built_on(session: Session, version: VersionRow, before: list[VersionRow]) -> VersionRow | None:
    """Choose what a landed version was built on, among those that landed before it.

    Versions that it does not contain are passed over, as a force push has dropped them. One that
    sent no ancestry is not, since nothing is known of it.
    """
    nearest = _nearest_landed(session, version)
    for each in reversed(before):
        if nearest and position_of(each) <= position_of(nearest):
            break
        if not (are_matrix_jobs(each, version) or (nearest and each.ancestry)):
            return each
    return nearest or (before[-1] if before else None)


def _entry_ahead(
    session: Session, version: VersionRow, landed: VersionRow | None
) -> VersionRow | None:
    """Return the nearest merge queue entry that this entry was built on, since `landed`."""
    hashes = ancestry_of(version).first_parents
    if landed and landed.built_commit in hashes:
        hashes = hashes[: hashes.index(landed.built_commit)]
    query = (
        on_same_branch(version).where(VersionRow.built_commit.in_(hashes)).order_by(VersionRow.id)
    )
    entries = {
        each.built_commit: each
        for each in session.scalars(query)
        if ancestry_of(each).merge_queue and version not in lineage(each)
    }
    return next((entries[each] for each in hashes if each in entries), None)


def _estimate_previous(session: Session, version: VersionRow) -> VersionRow | None:
    """Guess what a version was built on when its ancestry names none that the lab has.

    The guess is the newest version or, for an old commit, the last one before its time.
    """
    time = ancestry_of(version).commit_time
    if version.overtaken and time:
        times = (
            (each, ancestry_of(each).commit_time) for each in session.scalars(_landed(version))
        )
        return next((each for each, other in times if other is None or other <= time), None)
    return version.previous or newest(session, version)


def link(session: Session, version: VersionRow) -> None:
    """Find and record what a version that has not landed was built on."""
    found = _nearest_landed(session, version)
    if ancestry_of(version).merge_queue:
        found = _entry_ahead(session, version, found) or found
    version.previous = found or _estimate_previous(session, version)


def _as_commit(version: VersionRow) -> Commit:
    ancestry = ancestry_of(version)
    # A clock that runs ahead must not keep a commit at the end of the branch.
    time = ancestry.commit_time and min(ancestry.commit_time, version.run.created_at)
    return Commit(version.built_commit, ancestry.contained, time)


def is_newer(one: VersionRow, other: VersionRow) -> bool:
    """Return whether the first version's commit is known to be the later of the two."""
    commit = _as_commit(one)
    return other.commit in commit.contains or commit.is_newer_than(_as_commit(other))


def _has_landed_before(session: Session, version: VersionRow) -> bool:
    """Return whether this commit has already landed, as when a CI job is run again."""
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
        order[MAX_LATE_COMMITS:] and order[0] is not versions[0]
    ):
        version.overtaken = True
        return
    version.landed, first = True, position_of(versions[0]) if versions else 0
    for position, each in enumerate(order, first):
        each.position = position
    moved = next(n for n, each in enumerate(order) if [each] != versions[n : n + 1])
    for index in range(moved, len(order)):
        order[index].previous = _built_on(session, order[index], order[:index])
