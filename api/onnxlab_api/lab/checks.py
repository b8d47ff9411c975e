"""Submitting a comparison or a check. What a check is held against is fixed here."""

from collections.abc import Iterator

from sqlalchemy import select
from sqlalchemy.orm import Session

from onnxlab.document import Notice
from onnxlab.errors import InputError
from onnxlab.names import Origin
from onnxlab.results import RivalSide
from onnxlab.runs import OPEN_STATES, NewCheck, NewComparison, Run
from onnxlab.samples.documents import SampleFiles, SampleSet
from onnxlab.spec import Spec
from onnxlab_api.lab import names, states
from onnxlab_api.lab.access import Caller
from onnxlab_api.lab.context import Lab
from onnxlab_api.lab.history import is_rerun, same_change
from onnxlab_api.lab.models import find_model
from onnxlab_api.lab.submission import enqueue, request_for, submit_once
from onnxlab_db.database import now
from onnxlab_db.tables import ModelRow, NameRow, RivalRow, RunRow, VersionRow


def submit_comparison(lab: Lab, project_id: int, new: NewComparison, key: str | None = None) -> Run:
    if new.base is None and len(new.spec.runtimes or ()) != 2:
        message = "A comparison needs two models, or one model and two runtimes."
        raise InputError("nothing_to_compare", message, "For example: --runtime default,ort-1.28")

    def queue(session: Session, real_samples: SampleSet | None) -> RunRow:
        request = request_for(session, project_id, "compare", new, real_samples)
        base = find_model(session, project_id, new.base or new.model)
        file_name = new.base_file_name or base.file_name if new.base else request.file_name
        request.rivals.append(RivalRow(side="base", model=base, file_name=file_name))
        return enqueue(lab, session, request)

    return submit_once(lab, project_id, new, key, queue)


def _rivals(
    session: Session, name: NameRow, branch: str, model: ModelRow, spec: Spec
) -> Iterator[RivalRow]:
    if (base := names.baseline(session, name, branch)) is None:
        return
    found: dict[RivalSide, VersionRow] = {"base": base}
    pin, head = names.pinned(session, name, branch), names.head(session, name, branch)
    stricter = (spec.pinned_threshold_pct or spec.threshold_pct) < spec.threshold_pct
    if pin and (pin.run.model_id != base.run.model_id or stricter):
        found["pinned"] = pin
    if head and base.run.model_id not in (head.run.model_id, model.id):
        found["head"] = head
    for side, each in found.items():
        yield RivalRow(side=side, model=each.run.model, file_name=each.run.file_name, version=each)


def _supersede(session: Session, new: VersionRow) -> None:
    """Checks of one commit are left alone: they are the jobs of a matrix, or a repeat."""
    query = select(VersionRow).join(VersionRow.run).where(RunRow.state.in_(OPEN_STATES))
    query = query.where(VersionRow.name_id == new.name_id, VersionRow.id < new.id)
    for old in session.scalars(query).all():
        pushed = new.commit is None or old.commit != new.commit
        if pushed and same_change(old, new) and old.target_branch == new.target_branch:
            message = f"A newer push took its place, with the run {new.run_id}."
            states.cancel(old.run, now(session), Notice(code="superseded", message=message))


def submit_check(lab: Lab, caller: Caller, new: NewCheck, key: str | None = None) -> Run:
    project_id, overrides = caller.project_id, new.spec.model_dump(mode="json", exclude_unset=True)
    with lab.database.read() as session:
        known = names.lookup(session, project_id, new.name)
        policy, stored = (known.policy, known.real_samples) if known else ({}, None)
    spec = names.effective_spec(policy, overrides)
    inputs = new.real_samples or (SampleFiles.model_validate(stored) if stored else None)
    whole = new.model_copy(update={"spec": spec, "real_samples": inputs})

    def queue(session: Session, real_samples: SampleSet | None) -> RunRow:
        name = names.ensure_name(session, project_id, new.name)
        request = request_for(session, project_id, "check", whole, real_samples)
        request.rivals += _rivals(session, name, new.target_branch, request.model, spec)
        request.awaits_unknown_hosts = not overrides.get("on")
        run = enqueue(lab, session, request)
        version = VersionRow(
            name=name,
            run=run,
            landed=new.on_target_branch and caller.advances and not is_rerun(session, name, new),
            overrides=overrides,
            **new.model_dump(include=set(Origin.model_fields)),
        )
        session.add(version)
        session.flush()
        _supersede(session, version)
        return run

    try:
        return submit_once(lab, project_id, new, key, queue, whole)
    except InputError as error:
        if policy or stored:
            error.hint += f" The name's policy applies too: see `onnxlab names policy {new.name}`."
        raise
