"""Submits comparisons, checks, and the lab's own rechecks of landed versions."""

import logging

from sqlalchemy import Select, select
from sqlalchemy.orm import Session

from onnxlab.errors import BusyError, InputError
from onnxlab.jobs.kinds import require_two_runtimes
from onnxlab.schema.ancestry import GITHUB_QUEUE_BRANCH, Ancestry
from onnxlab.schema.document import Notice
from onnxlab.schema.names import Origin
from onnxlab.schema.runs import OPEN_STATES, NewCheck, NewComparison, Run
from onnxlab.schema.samples import SampleFiles, SampleSet
from onnxlab_api.access.permissions import Caller
from onnxlab_api.context import Lab
from onnxlab_api.gate import approvals, baselines, commits, names, rechecks, references
from onnxlab_api.models import files
from onnxlab_api.models.service import find_model
from onnxlab_api.runs import states
from onnxlab_api.runs.dispatch import dispatching
from onnxlab_api.runs.submission import enqueue, request_again, request_for, submit_once
from onnxlab_db.database import now
from onnxlab_db.tables import Json, ReferenceRow, RunRow, VersionRow

log = logging.getLogger(__name__)


def submit_comparison(lab: Lab, project_id: int, new: NewComparison, key: str | None = None) -> Run:
    """Queue a comparison of two models, or of one model on two runtimes."""
    if new.base is None:
        require_two_runtimes(new.spec, "For example: --runtime default,ort-1.28")

    def queue(session: Session, real_samples: SampleSet | None) -> RunRow:
        request = request_for(session, project_id, "compare", new, real_samples)
        base = find_model(session, project_id, new.base or new.model)
        file_name = new.base_file_name or base.file_name if new.base else request.file_name
        request.rivals.append(ReferenceRow(side="base", model=base, file_name=file_name))
        return enqueue(lab, session, request)

    return submit_once(lab, project_id, new, key, queue)


def _are_hosts_quiet(session: Session, check: RunRow) -> bool:
    """Return whether each pool that a check required has a host that is online and idle."""
    return all(
        any(not host.row.busy for host in rechecks.hosts_for(session, job))
        for job in check.jobs
        if not job.advisory
    )


def _recheck(lab: Lab, session: Session, version: VersionRow, *, urgent: bool) -> None:
    spec = names.spec_of(version)
    spec.priority = "gate" if urgent else "sweep"
    spec.effort = "normal" if spec.effort == "quick" else spec.effort
    request = request_again(version.run, "check", spec)
    request.awaits_unknown_hosts = True
    origin = {key: getattr(version, key) for key in (*Origin.model_fields, "name", "overrides")}
    run = enqueue(lab, session, request)
    session.add(VersionRow(run=run, recheck_of=version, landed=False, **origin))
    references.refresh(session, version)


def _due(session: Session, versions: Select[VersionRow]) -> Select[VersionRow]:
    return versions.where(VersionRow.recheck_due_at <= now(session))


def _queue_due(lab: Lab, session: Session, due: Select[VersionRow]) -> None:
    """Queue the rechecks that are due.

    An outdated verdict is checked again at once. One that is in doubt waits for quiet hosts, except
    in a command's own lab, which would not live to see them.
    """
    for version in session.scalars(due.order_by(VersionRow.position)).all():
        checks = rechecks.checks_of(session, version)
        urgent = lab.transient or rechecks.is_outdated(session, version)
        overdue = rechecks.is_overdue(session, version.recheck_due_at)
        if not (urgent or overdue or _are_hosts_quiet(session, version.run)):
            continue
        try:
            if checks[-1].run.gate and not rechecks.accepted_at(checks):
                _recheck(lab, session, version, urgent=urgent)
        except BusyError:
            continue
        except InputError as error:
            log.warning("The run %s cannot be checked again. %s", version.run_id, error.message)
        version.recheck_due_at = None


def queue_rechecks(lab: Lab) -> None:
    """Queue the rechecks that are due, as a periodic task.

    A command's own lab does that only ahead of a check of the same name.
    """
    if lab.transient:
        return
    with lab.database.read() as session:
        due = _due(session, select(VersionRow).where(VersionRow.name_id.in_(names.IN_USE)))
        if session.scalar(due.limit(1)) is None:
            return
    with dispatching(lab) as session:
        _queue_due(lab, session, due)


def new_version(caller: Caller, new: NewCheck, name_id: int, run: RunRow) -> VersionRow:
    """Return the version that a check stands for, which is not yet part of any session."""
    ancestry = Ancestry.model_validate(dict(new))
    in_queue = new.merge_queue or bool(GITHUB_QUEUE_BRANCH.fullmatch(new.branch or ""))
    # A fork names its own branches.
    ancestry.merge_queue = in_queue and (caller.advances or caller.in_merge_queue)
    return VersionRow(
        name_id=name_id,
        run=run,
        landed=False,
        overrides=_overrides(new),
        ancestry=ancestry.model_dump(mode="json", exclude_defaults=True),
        built_commit=new.built_commit or new.commit,
        **new.model_dump(include=set(Origin.model_fields)),
    )


def supersede(session: Session, new: VersionRow, successor: str) -> None:
    """Cancel the open checks of a change's earlier pushes, in favour of a run or a suite.

    Checks of the same commit are left alone, as they are a matrix's jobs or a rerun.
    """
    query = select(VersionRow).join(VersionRow.run).where(RunRow.state.in_(OPEN_STATES))
    query = query.where(VersionRow.name_id == new.name_id, VersionRow.id != new.id)
    for old in session.scalars(query).all():
        pushed = new.commit is None or not (old.commit == new.commit or commits.is_newer(old, new))
        if pushed and approvals.same_change(old, new) and old.target_branch == new.target_branch:
            message = f"A newer push took its place, with {successor}."
            states.cancel(old.run, now(session), Notice(code="superseded", message=message))


def _overrides(new: NewCheck) -> Json:
    return new.spec.model_dump(mode="json", exclude_unset=True)


def _policy(lab: Lab, project_id: int, name: str) -> tuple[Json, Json | None]:
    with lab.database.read() as session:
        known = names.lookup(session, project_id, name)
        return (known.policy, known.real_samples) if known else ({}, None)


def with_policy(lab: Lab, project_id: int, new: NewCheck) -> NewCheck:
    """Return a request with its name's policy under its own keys, and the policy's samples."""
    policy, stored = _policy(lab, project_id, new.name)
    spec = names.effective_spec(policy, _overrides(new))
    inputs = new.real_samples or (SampleFiles(**stored) if stored and not spec.dataset else None)
    return new.model_copy(update={"spec": spec, "real_samples": inputs})


def queue_check(
    lab: Lab,
    session: Session,
    caller: Caller,
    new: NewCheck,
    whole: NewCheck,
    real_samples: SampleSet | None,
    risk_shares: int = 1,
) -> VersionRow:
    """Add a version to a name, and queue its check. `whole` is the request `with_policy`.

    `risk_shares` is the number of checks, this one included, that share one risk of a false alarm.
    """
    request = request_for(session, caller.project_id, "check", whole, real_samples)
    request.awaits_unknown_hosts = not new.spec.on
    run = enqueue(lab, session, request)
    name = names.ensure_name(session, run.project_id, new.name)
    version = new_version(caller, new, name.id, run)
    version.name, version.risk_shares = name, risk_shares
    version.sent_as = None if new.name == name.name else new.name
    session.add(version)
    session.flush()
    if new.on_target_branch and caller.advances:
        commits.land(session, version)
    if version.landed:
        approvals.note_landing(session, version)
    supersede(session, version, f"the run {run.id}")
    references.refresh(session, version)
    if version.landed:
        baselines.update(session, version)  # A force push may have dropped the baseline.
    earlier = VersionRow.position <= commits.position_of(version.previous)
    _queue_due(lab, session, _due(session, commits.on_same_branch(version).where(earlier)))
    for reference in run.rivals:
        files.use_reference(lab, session, reference)
    return version


def submit_check(lab: Lab, caller: Caller, new: NewCheck, key: str | None = None) -> Run:
    """Add a version to a name and queue its check, with the name's policy under its flags."""
    whole = with_policy(lab, caller.project_id, new)

    def queue(session: Session, real_samples: SampleSet | None) -> RunRow:
        return queue_check(lab, session, caller, new, whole, real_samples).run

    try:
        return submit_once(lab, caller.project_id, new, key, queue, whole, name=new.name)
    except InputError as error:
        if any(_policy(lab, caller.project_id, new.name)):
            error.hint += f" The name's policy applies too: see `onnxlab names policy {new.name}`."
        raise
