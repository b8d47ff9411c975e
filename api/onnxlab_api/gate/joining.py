"""Joins two names of one model, for when CI used the new name before anyone renamed the old one.

The new name's versions then follow the old one's, as if the renaming had come first.
"""

from sqlalchemy import UniqueConstraint, func, select
from sqlalchemy.orm import Session

from onnxlab.errors import ConflictError
from onnxlab.schema.runs import OPEN_STATES
from onnxlab_api.gate import baselines, commits, names, rechecks, references
from onnxlab_db.cascades import merge_into
from onnxlab_db.tables import NameRow, RunRow, VersionRow
from onnxlab_db.tables.series import ScheduleRow, SeriesRow

_SERIES_KEY = next(
    [column.name for column in each.columns if column.name != "name_id"]
    for each in SeriesRow.metadata.tables["series"].constraints
    if isinstance(each, UniqueConstraint)
)


def _policy(name: NameRow) -> list[object]:
    return [name.policy, name.real_samples] if name.policy or name.real_samples else []


def obstacle(session: Session, old: NameRow, new: NameRow) -> str | None:
    """Say why `new` is not simply the continuation of `old`, or return None if it is."""
    if _policy(old) and _policy(new) and _policy(old) != _policy(new):
        return f"it has another policy than {old.name}"
    if new.badge_key and old.badge_key:
        return f"it has a public badge, as {old.name} has"
    models = select(RunRow.model_id).join(RunRow.version)
    of_new = models.where(VersionRow.name_id == new.id)
    approved = models.where(VersionRow.name_id == old.id, VersionRow.approved)
    shared = of_new.where(RunRow.model_id.in_(approved.correlate(None)))
    first = session.scalar(select(func.min(VersionRow.id)).filter_by(name_id=new.id, landed=True))
    if first and not session.scalar(shared.limit(1)):
        return f"none of its versions has the bytes of a baseline of {old.name}"
    later = select(VersionRow.id).filter_by(name_id=old.id, landed=True)
    if first and session.scalar(later.where(VersionRow.id > first).limit(1)):
        return f"versions have landed under it and under {old.name} side by side"
    return None


def _append_versions(session: Session, old: NameRow, new: NameRow) -> list[VersionRow]:
    """Put the new name's versions after the old one's. Return the first of each target branch."""
    versions = select(VersionRow).filter_by(name_id=new.id).order_by(VersionRow.id)
    ends = select(VersionRow).filter_by(name_id=old.id).where(VersionRow.position.is_not(None))
    ends, firsts = ends.order_by(VersionRow.position.desc()).limit(1), []
    for branch in set(session.scalars(versions.with_only_columns(VersionRow.target_branch))):
        own = session.scalars(versions.filter_by(target_branch=branch)).all()
        landed = sorted((each for each in own if each.landed), key=commits.position_of)
        firsts.append((landed or own)[0])
        if (end := session.scalar(ends.filter_by(target_branch=branch))) is None:
            continue
        if names.pinned(session, new, branch) and (pin := names.pinned(session, old, branch)):
            pin.pinned = False
        if names.baseline(session, new, branch) and (last := names.baseline(session, old, branch)):
            last.is_baseline = False
        for version in landed:
            version.position = commits.position_of(version) + commits.position_of(end) + 1
            version.previous = version.previous or end
    return firsts


def _join_series(session: Session, old: NameRow, new: NameRow) -> None:
    """Of two series of one cell, keep the newer row, which knows the latest point's setup."""
    for series in session.scalars(select(SeriesRow).filter_by(name_id=new.id)).all():
        key = {column: getattr(series, column) for column in _SERIES_KEY}
        if earlier := session.scalar(select(SeriesRow).filter_by(name_id=old.id, **key)):
            series.usable_points += earlier.usable_points
            merge_into(session, SeriesRow, earlier.id, series.id)


def join(session: Session, old: NameRow, new: NameRow) -> None:
    """Give `old` all that `new` has, and delete `new`. Refuse the names of two different models."""
    if why := obstacle(session, old, new):
        message = f"The name {new.name} is taken, and {why}."
        hint = f"Choose another name, or first rename {new.name} to get it out of the way."
        raise ConflictError("name_taken", message, hint)
    firsts = _append_versions(session, old, new)
    _join_series(session, old, new)
    if session.get(ScheduleRow, new.id) and (schedule := session.get(ScheduleRow, old.id)):
        session.delete(schedule)
    if _policy(new):
        old.policy, old.real_samples = new.policy, new.real_samples
    key, new.badge_key = old.badge_key or new.badge_key, None
    old.archived_at = old.archived_at and new.archived_at
    merge_into(session, NameRow, new.id, old.id)
    old.badge_key = key
    for first in firsts:
        baselines.update(session, first)
        if first.landed:  # It became a baseline with nothing to be compared with.
            rechecks.plan(session, first)
    waiting = select(VersionRow).filter_by(name_id=old.id).join(VersionRow.run)
    for version in session.scalars(waiting.where(RunRow.state.in_(OPEN_STATES))).all():
        references.refresh(session, version)
