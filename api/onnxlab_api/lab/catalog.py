"""A project's models, with the names that they go by."""

from collections.abc import Sequence

from sqlalchemy import Select, or_, select, tuple_
from sqlalchemy.orm import Session, joinedload

from onnxlab.standings import ModelEntry
from onnxlab_api.lab import documents
from onnxlab_api.lab.context import Lab
from onnxlab_api.lab.models import find_model
from onnxlab_api.lab.standings import Filters
from onnxlab_db.tables import ModelRow, NameRow, RunRow, StandingRow, VersionRow


def _entries(session: Session, rows: Sequence[ModelRow]) -> list[ModelEntry]:
    checks = select(RunRow.model_id, VersionRow.id).join(VersionRow.run)
    checks = checks.where(RunRow.model_id.in_([row.id for row in rows]))
    chosen = dict(session.execute(checks.order_by(VersionRow.is_baseline, VersionRow.id)).all())
    query = select(VersionRow).where(VersionRow.id.in_(chosen.values()))
    versions = {
        v.run.model_id: v for v in session.scalars(query.options(joinedload(VersionRow.run)))
    }
    return [
        ModelEntry(
            id=row.digest,
            file_name=row.file_name,
            size_bytes=row.size_bytes,
            created_at=row.created_at,
            version=documents.version(versions[row.id]) if row.id in versions else None,
            baseline=row.id in versions and versions[row.id].is_baseline,
        )
        for row in rows
    ]


def _matching(project_id: int, search: str, versions: Select[int]) -> Select[ModelRow]:
    """`versions` gives the models whose names count."""
    query = select(ModelRow).where(ModelRow.project_id == project_id)
    if not search:
        return query
    named = versions.where(NameRow.name.icontains(search, autoescape=True))
    return query.where(
        or_(
            ModelRow.file_name.icontains(search, autoescape=True),
            ModelRow.digest.startswith(f"sha256:{search.removeprefix('sha256:')}", autoescape=True),
            ModelRow.id.in_(named),
        )
    )


def _checked(project_id: int) -> Select[int]:
    query = select(RunRow.model_id).join(RunRow.version).join(VersionRow.name)
    return query.where(NameRow.project_id == project_id)


def get_entry(lab: Lab, project_id: int, model_id: str) -> ModelEntry:
    with lab.database.read() as session:
        return _entries(session, [find_model(session, project_id, model_id)])[0]


def list_models(
    lab: Lab, project_id: int, limit: int, before: str | None = None, search: str = ""
) -> list[ModelEntry]:
    """The newest first."""
    query = _matching(project_id, search, _checked(project_id))
    with lab.database.read() as session:
        if before:
            query = query.where(ModelRow.id < find_model(session, project_id, before).id)
        query = query.order_by(ModelRow.id.desc()).limit(limit)
        return _entries(session, session.scalars(query).all())


def measured_models(
    lab: Lab,
    project_id: int,
    limit: int,
    before: str | None = None,
    search: str = "",
    filters: Filters | None = None,
) -> list[ModelEntry]:
    """Baselines, and what was benchmarked, tuned or compared, the last measured first. The other
    versions of a name are left out, since every push would add one."""
    baselines, place = (
        _checked(project_id).where(VersionRow.is_baseline),
        (ModelRow.measured_at, ModelRow.id),
    )
    fitting = select(StandingRow.model_id).where(*(filters or Filters()).conditions())
    query = _matching(project_id, search, baselines).where(ModelRow.measured_at.is_not(None))
    query = query.where(fitting.where(StandingRow.model_id == ModelRow.id).exists())
    query = query.order_by(*(column.desc() for column in place)).limit(limit)
    with lab.database.read() as session:
        if before:
            last = find_model(session, project_id, before)
            query = query.where(tuple_(*place) < (last.measured_at, last.id))
        # Each kind has an index of its own, which one query for both would not use.
        kinds = ModelRow.listed, ModelRow.id.in_(baselines)
        rows = {row for kind in kinds for row in session.scalars(query.where(kind))}
        latest = sorted(rows, key=lambda row: (row.measured_at, row.id), reverse=True)
        return _entries(session, latest[:limit])
