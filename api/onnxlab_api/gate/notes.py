"""The notes in a check's report: how the lab understood the check, and what follows from it."""

from collections.abc import Iterator
from difflib import get_close_matches

from sqlalchemy import select
from sqlalchemy.orm import Session

from onnxlab.errors import listing
from onnxlab.schema.document import Notice
from onnxlab.schema.gate import Gate
from onnxlab.schema.runs import Run
from onnxlab_api.gate import approvals, commits, names
from onnxlab_db.tables import NameRow, RunRow, VersionRow

_SEND_ANCESTRY = "Run the check in a git clone with more history. With curl, send its `ancestors`."


def of_run(run: Run) -> Iterator[Notice]:
    """Yield the notes that apply to comparisons and checks alike."""
    if run.spec.advisory and not any(job.advisory for job in run.jobs):
        message = f"No advisory host ({listing(run.spec.advisory)}) had a job of its own."
        hint = "Advisory hosts are used only while online, and only in pools that are not required."
        yield Notice(code="advisory_absent", message=message, hint=hint)


def _overridden(version: VersionRow) -> Iterator[Notice]:
    policy = version.name.policy
    given = (key for key, value in version.overrides.items() if value not in (None, [], {}))
    if keys := [
        k for k in given if k != "budgets" and policy.get(k) not in (None, version.overrides[k])
    ]:
        message = f"This check overrode the name's policy in: {listing(keys)}."
        yield Notice(code="policy_overridden", message=message)


def _about_approvals(session: Session, version: VersionRow, gate: Gate) -> Iterator[Notice]:
    waiting = {each.version.run_id: each for each in approvals.waiting_on_branch(session, version)}
    if used := gate.passed_under:
        change = session.get_one(RunRow, used.run).version
        assumed = change and not approvals.same_change(change, version) and used.run in waiting
        if assumed and approvals.has_unknown_contents(version):
            message = (
                f"This model file is not the one that was accepted in the run {used.run}, and "
            )
            message += "the lab cannot tell whether it contains that change, so it assumed so."
            yield Notice(code="other_bytes_accepted", message=message, hint=_SEND_ANCESTRY)
    elif (
        waiting
        and version.landed
        and gate.outcome == "fail"
        and not approvals.has_unknown_contents(version)
    ):
        message = "This commit is not known to merge any accepted change, so it used no approval. "
        message += f"The accepted runs that have not landed yet are: {listing(waiting, 5)}."
        hint = "If it was rebased or squashed from one, pass --merges with its pull request."
        yield Notice(code="approval_not_used", message=message, hint=hint)


def _why_not_landed(version: VersionRow) -> Iterator[Notice]:
    branch = version.target_branch
    if version.pull_request is None and version.branch is None:
        message = "Its branch is not known, so it cannot become the baseline."
        hint = f"Pass --branch {branch}. git's branch counts only if all is committed and pushed."
        yield Notice(code="branch_unknown", message=message, hint=hint)
    elif version.overtaken:
        message = f"Later commits have landed on {branch}, so it moves no baseline and no alert."
        yield Notice(code="overtaken", message=message)
    elif version.pull_request is None and version.branch == branch:
        message = "Its token was made with --no-advance, so it cannot become the baseline."
        yield Notice(code="may_not_advance", message=message)
    elif not version.run.rivals:
        message = f"Only a check on {branch} itself sets the first baseline."
        yield Notice(code="not_landed", message=message, hint="--target-branch names another.")


def _same_bytes(session: Session, version: VersionRow) -> Iterator[Notice]:
    """Point out another name whose baseline is this model. A model belongs to one project."""
    query = select(NameRow.name).join(VersionRow).join(VersionRow.run).distinct()
    query = query.where(VersionRow.is_baseline, RunRow.model_id == version.run.model_id)
    if others := session.scalars(query.order_by(NameRow.name)).all():
        name = version.name.name
        message = f"The name {name} is new, and its model is byte for byte the baseline of "
        message += f"{listing(others, 3)}."
        hint = "If the model was renamed, keep its history and its policy with "
        hint += f"`onnxlab names rename {others[0]} {name}`."
        yield Notice(code="same_bytes_as_baseline", message=message, hint=hint)


def _likely_typo(session: Session, name: NameRow) -> Iterator[Notice]:
    others = select(NameRow.name).filter_by(project_id=name.project_id, archived_at=None)
    others = others.where(NameRow.id.in_(select(VersionRow.name_id).where(VersionRow.is_baseline)))
    for close in get_close_matches(name.name, list(session.scalars(others)), n=1, cutoff=0.8):
        message = f"The name {name.name} has never had a baseline."
        yield Notice(code="new_name", message=message, hint=f"Did you mean {close}?")


def _about_name(session: Session, check: VersionRow) -> Iterator[Notice]:
    name = check.name
    if check.sent_as not in (None, name.name):
        message = f"{check.sent_as} was renamed to {name.name}, so this is a check of that name."
        yield Notice(code="name_renamed", message=message, hint="Give CI the new name.")
    if name.archived_at:
        yield names.archived_notice(name, "it opens no alerts and is not watched")
    if not names.baselines(session, name):
        twins = [*_same_bytes(session, check)]
        yield from twins if twins or check.original.landed else _likely_typo(session, name)


def _about_order(check: VersionRow, gate: Gate) -> Iterator[Notice]:
    """Note that the version before is a guess, or that the baseline is not the current one."""
    version = check.original
    base = check.run.reference_version("base")
    if not (base and (previous := version.previous)):
        return
    known = {*commits.ancestry_of(version).contained, version.built_commit} - {None}
    if previous.built_commit not in known:
        if gate.outcome == "fail" or (gate.excused and not (version.landed or gate.passed_under)):
            message = "The lab found no usable check in this commit's history, so it assumes "
            message += f"that the commit is built on {commits.label(previous)}."
            yield Notice(code="order_assumed", message=message, hint=_SEND_ANCESTRY)
    elif not (version.landed or version.overtaken or base.is_baseline):
        message = f"It was built on {commits.label(previous)}, so it is held to the baseline of "
        message += f"that time. {version.target_branch} has had another since."
        hint = f"Merge {version.target_branch} into it to be held to the current one."
        yield Notice(code="earlier_baseline", message=message, hint=hint)


def of_check(session: Session, check: VersionRow, gate: Gate) -> Iterator[Notice]:
    """Yield a check's notes. Call this before the check moves a baseline or uses an approval."""
    version = check.original
    if check is not version:
        message = f"The lab ran this check itself, to decide about the run {version.run_id} again."
        yield Notice(code="recheck", message=message)
    yield from _overridden(check)
    yield from _about_approvals(session, version, gate)
    if not version.landed:
        yield from _why_not_landed(version)
    yield from _about_name(session, check)
    yield from _about_order(check, gate)


def of_rechecks(version: VersionRow, outdated: list[VersionRow]) -> Iterator[Notice]:
    """Say which versions the lab will check again, now that this one has a verdict."""
    hint = "No server is running, so that waits for this name's next check." * version.run.transient
    if later := [commits.label(each) for each in outdated if each is not version]:
        message = "Later commits were judged before this verdict, and will be checked again: "
        yield Notice(code="recheck_planned", message=f"{message}{listing(later, 5)}.", hint=hint)
    if version.recheck_due_at:
        message = "The lab will measure it again when its hosts are quiet."
        if version in outdated:
            message = "What it was built on changed while it was measured. The lab will repeat it."
        yield Notice(code="recheck_planned", message=message, hint=hint)
