"""How a baseline advances, and what the gate is told about that. The caller commits."""

from difflib import get_close_matches

from sqlalchemy import select
from sqlalchemy.orm import Session

from onnxlab.document import Notice
from onnxlab.gate.documents import Gate
from onnxlab_api.lab import names
from onnxlab_api.lab.history import is_rerun
from onnxlab_db.database import now
from onnxlab_db.tables import NameRow, VersionRow


def advance(session: Session, version: VersionRow, gate: Gate, *, accepted: bool) -> None:
    """Make a landed version the baseline, unless one that was submitted later is."""
    name, branch = version.name, version.target_branch
    if (current := names.baseline(session, name, branch)) and current.id > version.id:
        message = f"The baseline stays with the run {current.run_id}, which was submitted later."
        gate.notes.append(Notice(code="baseline_kept", message=message))
        return
    if current:
        current.is_baseline = False
    version.baseline_since, version.is_baseline, gate.became_baseline = now(session), True, True
    message = f"It became the baseline of {name.name} on {branch}."
    if accepted and names.pinned(session, name, branch):
        # Else every later version would fail against the pin for what has been approved.
        names.move_pin(session, name, branch, version)
        message += " The pin moved to it, since it was accepted."
    gate.notes.append(Notice(code="baseline_advanced", message=message))


def _why_not_landed(session: Session, version: VersionRow) -> Notice | None:
    branch = version.target_branch
    if version.pull_request is None and version.branch is None:
        message = "Its branch is not known, so it cannot become the baseline."
        hint = f"Pass --branch {branch}. git's counts only if all is committed and pushed."
        return Notice(code="branch_unknown", message=message, hint=hint)
    if version.pull_request is None and is_rerun(session, version.name, version):
        message = f"Later commits have landed on {branch}, so it moves no baseline and no alert."
        return Notice(code="overtaken", message=message)
    if version.pull_request is None and version.branch == branch:
        message = "Its token was made with --no-advance, so it cannot become the baseline."
        return Notice(code="may_not_advance", message=message)
    if not version.run.rivals:
        message = f"Only a check on {branch} itself sets the first baseline."
        return Notice(code="not_landed", message=message, hint="--target-branch names another.")
    return None


def _likely_slip(session: Session, version: VersionRow) -> Notice | None:
    name = version.name
    if names.baselines(session, name):
        return None
    others = select(NameRow.name).filter_by(project_id=name.project_id).where(NameRow.id != name.id)
    close = get_close_matches(name.name, list(session.scalars(others)), n=1, cutoff=0.8)
    message = f"The name {name.name} has never had a baseline."
    return (
        Notice(code="new_name", message=message, hint=f"Did you mean {close[0]}?")
        if close
        else None
    )


def after_check(session: Session, version: VersionRow, gate: Gate) -> None:
    if not version.landed:
        gate.notes += filter(
            None, [_why_not_landed(session, version), _likely_slip(session, version)]
        )
        return
    is_first = names.baseline(session, version.name, version.target_branch) is None
    if gate.outcome == "pass" or (is_first and gate.outcome == "undecided"):
        advance(session, version, gate, accepted=gate.passed_under is not None)
    elif version.run.state != "cancelled":
        message = "It did not pass, so it did not become the baseline."
        hint = f"`onnxlab accept {version.run_id} --reason '...'` would make it so."
        gate.notes.append(
            Notice(code="baseline_kept", message=message, hint=hint * (gate.outcome == "undecided"))
        )
