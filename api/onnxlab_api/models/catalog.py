"""Lists and searches a project's models, with the names and file names that they go by."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product

from sqlalchemy import ColumnElement, Select, select, true, tuple_
from sqlalchemy.orm import Session, joinedload

from onnxlab.schema.latest_results import ModelEntry
from onnxlab_api.context import Lab
from onnxlab_api.models.service import find_model
from onnxlab_api.results.latest_results import Filters
from onnxlab_api.runs import documents
from onnxlab_db.tables import FileNameRow, LatestResultRow, ModelRow, NameRow, RunRow, VersionRow
from onnxlab_db.text_search import containing, starts_with_hash


def _versions(session: Session, ids: list[int]) -> dict[int, list[VersionRow]]:
    """Return each model's baseline, or else latest version, in each name that checked it."""
    checks = select(RunRow.model_id, VersionRow.name_id, VersionRow.id).join(VersionRow.run)
    in_order = VersionRow.is_baseline, VersionRow.id
    checks = checks.where(RunRow.model_id.in_(ids)).order_by(*in_order)
    chosen = {(model, name): version for model, name, version in session.execute(checks)}
    query = select(VersionRow).where(VersionRow.id.in_(chosen.values())).order_by(*in_order)
    found = defaultdict(list)
    for version in session.scalars(query.options(joinedload(VersionRow.run))):
        found[version.run.model_id].append(version)
    return found


def _other_file_names(session: Session, ids: list[int]) -> dict[int, list[str]]:
    query = select(FileNameRow.model_id, FileNameRow.file_name)
    query = query.where(FileNameRow.model_id.in_(ids)).order_by(FileNameRow.created_at.desc())
    found = defaultdict(list)
    for model, file_name in session.execute(query):
        found[model].append(file_name)
    return found


def _entries(session: Session, rows: Sequence[ModelRow], sought: str = "") -> list[ModelEntry]:
    """Describe models. One that several names share goes by the name most like `sought`."""
    ids, sought = [row.id for row in rows], sought.lower()
    versions, file_names = _versions(session, ids), _other_file_names(session, ids)

    def likeness(version: VersionRow) -> tuple[bool, ...]:
        name = version.name
        return name.name == sought, sought in name.name, not name.archived_at

    def entry(row: ModelRow) -> ModelEntry:
        own = sorted(versions[row.id], key=likeness)
        version = own.pop() if own else None
        return ModelEntry(
            id=row.digest,
            file_name=row.file_name,
            size_bytes=row.size_bytes,
            created_at=row.created_at,
            version=documents.version(version) if version else None,
            baseline=bool(version and version.is_baseline),
            other_names=sorted(each.name.name for each in own),
            other_file_names=file_names[row.id],
        )

    return [*map(entry, rows)]


def _matching(
    session: Session, project_id: int, search: str, versions: Select[int]
) -> Iterator[ColumnElement[bool]]:
    """Yield conditions of which a model that matches a search meets at least one.

    Each needs a query of its own, or every model would be read. Names count only for the models in
    `versions`.
    """
    if not search:
        yield true()
        return
    yield from containing(session, ModelRow.file_name, search, ModelRow.project_id == project_id)
    if digits := re.fullmatch(r"(?:sha256:)?([0-9a-f]*)", search.lower()):
        yield starts_with_hash(ModelRow.digest, f"sha256:{digits[1]}")
    named = NameRow.name.icontains(search, autoescape=True)
    if session.scalar(select(NameRow.id).filter_by(project_id=project_id).where(named).limit(1)):
        yield ModelRow.id.in_(versions.where(named))
    renamed = FileNameRow.file_name.icontains(search, autoescape=True)
    yield ModelRow.id.in_(select(FileNameRow.model_id).where(renamed))


def _checked(project_id: int) -> Select[int]:
    query = select(RunRow.model_id).join(RunRow.version).join(VersionRow.name)
    return query.where(NameRow.project_id == project_id)


def get_entry(lab: Lab, project_id: int, model_id: str, name: str = "") -> ModelEntry:
    """Describe a model, as a version of `name` if that name has checked it."""
    with lab.database.read() as session:
        return _entries(session, [find_model(session, project_id, model_id)], name)[0]


def list_models(
    lab: Lab, project_id: int, limit: int, before: str | None = None, search: str = ""
) -> list[ModelEntry]:
    """Return a page of the project's models, the newest first."""
    query = select(ModelRow).filter_by(project_id=project_id)
    with lab.database.read() as session:
        if before:
            query = query.where(ModelRow.id < find_model(session, project_id, before).id)
        query = query.order_by(ModelRow.id.desc()).limit(limit)
        ways = _matching(session, project_id, search, _checked(project_id))
        rows = {row for way in ways for row in session.scalars(query.where(way))}
        return _entries(session, sorted(rows, key=lambda row: -row.id)[:limit], search)


def measured_models(
    lab: Lab,
    project_id: int,
    limit: int,
    before: str | None = None,
    search: str = "",
    filters: Filters | None = None,
) -> list[ModelEntry]:
    """Return a page of the models that the Lab page shows, the last measured first.

    These are the baselines, and whatever was benchmarked, tuned or compared. A name's other
    versions are left out, since every push would add one.
    """
    baselines, place = (
        _checked(project_id).where(VersionRow.is_baseline, NameRow.archived_at.is_(None)),
        (ModelRow.measured_at, ModelRow.id),
    )
    fitting = select(LatestResultRow.model_id).where(*(filters or Filters()).conditions())
    query = select(ModelRow).filter_by(project_id=project_id)
    query = query.where(ModelRow.measured_at.is_not(None))
    query = query.where(fitting.where(LatestResultRow.model_id == ModelRow.id).exists())
    query = query.order_by(*(column.desc() for column in place)).limit(limit)
    with lab.database.read() as session:
        if before:
            last = find_model(session, project_id, before)
            query = query.where(tuple_(*place) < (last.measured_at, last.id))
        # Each kind has an index of its own, which one query for both would not use.
        kinds = ModelRow.listed, ModelRow.id.in_(baselines)
        ways = product(kinds, _matching(session, project_id, search, baselines))
        rows = {row for way in ways for row in session.scalars(query.where(*way))}
        latest = sorted(rows, key=lambda row: (row.measured_at, row.id), reverse=True)
        return _entries(session, latest[:limit], search)
