"""What a name's past means for one of its checks."""

from collections.abc import Sequence

from sqlalchemy import Select, select
from sqlalchemy.orm import Session

from onnxlab.gate.decision import History
from onnxlab.gate.documents import ACCEPTANCE_LASTS, Acceptance
from onnxlab.names import Origin
from onnxlab_api.lab import documents
from onnxlab_db.database import now
from onnxlab_db.tables import AcceptanceRow, NameRow, VersionRow


def same_change(one: VersionRow, other: VersionRow) -> bool:
    """Whether two versions are pushes of one pull request, or of one branch that has none."""
    if one.pull_request and other.pull_request:
        return one.pull_request == other.pull_request
    return one.branch not in (None, one.target_branch) and one.branch == other.branch


def _in_force(session: Session, *name_ids: int) -> Select[AcceptanceRow]:
    query = select(AcceptanceRow).join(AcceptanceRow.version).filter_by(landed=False)
    query = query.where(VersionRow.name_id.in_(name_ids))
    query = query.where(AcceptanceRow.created_at > now(session) - ACCEPTANCE_LASTS)
    return query.order_by(AcceptanceRow.created_at.desc())


def is_rerun(session: Session, name: NameRow, origin: Origin | VersionRow) -> bool:
    """Whether its commit has landed before, and another has since: CI jobs get run again."""
    landed = select(VersionRow.id).filter_by(
        name_id=name.id, target_branch=origin.target_branch, landed=True
    )
    first = session.scalar(landed.filter_by(commit=origin.commit).order_by(VersionRow.id).limit(1))
    later = landed.where(VersionRow.id > (first or 0), VersionRow.commit != origin.commit)
    return bool(origin.commit and first and session.scalar(later.limit(1)))


def pending_acceptances(session: Session, names: Sequence[NameRow]) -> list[AcceptanceRow]:
    """Those of changes that have not landed, the newest first."""
    query = _in_force(session, *(name.id for name in names)).where(
        AcceptanceRow.landed_as.is_(None)
    )
    return list(session.scalars(query))


def has_landed(session: Session, version: VersionRow) -> bool:
    """Whether its change has since been merged, under an acceptance of another of its pushes."""
    query = _in_force(session, version.name_id).where(AcceptanceRow.landed_as > version.id)
    return any(same_change(each.version, version) for each in session.scalars(query))


def acceptances(session: Session, version: VersionRow) -> list[AcceptanceRow]:
    """Those that may cover it. A push to the target branch does not say which pull request it
    merges, so there any may; one of the same bytes comes first, and then the newest."""
    query = _in_force(session, version.name_id).where(
        VersionRow.target_branch == version.target_branch,
        # Checks end in any order, so a later version may have used it first.
        AcceptanceRow.landed_as.is_(None) | (AcceptanceRow.landed_as > version.id),
    )
    found = session.scalars(query)
    fitting = (each for each in found if version.landed or same_change(each.version, version))
    return sorted(fitting, key=lambda each: each.version.run.model_id != version.run.model_id)


def history_of(session: Session, version: VersionRow) -> History:
    covered = []
    for rival in version.run.rivals:
        if rival.side == "base" and rival.version:
            earlier = documents.run(session, rival.version.run)
            pools = {job.id: job.pool for job in earlier.jobs}
            ran = (each for each in earlier.results if each.side == "candidate" and not each.error)
            covered = [(pools[result.job or ""], result) for result in ran]
    found = [Acceptance.model_validate(each.document) for each in acceptances(session, version)]
    # A head that has become a baseline meanwhile is nothing for its branch to fail on.
    approved = any(
        r.side == "head" and r.version and r.version.baseline_since for r in version.run.rivals
    )
    return History(landed=version.landed and not approved, acceptances=found, covered=covered)


def spend(session: Session, version: VersionRow, used: Acceptance | None) -> None:
    """An approval is for one landing, and so are those of the same pull request's other pushes."""
    found = acceptances(session, version)
    landed = [
        each.version
        for each in found
        if each.version.run.model_id == version.run.model_id
        or (used and each.version.run_id == used.run)
    ]
    for each in found:
        if any(one is each.version or same_change(one, each.version) for one in landed):
            each.landed_as = version.id
