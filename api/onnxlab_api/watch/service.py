"""Reads series with their points and change points, as the documents that clients see."""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from onnxlab.errors import NotFoundError
from onnxlab.schema.metrics import TRACKED_METRICS
from onnxlab.schema.results import LATENCY, ComparedMetric
from onnxlab.schema.series import (
    UNSETTLED,
    ChangePoint,
    MetricHistory,
    Point,
    RuntimeComparison,
    Series,
    SeriesEvent,
    SeriesHistory,
    SeriesPage,
    SetupChange,
)
from onnxlab_api.context import Lab
from onnxlab_api.gate import names
from onnxlab_api.watch import identity, runtime_changes, wording
from onnxlab_db.tables import ModelRow, RunRow, VersionRow
from onnxlab_db.tables.series import ChangePointRow, PointRow, RuntimeChangeRow, SeriesRow


def _series(row: SeriesRow) -> Series:
    return Series(
        **row.configuration,
        id=row.id,
        name=row.name.name,
        target_branch=row.target_branch,
        pool=row.pool,
        hardware=row.hardware,
        method_version=row.method_version,
        timing=identity.timing_of_series(row),
        threshold_pct=row.threshold_pct,
        status=wording.status(row),
    )


def _point(row: PointRow, check: str, commit: str | None, model: str, *, alone: bool) -> Point:
    return Point(
        id=row.id,
        at=row.at,
        run=row.run_id,
        result=row.result_id,
        source="check" if row.run_id == check else "watch",
        model=model,
        commit=commit,
        host=row.host,
        p50_ms=row.p50_ms,
        p50_low_ms=row.p50_low_ms,
        p50_high_ms=row.p50_high_ms,
        excluded=None if row.usable else row.flaw or "not_baseline",
        timing="alone" if alone else "interleaved",
        quality=row.quality,
        figures=row.figures or {},
        backfilled=row.backfilled,
    )


def _event(point: PointRow, event: SetupChange, known: Sequence[RuntimeChangeRow]) -> SeriesEvent:
    found = SeriesEvent(**dict(event), point=point.id, at=point.at)
    if change := runtime_changes.for_event(known, event, point.id):
        found.comparison = RuntimeComparison(
            pending=change.due_at is not None,
            run=change.run_id,
            latency=runtime_changes.comparison_of(change),
            message=wording.runtime_comparison(change),
        )
    return found


def _change_point(row: ChangePointRow) -> ChangePoint:
    compared = runtime_changes.comparison_of(row.runtime_change) if row.runtime_change else None
    accepted = row.state == "alerted" and row.alert and row.alert.state == "accepted"
    copied = ("id", "direction", "change_pct", "change_low_pct", "change_high_pct", "interleaved")
    return ChangePoint(
        **{key: getattr(row, key) for key in (*copied, "changed", "metric")},
        point=row.point_id,
        at=row.point.at,
        state="accepted" if accepted else row.state,
        message=wording.message(row),
        alert=row.alert_id,
        run=row.runtime_change.run_id if row.runtime_change else None,
        causes=compared.causes if compared else [],
    )


def _metric_history(
    series: SeriesRow, metric: ComparedMetric, changes: list[ChangePoint]
) -> MetricHistory:
    return MetricHistory(
        metric=metric,
        unit=TRACKED_METRICS[metric].unit,
        threshold_pct=identity.sensitivity(series, metric)[0],
        status=wording.status(series, metric),
        change_points=[each for each in changes if each.metric == metric],
    )


def list_series(lab: Lab, project_id: int, name: str, limit: int, before: int | None) -> SeriesPage:
    with lab.database.read() as session:
        query = select(SeriesRow).filter_by(name_id=names.find_name(session, project_id, name).id)
        query = query.where(SeriesRow.id < before) if before else query
        rows = session.scalars(query.order_by(SeriesRow.id.desc()).limit(limit + 1)).all()
        series = [*map(_series, rows[:limit])]
    return SeriesPage(series=series, next=series[-1].id if len(rows) > limit else None)


def with_a_history(lab: Lab, series_ids: Sequence[int]) -> set[int]:
    """Return the ids of those series that have more than one point."""
    second = select(PointRow.id).filter_by(series_id=SeriesRow.id).offset(1).exists()
    with lab.database.read() as session:
        return {*session.scalars(select(SeriesRow.id).where(SeriesRow.id.in_(series_ids), second))}


def _find_series(session: Session, project_id: int, name: str, series_id: int) -> SeriesRow:
    owner, row = names.find_name(session, project_id, name), session.get(SeriesRow, series_id)
    if row is None or row.name_id != owner.id:
        hint = f"`onnxlab watch history {owner.name}` shows those that it has."
        raise NotFoundError("unknown_series", f"{owner.name} has no series {series_id}.", hint)
    return row


def _changes(
    session: Session, series: SeriesRow, page: Sequence[PointRow], *, first_page: bool
) -> list[ChangePointRow]:
    query = select(ChangePointRow).filter_by(series_id=series.id)
    found = {*session.scalars(query.where(ChangePointRow.point_id.in_([row.id for row in page])))}
    if first_page:
        found.update(session.scalars(query.where(ChangePointRow.state.in_(UNSETTLED))))
    return sorted(found, key=lambda change: (change.point_id, change.id), reverse=True)


def get_series(
    lab: Lab, project_id: int, name: str, series_id: int, limit: int, before: int | None
) -> SeriesHistory:
    """Return a page of a series' points, the newest first, with what happened at them."""
    with lab.database.read() as session:
        series = _find_series(session, project_id, name, series_id)
        query = select(PointRow, VersionRow.run_id, VersionRow.commit, ModelRow.digest)
        query = query.join(PointRow.version).join(VersionRow.run).join(RunRow.model)
        query = query.where(PointRow.series_id == series.id)
        query = query.where(PointRow.id < before) if before else query
        rows = session.execute(query.order_by(PointRow.id.desc()).limit(limit + 1)).all()
        page = [point for point, *_ in rows[:limit]]
        ids = select(PointRow.id).where(PointRow.id.in_([row.id for row in page]))
        alone = set(session.scalars(ids.where(identity.points_timed("alone"))))
        changes = [*map(_change_point, _changes(session, series, page, first_page=before is None))]
        shown = {key for row in page for key in row.figures or ()}
        runtimes = runtime_changes.of_cell(session, series)
        return SeriesHistory(
            series=_series(series),
            points=[_point(*row, alone=row[0].id in alone) for row in rows[:limit]],
            events=[
                _event(row, SetupChange(**each), runtimes) for row in page for each in row.events
            ],
            change_points=[each for each in changes if each.metric == LATENCY],
            metrics=[_metric_history(series, k, changes) for k in TRACKED_METRICS if k in shown],
            next=page[-1].id if len(rows) > limit else None,
        )
