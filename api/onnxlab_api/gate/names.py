"""Names, with their versions, baselines, policies and pins.

A name's policy is the part of a spec that all its checks share. A pin is a version that later
checks are compared with in addition to the baseline, so that small slowdowns cannot add up.
"""

import hashlib
import json
from collections.abc import Sequence

from sqlalchemy import ColumnExpressionArgument, select
from sqlalchemy.orm import Session, joinedload, lazyload

from onnxlab.errors import ConflictError, InputError, NotFoundError, choices_hint
from onnxlab.jobs.kinds import refuse_unsuited
from onnxlab.schema.audit import Action
from onnxlab.schema.document import Notice
from onnxlab.schema.names import Baselines, NameInfo, NameList, NewPin, NewPolicy, VersionPage
from onnxlab.schema.spec import COMPARISON_LEVELS, Spec, laid_over, overridden, parse_spec
from onnxlab_api.access import audit
from onnxlab_api.access.permissions import Caller
from onnxlab_api.context import Lab
from onnxlab_api.gate import approvals
from onnxlab_api.models import files, samples
from onnxlab_api.runs import documents
from onnxlab_db.tables import FormerNameRow, Json, ModelRow, NameRow, RunRow, VersionRow

_CHECK_DEFAULTS: Json = {"levels": list(COMPARISON_LEVELS), "priority": "gate"}
IN_USE = select(NameRow.id).where(NameRow.archived_at.is_(None))
"""The ids of the names that are not archived."""


def lookup(session: Session, project_id: int, name: str) -> NameRow | None:
    """Return the row of a name, or of the one that it was renamed to."""
    key = {"project_id": project_id, "name": name.strip().lower()}
    renamed = select(NameRow).where(NameRow.id.in_(select(FormerNameRow.name_id).filter_by(**key)))
    return session.scalar(select(NameRow).filter_by(**key)) or session.scalar(renamed)


def find_name(session: Session, project_id: int, name: str) -> NameRow:
    if row := lookup(session, project_id, name):
        return row
    known = session.scalars(select(NameRow.name).filter_by(project_id=project_id))
    hint = choices_hint(name, sorted(known), "names")
    raise NotFoundError("unknown_name", f"There is no name {name!r}.", hint)


def ensure_name(session: Session, project_id: int, name: str) -> NameRow:
    """Return a name's row, adding it if the name is new."""
    if (row := lookup(session, project_id, name)) is None:
        session.add(row := NameRow(project_id=project_id, name=name, policy={}, real_samples=None))
        session.flush()
    return row


def archived_notice(row: NameRow, effect: str) -> Notice:
    """Say that a name is archived. `effect` completes "so ..."."""
    hint = f"`onnxlab names restore {row.name}` brings it back."
    return Notice(code="name_archived", message=f"{row.name} is archived, so {effect}.", hint=hint)


def _latest(
    session: Session, name: NameRow, branch: str, condition: ColumnExpressionArgument[bool]
) -> VersionRow | None:
    query = select(VersionRow).filter_by(name_id=name.id, target_branch=branch).where(condition)
    return session.scalar(query.order_by(VersionRow.id.desc()).limit(1))


def baseline(session: Session, name: NameRow, target_branch: str) -> VersionRow | None:
    return _latest(session, name, target_branch, VersionRow.is_baseline)


def pinned(session: Session, name: NameRow, target_branch: str) -> VersionRow | None:
    return _latest(session, name, target_branch, VersionRow.pinned)


def _marked(session: Session, names: Sequence[NameRow]) -> Sequence[VersionRow]:
    """Return the versions that are these names' baselines or pins."""
    query = select(VersionRow).where(VersionRow.name_id.in_([name.id for name in names]))
    query = query.where(VersionRow.is_baseline | VersionRow.pinned)
    query = query.options(joinedload(VersionRow.run)).order_by(VersionRow.target_branch)
    return session.scalars(query).all()


def baselines(session: Session, name: NameRow) -> list[VersionRow]:
    """Return a name's baseline on each of its target branches."""
    return [each for each in _marked(session, [name]) if each.is_baseline]


def effective_spec(policy: Json, overrides: Json) -> Spec:
    """Lay a check's flags over a policy."""
    return parse_spec(overridden(laid_over(_CHECK_DEFAULTS, policy), overrides))


def spec_of(version: VersionRow) -> Spec:
    """Return today's policy under a version's flags or, if those clash, the spec that it had."""
    try:
        return effective_spec(version.name.policy, version.overrides)
    except InputError:
        return Spec.model_validate(version.run.spec)


def _revision(row: NameRow) -> str:
    text = json.dumps([row.policy, row.real_samples], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _infos(session: Session, rows: Sequence[NameRow]) -> list[NameInfo]:
    marked, pending = _marked(session, rows), approvals.waiting(session, rows)
    renamed = select(FormerNameRow).where(FormerNameRow.name_id.in_([row.id for row in rows]))
    formers = session.scalars(renamed.order_by(FormerNameRow.name)).all()
    pins = {(each.name_id, each.target_branch): each for each in marked if each.pinned}

    def described(version: VersionRow) -> Baselines:
        pin = pins.get((version.name_id, version.target_branch))
        return Baselines(
            target_branch=version.target_branch,
            baseline=documents.version(version),
            pinned=documents.version(pin) if pin else None,
            spec=spec_of(version),
        )

    return [
        NameInfo.model_validate(
            {
                "name": row.name,
                "policy": row.policy,
                "real_samples": row.real_samples,
                "revision": _revision(row),
                "baselines": [described(v) for v in marked if v.name is row and v.is_baseline],
                "acceptances": [each.document for each in pending if each.version.name is row],
                "former_names": [each.name for each in formers if each.name_id == row.id],
                "archived_at": row.archived_at,
                "public_badge": row.badge_key and f"/badges/{row.badge_key}.svg",
            }
        )
        for row in rows
    ]


def info(session: Session, row: NameRow) -> NameInfo:
    return _infos(session, [row])[0]


def list_names(
    lab: Lab,
    project_id: int,
    limit: int,
    after: str | None = None,
    search: str = "",
    *,
    archived: bool = False,
) -> NameList:
    query = select(NameRow).filter_by(project_id=project_id).where(NameRow.name > (after or ""))
    query = query.where(NameRow.name.contains(search.lower(), autoescape=True))
    query = query.where(NameRow.archived_at.is_not(None) == archived)
    with lab.database.read() as session:
        rows = session.scalars(query.order_by(NameRow.name).limit(limit + 1)).all()
        more = rows[limit - 1].name if rows[limit:] else None
        return NameList(names=_infos(session, rows[:limit]), next=more)


def get_name(lab: Lab, project_id: int, name: str) -> NameInfo:
    with lab.database.read() as session:
        return info(session, find_name(session, project_id, name))


def _version_of(session: Session, name: NameRow, run_id: str) -> VersionRow:
    if version := session.scalar(select(VersionRow).filter_by(name_id=name.id, run_id=run_id)):
        return version
    message = f"{run_id!r} is not a check of {name.name}."
    raise NotFoundError("unknown_run", message, f"`onnxlab names versions {name.name}` lists them.")


def list_versions(
    lab: Lab, project_id: int, name: str, limit: int, before: str | None = None
) -> VersionPage:
    with lab.database.read() as session:
        row = find_name(session, project_id, name)
        query = select(VersionRow).filter_by(name_id=row.id).order_by(VersionRow.id.desc())
        # Parsing the other columns' JSON would take most of the time.
        run = joinedload(VersionRow.run)
        query = query.options(
            run.load_only(RunRow.file_name, RunRow.created_at, RunRow.gate),
            run.joinedload(RunRow.model).load_only(ModelRow.digest, ModelRow.size_bytes),
            lazyload(VersionRow.name),
        )
        if before:
            query = query.where(VersionRow.id < _version_of(session, row, before).id)
        found = [documents.version(each) for each in session.scalars(query.limit(limit + 1)).all()]
    return VersionPage(versions=found[:limit], next=found[limit - 1].run if found[limit:] else None)


def _policy_keys(row: NameRow) -> Json:
    inputs = [each["name"] for each in row.real_samples["inputs"]] if row.real_samples else None
    labels = (row.real_samples or {}).get("labels")
    return row.policy | {"inputs": inputs, "labels": labels and labels["name"]}


def set_policy(lab: Lab, caller: Caller, name: str, new: NewPolicy) -> NameInfo:
    """Replace a name's policy, from its next check on.

    Saving what is already there is never a conflict, so a request can be repeated.
    """
    caller.require_advancing("set a policy")
    refuse_unsuited("check", new.policy)
    inputs = samples.inputs_only(lab, caller.project_id, new.real_samples)
    if inputs and new.policy.dataset:
        message = "The policy has both a data set and samples of its own."
        raise InputError("invalid_spec", message, "Give it one of them.")
    with lab.database.write() as session:
        if new.policy.dataset:
            samples.find_data_set(session, caller.project_id, new.policy.dataset)
        row = ensure_name(session, caller.project_id, name)
        before, keys = _revision(row), _policy_keys(row)
        row.policy = new.policy.model_dump(mode="json", exclude_unset=True)
        row.real_samples = inputs.model_dump(mode="json") if inputs else None
        if new.revision not in (None, before) and _revision(row) != before:
            message = f"The policy of {name} has changed since it was read, so nothing was saved."
            raise ConflictError("policy_changed", message, "Read it again, and change that.")
        if _revision(row) != before:
            changes = audit.changes(keys, _policy_keys(row))
            audit.record(session, caller, "policy_changed", row.name, changes)
        return info(session, row)


def require_measured(session: Session, version: VersionRow) -> None:
    """Refuse a version whose check has no figure for its own model."""
    run = version.run
    if not any(
        r.state == "ok" and r.side == "candidate" for r in documents.run(session, run).results
    ):
        message = (
            f"The run {run.id} has not measured its model, so nothing can be compared with it."
        )
        raise InputError("not_measured", message, "Choose a check that has results.")


def require_usable(session: Session, version: VersionRow) -> None:
    """Refuse a version that later ones cannot be compared with: unmeasured, or without files."""
    require_measured(session, version)
    files.require_recorded(session, version.run.model)


def move_pin(
    session: Session, caller: Caller | None, name: NameRow, branch: str, version: VersionRow | None
) -> None:
    """Pin a version on a branch, or unpin with None.

    There is no `caller` when the pin follows an accepted version by itself.
    """
    if (former := pinned(session, name, branch)) is version:
        return
    for each in filter(None, (former, version)):
        each.pinned = each is version
    if concerned := version or former:
        detail = f"Run {concerned.run_id} on {branch}" + ", since it was accepted" * (not caller)
        action: Action = "pinned" if version else "unpinned"
        audit.record(session, caller, action, name.name, detail, name.project)


def pin(lab: Lab, caller: Caller, name: str, new: NewPin) -> NameInfo:
    """Pin the version of a given run, or else the current baseline."""
    caller.require_advancing("pin a baseline")
    with lab.database.write() as session:
        row = find_name(session, caller.project_id, name)
        current = baseline(session, row, new.target_branch)
        version = _version_of(session, row, new.run) if new.run else current
        if version is None:
            message = f"{row.name} has no baseline on {new.target_branch} to pin."
            raise InputError("no_baseline", message, "Check a version on that branch first.")
        if not version.landed:
            message = f"The run {version.run_id} is not of a version on {version.target_branch}."
            raise InputError("not_landed", message, "A pull request never becomes a baseline.")
        require_usable(session, version)
        move_pin(session, caller, row, version.target_branch, version)
        return info(session, row)


def unpin(lab: Lab, caller: Caller, name: str, target_branch: str) -> NameInfo:
    caller.require_advancing("unpin a baseline")
    with lab.database.write() as session:
        row = find_name(session, caller.project_id, name)
        move_pin(session, caller, row, target_branch, None)
        return info(session, row)
