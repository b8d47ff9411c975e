"""Turns a filter of runs into queries that an index can answer."""

import re
from collections.abc import Iterator
from itertools import product

from sqlalchemy import ColumnElement, Select, and_, select, true
from sqlalchemy.orm import Session

from onnxlab.errors import NotFoundError
from onnxlab.schema.run_filter import RunFilter
from onnxlab.schema.runs import OPEN_STATES
from onnxlab_api.models.service import find_model
from onnxlab_db.tables import ModelRow, NameRow, RunRow, VersionRow
from onnxlab_db.tables.series import WatchRunRow
from onnxlab_db.text_search import containing, starts_with_hash

Condition = ColumnElement[bool]

_HASH = re.compile(r"(?:sha256:)?([0-9a-f]{6,64})")
"""The start of a hash. Fewer digits, such as the 50 of resnet50, would match one by chance."""


def _of_names(name_ids: Select[int]) -> list[Condition]:
    """Return the conditions for these names' checks, and for their watch runs."""
    checks = select(VersionRow.run_id).where(VersionRow.name_id.in_(name_ids))
    watches = select(WatchRunRow.run_id).join(WatchRunRow.version)
    return [RunRow.id.in_(checks), RunRow.id.in_(watches.where(VersionRow.name_id.in_(name_ids)))]


def _of_model(session: Session, project_id: int, model: str) -> list[Condition]:
    if model.startswith("sha256:"):
        return [RunRow.model_id == find_model(session, project_id, model).id]
    name = select(NameRow.id).filter_by(project_id=project_id, name=model.lower())
    if session.scalar(name):
        return _of_names(name)
    if session.scalar(select(RunRow.id).filter_by(project_id=project_id, file_name=model).limit(1)):
        return [RunRow.file_name == model]
    hint = "Give a name, a whole file name or a model's whole id, or search for a part of one."
    raise NotFoundError("unknown_model", f"No run is of a model called {model!r}.", hint)


def _searched(session: Session, project_id: int, text: str) -> Iterator[Condition]:
    yield from containing(session, RunRow.file_name, text, RunRow.project_id == project_id)
    names = select(NameRow.id).filter_by(project_id=project_id)
    names = names.where(NameRow.name.contains(text.lower(), autoescape=True))
    if session.scalar(names.limit(1)):
        yield from _of_names(names)
    commits = VersionRow.commit == text
    if hashed := _HASH.fullmatch(text.lower()):
        commits = starts_with_hash(VersionRow.commit, hashed[1])
        yield starts_with_hash(RunRow.id, hashed[1])
        models = select(ModelRow.id).filter_by(project_id=project_id)
        models = models.where(starts_with_hash(ModelRow.digest, f"sha256:{hashed[1]}"))
        yield from (RunRow.model_id == each for each in session.scalars(models).all())
    checks = select(VersionRow.run_id).where(commits)
    if session.scalar(checks.limit(1)):
        yield RunRow.id.in_(checks)


def _of_columns(wanted: RunFilter) -> Iterator[Condition]:
    if wanted.kind:
        yield RunRow.kind == wanted.kind
    if wanted.since:
        yield RunRow.created_at >= wanted.since
    if wanted.until:
        yield RunRow.created_at <= wanted.until
    if wanted.state == "open":
        yield RunRow.state.in_(OPEN_STATES)
    elif wanted.state == "failed":
        yield RunRow.failed == true()
    elif wanted.state:
        yield from (RunRow.state == wanted.state, ~RunRow.failed)


def alternatives(session: Session, project_id: int, wanted: RunFilter) -> list[Condition]:
    """Return conditions of which a wanted run meets at least one.

    Each needs a query of its own. Joined by OR, they would make the database read every run.
    """
    search, model = wanted.search.strip(), wanted.model.strip()
    of_model = _of_model(session, project_id, model) if model else [true()]
    searched = _searched(session, project_id, search) if search else [true()]
    always = RunRow.project_id == project_id, *_of_columns(wanted)
    return [and_(*always, *pair) for pair in product(of_model, searched)]
