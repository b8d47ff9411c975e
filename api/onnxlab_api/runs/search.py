"""Turns a filter of runs into queries that an index can answer."""

import re
from collections.abc import Iterable, Iterator
from itertools import product

from sqlalchemy import ColumnElement, Select, and_, select, true, tuple_
from sqlalchemy.orm import Session

from onnxlab.errors import NotFoundError, choices_hint
from onnxlab.schema.run_filter import RunFilter
from onnxlab.schema.runs import OPEN_STATES
from onnxlab_api.gate.names import find_name, lookup
from onnxlab_api.models.service import find_model
from onnxlab_db.tables import AttemptRow, HostRow, JobRow, ModelRow, NameRow, RunRow, VersionRow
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
        models = select(ModelRow.id).filter_by(project_id=project_id)
        if _HASH.fullmatch(model) and (  # Reports show only the start of an id.
            found := session.scalars(models.where(starts_with_hash(ModelRow.digest, model))).all()
        ):
            return [RunRow.model_id == each for each in found]
        return [RunRow.model_id == find_model(session, project_id, model).id]
    if lookup(session, project_id, model):
        return _of_name(session, project_id, model)
    if session.scalar(select(RunRow.id).filter_by(project_id=project_id, file_name=model).limit(1)):
        return [RunRow.file_name == model]
    hint = "Give a name, a whole file name or a model's id, or search for a part of one."
    raise NotFoundError("unknown_model", f"No run is of a model called {model!r}.", hint)


def _of_name(session: Session, project_id: int, name: str) -> list[Condition]:
    return _of_names(select(NameRow.id).filter_by(id=find_name(session, project_id, name).id))


def _of_host(session: Session, project_id: int, host: str) -> Condition:
    """A host that has been renamed or removed is still found by the name that its results have."""
    runs = select(JobRow.run_id).join(JobRow.attempts).where(AttemptRow.host_name == host)
    serving = HostRow.project_id.is_(None) | (HostRow.project_id == project_id)
    known = set(session.scalars(select(HostRow.name).filter_by(removed=False).where(serving)))
    in_project = runs.join(JobRow.run).where(RunRow.project_id == project_id)
    if host not in known and not session.scalar(in_project.limit(1)):
        hint = choices_hint(host, sorted(known), "hosts")
        raise NotFoundError("unknown_host", f"There is no host {host!r}.", hint)
    return RunRow.id.in_(runs)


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
    search, name, model = wanted.search, wanted.name, wanted.model
    of_name = _of_name(session, project_id, name) if name else [true()]
    of_model = _of_model(session, project_id, model) if model else [true()]
    searched = _searched(session, project_id, search) if search else [true()]
    always = [RunRow.project_id == project_id, *_of_columns(wanted)]
    if wanted.host:
        always.append(_of_host(session, project_id, wanted.host))
    return [and_(*always, *each) for each in product(of_name, of_model, searched)]


def newest(
    session: Session, ways: Iterable[Condition], limit: int, before: RunRow | None
) -> list[str]:
    """Return the ids of the newest runs that meet one of the `alternatives`, the newest first."""
    place = RunRow.created_at, RunRow.id
    latest = select(*place).order_by(*(column.desc() for column in place)).limit(limit)
    if before:
        latest = latest.where(tuple_(*place) < (before.created_at, before.id))
    found = {(at, id_) for way in ways for at, id_ in session.execute(latest.where(way))}
    return [id_ for _, id_ in sorted(found, reverse=True)[:limit]]
