"""Reads a series' latest points, and what changed on the host or in the model between them."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from onnxlab.schema.series import SetupChange
from onnxlab_api.watch import identity
from onnxlab_db.tables.series import PointRow, SeriesRow

SLACK = 2
"""Noise can put a step this many points away from its cause."""
_MAX_EVENTS = 1000


def usable_points(session: Session, series_id: int, most: int) -> list[PointRow]:
    """Return the latest usable points that have the series' own timing, the oldest first."""
    query = select(PointRow).filter_by(series_id=series_id, usable=True)
    if own := identity.timing_of_series(session.get_one(SeriesRow, series_id)):
        query = query.where(identity.points_timed(own))
    return [*reversed(session.scalars(query.order_by(PointRow.id.desc()).limit(most)).all())]


def last_point(session: Session, series_id: int) -> PointRow:
    query = select(PointRow).filter_by(series_id=series_id).order_by(PointRow.id.desc())
    return session.scalars(query.limit(1)).one()


def net_changes(session: Session, before: PointRow, after: PointRow) -> list[SetupChange]:
    query = select(PointRow.events).filter_by(series_id=before.series_id)
    query = query.where(PointRow.id > before.id, PointRow.id <= after.id)
    net: dict[str, SetupChange] = {}
    for events in session.scalars(query.order_by(PointRow.id).limit(_MAX_EVENTS)):
        for event in map(SetupChange.model_validate, events):
            net.setdefault(event.kind, event).after = event.after
    return [change for change in net.values() if change.before != change.after]


def changes_at(session: Session, points: list[PointRow], first: int) -> list[SetupChange]:
    """Return what changed at a point or, if only the model did, close to that point."""
    found: list[SetupChange] = []
    for slack in range(SLACK + 1):
        span = points[max(first - 1 - slack, 0) : first + slack + 1]
        found = net_changes(session, span[0], span[-1])
        if any(change.kind != "model" for change in found):
            break
    # Hosts of a pool take turns, so only one that had no part in the old level is news.
    known = {point.host for point in points[: max(first - SLACK, 0)][-SLACK - 1 :]}
    return [change for change in found if change.kind != "host" or change.after not in known]
