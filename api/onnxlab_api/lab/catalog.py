"""A project's models, with the names that they go by."""

from collections.abc import Sequence

from sqlalchemy import Select, func, or_, select
from sqlalchemy.orm import Session

from onnxlab.standings import ModelEntry
from onnxlab_api.lab import documents
from onnxlab_api.lab.context import Lab
from onnxlab_api.lab.models import find_model
from onnxlab_api.lab.standings import Filters
from onnxlab_db.tables import ModelRow, NameRow, RivalRow, RunRow, StandingRow, VersionRow


def _baselines(project_id: int) -> Select[int]:
    """The ids of the versions that are baselines now."""
    query = select(func.max(VersionRow.id)).join(VersionRow.name).filter_by(project_id=project_id)
    query = query.where(VersionRow.baseline_since.is_not(None))
    return query.group_by(VersionRow.name_id, VersionRow.target_branch).correlate(None)


def _entries(session: Session, project_id: int, rows: Sequence[ModelRow]) -> list[ModelEntry]:
    current = set(session.scalars(_baselines(project_id)))
    checks = select(VersionRow.id, RunRow.model_id).join(VersionRow.run)
    found = session.execute(checks.where(RunRow.model_id.in_([row.id for row in rows])))
    chosen = {model: id_ for id_, model in sorted(found, key=lambda c: (c[0] in current, c[0]))}
    return [
        ModelEntry(
            id=row.digest,
            file_name=row.manifest["graph"],
            size_bytes=row.size_bytes,
            created_at=row.created_at,
            version=documents.version(session.get_one(VersionRow, chosen[row.id]))
            if row.id in chosen
            else None,
            baseline=chosen.get(row.id) in current,
        )
        for row in rows
    ]


def _matching(project_id: int, search: str) -> Select[ModelRow]:
    query = select(ModelRow).where(ModelRow.project_id == project_id)
    if not search:
        return query
    named = select(RunRow.model_id).join(RunRow.version).join(VersionRow.name)
    return query.where(
        or_(
            ModelRow.manifest["graph"].as_string().icontains(search, autoescape=True),
            ModelRow.digest.startswith(f"sha256:{search.removeprefix('sha256:')}", autoescape=True),
            ModelRow.id.in_(named.where(NameRow.name.icontains(search, autoescape=True))),
        )
    )


def get_entry(lab: Lab, project_id: int, model_id: str) -> ModelEntry:
    with lab.database.read() as session:
        return _entries(session, project_id, [find_model(session, project_id, model_id)])[0]


def list_models(
    lab: Lab, project_id: int, limit: int, offset: int = 0, search: str = ""
) -> list[ModelEntry]:
    """The newest first."""
    query = _matching(project_id, search).order_by(ModelRow.id.desc()).limit(limit).offset(offset)
    with lab.database.read() as session:
        return _entries(session, project_id, session.scalars(query).all())


def measured_models(
    lab: Lab,
    project_id: int,
    limit: int,
    offset: int = 0,
    search: str = "",
    filters: Filters | None = None,
) -> list[ModelEntry]:
    """Baselines, and what was benchmarked or compared, the last measured first. The other versions
    of a name are left out, since every push would add one."""
    asked = RunRow.kind.in_(("bench", "compare", "tune")), RunRow.project_id == project_id
    baselines = select(RunRow.model_id).join(RunRow.version)
    shown = or_(
        ModelRow.id.in_(baselines.where(VersionRow.id.in_(_baselines(project_id)))),
        ModelRow.id.in_(select(RunRow.model_id).where(*asked)),
        ModelRow.id.in_(select(RivalRow.model_id).join(RunRow).where(*asked)),
    )
    latest = select(func.max(StandingRow.at)).where(StandingRow.model_id == ModelRow.id)
    measured_at = latest.where(*(filters or Filters()).conditions()).scalar_subquery()
    query = _matching(project_id, search).where(shown, measured_at.is_not(None))
    query = query.order_by(measured_at.desc(), ModelRow.id).limit(limit).offset(offset)
    with lab.database.read() as session:
        return _entries(session, project_id, session.scalars(query).all())
