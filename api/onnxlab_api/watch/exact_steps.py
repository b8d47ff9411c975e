"""Finds the steps in a metric that has no noise, such as a file's size.

One point is enough, however disturbed its host was. A cell's two timings count as one series.
"""

from sqlalchemy import select
from sqlalchemy.orm import Session

from onnxlab.schema.metrics import COMPARED_METRICS
from onnxlab.schema.results import ComparedMetric
from onnxlab_api.watch import alerting, identity
from onnxlab_api.watch.new_versions import NewVersion, was_accepted
from onnxlab_db.tables import VersionRow
from onnxlab_db.tables.series import ChangePointRow, PointRow


def review(
    session: Session, point: PointRow, key: ComparedMetric, floor_pct: float
) -> list[ChangePointRow]:
    """Record the step that a baseline's point makes, and return it if it calls for an alert."""
    metric, ids = COMPARED_METRICS[key], identity.cell_series_ids(session, point.series)

    def change_pct(since: PointRow) -> float:
        return 100 * (identity.figure_at(point, key) / identity.figure_at(since, key) - 1)

    def is_past(base: float, percent: float) -> bool:
        return percent > metric.threshold_at(floor_pct, base)

    def is_step(since: PointRow) -> bool:
        return is_past(identity.figure_at(since, key), abs(change_pct(since)))

    now = identity.figure_at(point, key)
    identity.note_sensitivity(point.series, key, metric.threshold_at(floor_pct, now), 1)
    others = select(PointRow).where(PointRow.series_id.in_(ids), PointRow.id != point.id)
    of_baseline = PointRow.version.has(VersionRow.baseline_since.is_not(None))
    others = others.where(PointRow.usable | of_baseline)
    latest = others.order_by(PointRow.id.desc()).limit(1)
    previous = session.scalar(latest)
    if not previous or previous.id > point.id or key not in (previous.figures or {}):
        return []
    if not change_pct(previous):
        return []

    query = select(ChangePointRow).filter_by(metric=key).where(ChangePointRow.series_id.in_(ids))
    changes = session.scalars(query.order_by(ChangePointRow.point_id)).all()
    for change in changes:
        alerting.adopt_acceptance(change)
        base = change.base_value or now
        if change.state == "alerted" and not is_past(base, 100 * (now / base - 1)):
            alerting.resolve(session, change, f"Its {metric.label} is back at its earlier level.")

    # Small changes add up from the start of the level, though not from before an upgrade.
    start = changes[-1].point if changes else session.scalar(latest.filter_by(backfilled=True))
    start = start or session.scalars(others.order_by(PointRow.id).limit(1)).one()
    since = next((e for e in (previous, start) if key in (e.figures or {}) and is_step(e)), None)
    if since is None:
        return []
    step = ChangePointRow(series=point.series, point=point, metric=key, state="recorded")
    step.direction, step.divides = "slower" if change_pct(since) > 0 else "faster", True
    step.base_value, step.candidate_value = identity.figure_at(since, key), now
    step.change_pct = change_pct(since)
    step.changed = [e.model_dump() for e in identity.model_change(since.version, point.version)]
    step.note = "" if since is previous else "Several versions add up to this."
    session.add(step)
    if step.direction == "faster":
        return []
    new = NewVersion.between(session, previous, point)
    if new and any(was_accepted(session, each) for each in new.baselines):
        step.state = "accepted"
        return []
    return [step]
