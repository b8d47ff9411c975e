"""Chooses the reference versions of a check, and the earlier check that it must wait for."""

from sqlalchemy.orm import Session

from onnxlab.schema.results import ReferenceSide
from onnxlab.schema.runs import OPEN_STATES
from onnxlab_api.gate import commits, names
from onnxlab_api.models import files
from onnxlab_db.tables import ReferenceRow, RunRow, VersionRow


def wanted(version: VersionRow) -> dict[ReferenceSide, VersionRow]:
    """Return a version's references by side, without the pin.

    `base` is the baseline as of the version before. `head` is that version, if its model differs.
    """
    head = version.original.previous
    if (base := commits.baseline_left_by(head)) is None or head is None:
        return {}
    if base.run.model_id in (head.run.model_id, version.run.model_id):
        return {"base": base}
    return {"base": base, "head": head}


def _with_pin(session: Session, version: VersionRow) -> dict[ReferenceSide, VersionRow]:
    found, spec = wanted(version), version.run.spec
    pin = names.pinned(session, version.name, version.target_branch) if found else None
    if pin and commits.is_built_on(session, version.original.previous, pin):
        stricter = (spec["pinned_threshold_pct"] or spec["threshold_pct"]) < spec["threshold_pct"]
        if stricter or pin.run.model_id != found["base"].run.model_id:
            found["pinned"] = pin
    return found


def _choose(session: Session, version: VersionRow) -> None:
    if not version.original.landed:
        commits.link(session, version)
    if not all(files.are_recorded(session, v.run.model) for v in wanted(version).values()):
        # Retention spares only the files of a branch's newest version and its baseline.
        version.original.previous = commits.last_before(session, version.original)
    rows = {row.side: row for row in version.run.rivals}
    chosen = []
    for side, each in sorted(_with_pin(session, version).items()):
        chosen.append(row := rows.get(side) or ReferenceRow(side=side))
        row.model, row.file_name, row.version = each.run.model, each.run.file_name, each
    version.run.rivals = chosen


def _must_wait_for(earlier: VersionRow, version: VersionRow) -> bool:
    """Return whether a check cannot start until an earlier one has its verdict.

    A command's own lab does not wait for a run that a server left queued, as it would never start
    it.
    """
    if not earlier.original.landed or (version.run.transient and not earlier.run.transient):
        return False
    if earlier.recheck_of and earlier.run.priority != "gate":
        return False
    return commits.position_of(earlier.original) <= commits.position_of(version.original.previous)


def refresh(session: Session, changed: VersionRow) -> None:
    """Bring the checks that have not started up to date with a change on their target branch."""
    query = (
        commits.on_same_branch(changed).join(VersionRow.run).where(RunRow.state.in_(OPEN_STATES))
    )
    unfinished = session.scalars(query.order_by(VersionRow.id)).all()
    moves_others = changed.original.landed or commits.ancestry_of(changed).merge_queue
    for version in unfinished if moves_others else [changed]:
        if any(job.attempts for job in version.run.jobs):
            continue
        _choose(session, version)
        earlier = (each for each in unfinished if _must_wait_for(each, version))
        version.waits_for = max(
            earlier, key=lambda each: commits.position_of(each.original), default=None
        )
        for job in version.run.jobs if version.waits_for else ():
            job.withdraw_offer()
