"""Decides which landed versions are approved, and which of those is the baseline."""

from sqlalchemy.orm import Session

from onnxlab.schema.document import Notice
from onnxlab.schema.gate import Gate
from onnxlab_api.gate import commits, names, rechecks
from onnxlab_db.database import now
from onnxlab_db.tables import VersionRow


def update(session: Session, version: VersionRow) -> VersionRow | None:
    """Mark and return the baseline of a version's target branch."""
    current = names.baseline(session, version.name, version.target_branch)
    new = commits.baseline_left_by(commits.newest(session, version))
    if new is None or new is current:
        return current
    if current:
        current.is_baseline = False
    new.baseline_since, new.is_baseline = now(session), True
    return new


def _pin_to_move(session: Session, version: VersionRow) -> VersionRow | None:
    """Return the pin if it is before this version, as it would fail what has been accepted."""
    pin = names.pinned(session, version.name, version.target_branch)
    return pin if pin and commits.position_of(pin) < commits.position_of(version) else None


def effect_of_accepting(session: Session, version: VersionRow) -> str:
    """Say what `approve` would do with a landed version."""
    name, branch = version.name, version.target_branch
    current = names.baseline(session, name, branch)
    line = commits.lineage(commits.newest(session, version))
    new = next((each for each in line if each.approved or each is version), current)
    if new and new is not version:
        return f"Accepting leaves the baseline with {commits.label(new)}, which is later."
    start = f" from {commits.label(current)}" if current else ""
    text = f"Accepting moves the baseline of {name.name} on {branch}{start} to "
    text += f"{commits.label(version)}. Later checks are compared with that one."
    return text + " The pin moves to it too." * bool(_pin_to_move(session, version))


def approve(session: Session, version: VersionRow, gate: Gate, *, accepted: bool) -> None:
    """Hold later commits to a landed version, which is the baseline unless a later one is."""
    name, branch = version.name, version.target_branch
    version.approved = True
    current = update(session, version)
    if current and current is not version:
        code, message = (
            "baseline_kept",
            f"The baseline stays with {commits.label(current)}, which is later.",
        )
    else:
        code, message = "baseline_advanced", f"It became the baseline of {name.name} on {branch}."
        gate.became_baseline = True
    if accepted and gate.became_baseline and _pin_to_move(session, version):
        names.move_pin(session, None, name, branch, version)
        message += " The pin moved to it, since it was accepted."
    gate.notes.append(Notice(code=code, message=message))


def after_check(session: Session, check: VersionRow, gate: Gate) -> None:
    """Approve a landed version or take its approval away, by the outcome of its latest check."""
    version = check.original
    if check.run.state == "cancelled" or rechecks.accepted_at(rechecks.checks_of(session, version)):
        return
    if gate.outcome == "pass" or (gate.outcome == "undecided" and not check.run.rivals):
        approve(session, version, gate, accepted=gate.passed_under is not None)
        return
    if version.approved and gate.outcome == "error":
        return
    message = "It did not pass, so it did not become the baseline."
    if version.approved:
        version.approved = False
        update(session, version)
        message = "It did not pass this time, so later commits are no longer held to it."
    hint = f"`onnxlab accept {check.run_id} --reason '...'` would make it the baseline."
    gate.notes.append(
        Notice(code="baseline_kept", message=message, hint=hint * (gate.outcome == "undecided"))
    )
