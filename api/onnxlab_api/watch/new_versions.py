"""What the checks have measured of the versions between two points of a series."""

from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from onnxlab.schema.results import LATENCY, ComparedMetric, Comparison
from onnxlab_api.gate import rechecks
from onnxlab_api.watch import identity
from onnxlab_db.tables import Json, VersionRow
from onnxlab_db.tables.series import PointRow


def comparison_at(point: PointRow, metric: ComparedMetric) -> Comparison | None:
    """Return a point's comparison with its run's base, if there was one."""
    found = point.comparison if metric == LATENCY else (point.comparisons or {}).get(metric)
    return Comparison.model_validate(found) if found else None


def was_accepted(session: Session, version: VersionRow) -> bool:
    """Return whether somebody has approved a version, or the change that it merged."""
    checks = rechecks.checks_of(session, version.original)
    passed_under = (each.run.gate and each.run.gate["passed_under"] for each in checks)
    return bool(rechecks.accepted_at(checks) or any(passed_under))


@dataclass(frozen=True)
class NewVersion:
    """A change of model from one point to a later one."""

    previous: VersionRow
    changed: list[Json]
    """The change of model, as a list of one `SetupChange`."""
    baselines: list[VersionRow]
    """The baselines since `previous`."""
    checks: list[PointRow]
    """The cell's points from their checks. A check of other cells has none."""

    @classmethod
    def between(cls, session: Session, before: PointRow, after: PointRow) -> "NewVersion | None":
        previous = before.version
        if not (changed := identity.model_change(previous, after.version)):
            return None
        since = select(VersionRow).filter_by(
            name_id=previous.name_id, target_branch=previous.target_branch
        )
        since = since.where(VersionRow.id > previous.id, VersionRow.baseline_since.is_not(None))
        runs = since.with_only_columns(VersionRow.run_id)
        ids = identity.cell_series_ids(session, after.series)
        points = session.scalars(select(PointRow).where(PointRow.run_id.in_(runs)))
        checks = [each for each in points if each.series_id in ids]
        return cls(
            previous, [each.model_dump() for each in changed], [*session.scalars(since)], checks
        )

    def steps(self, metric: ComparedMetric) -> list[tuple[PointRow, Comparison]]:
        """Return the checks that found a metric changed, each with its comparison."""
        found = ((each, comparison_at(each, metric)) for each in self.checks)
        return [(each, c) for each, c in found if c and c.verdict in ("slower", "faster")]
