"""Tracks which versions contain each accepted pull request, and which version merged it."""

from collections.abc import Mapping, Sequence
from itertools import takewhile

from sqlalchemy import Select, select
from sqlalchemy.orm import Session, aliased

from onnxlab.gate.allowances import AcceptedChanges, as_landed
from onnxlab.schema.gate import ACCEPTANCE_LASTS, Acceptance
from onnxlab.schema.runs import Run
from onnxlab_api.gate import commits
from onnxlab_api.runs import documents
from onnxlab_db.database import now
from onnxlab_db.tables import AcceptanceRow, NameRow, VersionRow

_Landing = aliased(VersionRow)


def same_change(one: VersionRow, other: VersionRow) -> bool:
    """Return whether two versions are pushes of one pull request, or of one branch with none."""
    if one.pull_request and other.pull_request:
        return one.pull_request == other.pull_request
    return one.branch not in (None, one.target_branch) and one.branch == other.branch


def _same_change_as(row: AcceptanceRow, rows: Sequence[AcceptanceRow]) -> list[AcceptanceRow]:
    return [each for each in rows if each is row or same_change(each.version, row.version)]


def _of_pull_requests() -> Select[AcceptanceRow]:
    query = select(AcceptanceRow).join(AcceptanceRow.version)
    query = query.filter_by(landed=False, recheck_of_id=None)
    return query.order_by(AcceptanceRow.created_at.desc())


def waiting(session: Session, names: Sequence[NameRow]) -> list[AcceptanceRow]:
    """Return these names' acceptances whose changes have not landed, the newest first."""
    query = _of_pull_requests().where(
        VersionRow.name_id.in_([name.id for name in names]),
        AcceptanceRow.landed_as.is_(None),
        AcceptanceRow.created_at > now(session) - ACCEPTANCE_LASTS,
    )
    return list(session.scalars(query))


def waiting_on_branch(session: Session, version: VersionRow) -> list[AcceptanceRow]:
    """Return the acceptances that wait to land on a version's target branch."""
    found = waiting(session, [version.name])
    return [each for each in found if each.version.target_branch == version.target_branch]


def _landed_after(
    session: Session, version: VersionRow, position: int
) -> dict[AcceptanceRow, VersionRow]:
    """Return the acceptances that landed after a position on the branch, each with its landing."""
    query = _of_pull_requests().join(_Landing, _Landing.id == AcceptanceRow.landed_as)
    query = query.where(_Landing.name_id == version.name_id, _Landing.position > position)
    query = query.where(_Landing.target_branch == version.target_branch)
    return dict(session.execute(query.add_columns(_Landing)).all())


def _contains(
    session: Session, version: VersionRow, change: VersionRow, *, by_bytes: bool = True
) -> bool:
    """Return whether a version is known to contain this push of a pull request, or a later one.

    With `by_bytes`, a later landing of the very same model counts too.
    """
    if same_change(version, change):
        return True
    ancestry, merged = commits.ancestry_of(version), version.landed or version.overtaken
    same_model = version.id > change.id and version.run.model_id == change.run.model_id
    if by_bytes and merged and same_model:
        return True
    # Authors control commit messages, so trust a pull request's number in one only after a merge.
    if change.pull_request in ancestry.merges and (merged or ancestry.merge_queue):
        return True
    hashes = ancestry.contained | {version.built_commit or ""}
    pushes = commits.on_same_branch(change).where(
        VersionRow.id >= change.id, VersionRow.commit.in_(hashes)
    )
    return any(each is change or same_change(each, change) for each in session.scalars(pushes))


def landing_of(session: Session, change: VersionRow) -> VersionRow | None:
    """Return the version with which a pull request has been merged since its check, if any."""
    for row, landing in _landed_after(session, change, commits.position_of(change)).items():
        if same_change(row.version, change):
            return landing
    for each in commits.recent(session, change):
        if _contains(session, each, change, by_bytes=each.run.gate is None):
            return each
    return None


def note_landing(session: Session, version: VersionRow) -> None:
    """Record the accepted changes that a landed version is the first to contain."""
    later = _landed_after(session, version, commits.position_of(version))
    for row in (*waiting_on_branch(session, version), *later):
        if _contains(session, version, row.version):
            row.landed_as = version.id


def spend(session: Session, version: VersionRow, used: Acceptance) -> None:
    """Use up an acceptance with this landing, and those of the same pull request's other pushes."""
    found = waiting_on_branch(session, version)
    for row in (each for each in found if each.version.run_id == used.run):
        for each in _same_change_as(row, found):
            each.landed_as = version.id


def has_unknown_contents(version: VersionRow) -> bool:
    """Return whether a version may contain accepted changes that its ancestry cannot show."""
    ancestry = commits.ancestry_of(version)
    if not ancestry.merge_queue:
        return version.landed and not ancestry.contained
    return not (version.previous and version.previous.built_commit in ancestry.first_parents)


def _by_change(
    rows: Sequence[AcceptanceRow], landed: Mapping[AcceptanceRow, Run]
) -> list[Acceptance]:
    """Merge acceptances into one for each pull request: its first, with the allowances of all.

    `landed` holds the checks with which some of them landed.
    """
    found: dict[VersionRow, Acceptance] = {}
    for row in rows:
        acceptance = Acceptance.model_validate(row.document)
        acceptance = as_landed(acceptance, landed[row]) if row in landed else acceptance
        if first := next((each for each in found if same_change(each, row.version)), None):
            found[first].allowances += acceptance.allowances
        else:
            found[row.version] = acceptance
    return [*found.values()]


def accepted_changes(session: Session, check: VersionRow) -> list[AcceptedChanges]:
    """Return the accepted changes that a check's version contains and its baseline lacks.

    Where the ancestry leaves that open, the list has one entry for each guess.
    """
    version = check.original
    base = check.run.reference_version("base")
    if base is None:
        return []
    ahead = [*takewhile(lambda each: not each.landed, commits.lineage(version.previous))]
    landings = _landed_after(session, version, commits.position_of(base))
    inherited, own, unknown = [], [], []
    for row in (*waiting_on_branch(session, version), *landings):
        landing = landings.get(row)
        landed_before = landing and commits.is_built_on(session, version.previous, landing)
        is_landing = landing and (landing is version or commits.are_matrix_jobs(landing, version))
        if landed_before or any(_contains(session, each, row.version) for each in ahead):
            inherited.append(row)
        elif is_landing or _contains(session, version, row.version):
            own.append(row)
        elif has_unknown_contents(version) and not (version.landed and landing):
            unknown.append(row)
    guesses = [[], *(_same_change_as(row, unknown) for row in unknown)]
    guesses += [unknown] if unknown[1:] and not version.landed else []
    landed = {r: documents.run(session, landings[r].run) for r in inherited if r in landings}
    return [
        AcceptedChanges(
            _by_change([*guess, *own, *inherited], landed), _by_change([*guess, *own], {})
        )
        for guess in guesses
        if guess or own or inherited
    ]
