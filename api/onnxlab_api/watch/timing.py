"""Keeps the two ways of timing a model in separate series.

A comparison times short turns, or slices of one inference, between another model's. A plain watch
run times longer turns of one model. Their medians can differ with nothing changed.
"""

from typing import cast

from sqlalchemy import ColumnElement, exists, func, select
from sqlalchemy.orm import Session

from onnxlab.schema.runs import Run
from onnxlab.schema.series import Timing
from onnxlab_db.tables import RivalRow
from onnxlab_db.tables.series import PointRow, SeriesRow, WatchRunRow


def of_run(run: Run) -> Timing:
    return "alone" if run.kind == "watch" and not run.rivals else "interleaved"


def points_timed(timing: Timing) -> ColumnElement[bool]:
    """`of_run`, as a condition on points."""
    watched = exists().where(WatchRunRow.run_id == PointRow.run_id)
    alone = watched & ~exists().where(RivalRow.run_id == PointRow.run_id)
    return alone if timing == "alone" else ~alone


def digest(shared: str, timing: Timing) -> str:
    """A series' whole digest. `shared` is of all else that identifies it."""
    return f"{shared}/{timing}"


def of_series(series: SeriesRow) -> Timing | None:
    """None for one that was stored when series mixed both, and has had no point since."""
    return cast(Timing, series.digest.partition("/")[2]) or None


def assign(session: Session, mixed: SeriesRow) -> None:
    """A series that mixes both goes on with the timing that most of its usable points have."""
    count = select(func.count(PointRow.id)).filter_by(series_id=mixed.id, usable=True)
    alone, total = (session.scalars(q).one() for q in (count.where(points_timed("alone")), count))
    mixed.digest = digest(mixed.digest, "alone" if 2 * alone > total else "interleaved")


def counterpart(session: Session, series: SeriesRow) -> SeriesRow | None:
    """The series that differs from this one only in its timing."""
    other: Timing = "interleaved" if of_series(series) == "alone" else "alone"
    query = select(SeriesRow).filter_by(
        name_id=series.name_id,
        target_branch=series.target_branch,
        pool=series.pool,
        digest=digest(series.digest.partition("/")[0], other),
    )
    return session.scalar(query)
