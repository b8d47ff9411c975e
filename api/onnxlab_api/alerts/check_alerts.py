"""The alerts that checks open: one for each version that made its target branch worse."""

from sqlalchemy import Select, select
from sqlalchemy.orm import Session

from onnxlab.report.lab.alerts import increase_headline
from onnxlab.schema.alerts import UNRESOLVED, NewAlert
from onnxlab.schema.gate import Acceptance
from onnxlab.schema.runs import Run
from onnxlab_api.alerts import findings, lifecycle
from onnxlab_api.alerts.findings import Blame, blame_for
from onnxlab_api.gate import commits, rechecks
from onnxlab_api.runs import documents
from onnxlab_db.tables import RunRow, VersionRow
from onnxlab_db.tables.alerts import AlertRow

_HEADLINES = {
    "slower": "is slower",
    "slower_than_pinned": "is slower than its pinned baseline",
    "over_budget": "is over its budget",
    "cell_lost": "no longer runs everywhere",
    "wrong_outputs": "gives wrong outputs",
    "drift": "gives outputs that have drifted",
    "quality": "has lost quality",
}


def _alerts_on_branch(version: VersionRow) -> Select[AlertRow]:
    """Select the alerts that checks opened on a version's target branch, in commit order."""
    query = select(AlertRow).join(AlertRow.version).order_by(VersionRow.position)
    branch = VersionRow.target_branch == version.target_branch
    return query.where(AlertRow.name_id == version.name_id, branch)


def _unresolved(session: Session, version: VersionRow) -> list[AlertRow]:
    return [*session.scalars(_alerts_on_branch(version).where(AlertRow.state.in_(UNRESOLVED)))]


def _position(alert: AlertRow) -> int:
    return commits.position_of(alert.version)


def _cause(version: VersionRow) -> str:
    return f"check:{version.target_branch}:{version.run.model.digest}"


def evidence_of(session: Session, alert: AlertRow) -> VersionRow:
    """Return the failed check that an alert reports, which may be later than what it blames."""
    check = session.get_one(RunRow, alert.document["run"]).version
    assert check
    return check


def _new_alert(run: Run, blame: Blame) -> NewAlert:
    version, worst = blame.version, (found := findings.worst_first(run))[0]
    headline = _HEADLINES.get(worst.rule, "fails its check")
    if worst.increase:
        headline = increase_headline(worst.increase)
        headline += " than its pinned baseline" * (worst.rule == "increased_since_pinned")
    message = worst.message
    if run.version and run.version.commit and run.version.commit != version.commit:
        message += f" This was measured on the later commit {run.version.commit[:12]}."
    return NewAlert(
        **dict(worst) | {"message": message},
        cause=_cause(version),
        title=f"{version.name.name} {headline} on {version.target_branch}",
        commit=version.commit,
        after_commit=blame.after_commit,
        repository=version.repository,
        run=run.id,
        findings=found,
    )


def _close_if_mended(session: Session, alert: AlertRow, version: VersionRow, run: Run) -> None:
    failed = documents.run(session, evidence_of(session, alert).run)
    gone, passed = findings.are_gone(failed, run), run.gate and run.gate.outcome == "pass"
    if passed and not gone and run.gate and (approval := run.gate.passed_under):
        lifecycle.close(session, alert, "accepted", approval.reason, approval.by)
    elif passed or gone:
        what = "passed" if passed else "no longer shows it"
        lifecycle.close(
            session, alert, "resolved", f"The check of {commits.label(version)} {what}."
        )


def _duplicate(
    session: Session, run: Run, blame: Blame, own: AlertRow | None = None
) -> AlertRow | None:
    """Return another unresolved alert for the same model, or for a failure that this inherited."""
    place, inherited = commits.position_of(blame.version), not findings.has_own_failures(run)
    for alert in _unresolved(session, blame.version):
        same = alert.cause == _cause(blame.version) or (inherited and _position(alert) <= place)
        if same and alert is not own:
            return alert
    return None


def _is_repeat(session: Session, version: VersionRow) -> bool:
    """Return whether another check of the same commit has an alert. Each export may differ."""
    query = _alerts_on_branch(version).where(
        VersionRow.commit == version.commit, VersionRow.id != version.id
    )
    return bool(version.commit and session.scalar(query))


def _is_mended(session: Session, version: VersionRow, run: Run) -> bool:
    """Return whether a later commit, which arrived first, has already mended the branch."""
    for later in commits.after(session, version):
        checks = rechecks.checks_of(session, later)
        follows = commits.is_built_on(session, later, version)
        if (follows and not rechecks.is_outdated(session, later)) and (
            later.approved or findings.are_gone(run, documents.run(session, checks[-1].run))
        ):
            return True
    return False


def _open(session: Session, check: VersionRow, run: Run) -> None:
    blame = blame_for(check, run)
    if not blame or _duplicate(session, run, blame) or _is_repeat(session, blame.version):
        return
    if not _is_mended(session, check.original, run):
        lifecycle.open_alert(session, check.name, _new_alert(run, blame), blame.version)


def _blame_again(session: Session, alert: AlertRow, check: VersionRow) -> None:
    """Update an alert from a failed check, and from what is now known of the commits before it."""
    run = documents.run(session, check.run)
    if (blame := blame_for(check, run)) is None:
        lifecycle.close(session, alert, "resolved", "The same model has passed another check.")
    elif duplicate := _duplicate(session, run, blame, alert):
        why = f"It came with an earlier commit, which has the alert {duplicate.id}."
        lifecycle.close(session, alert, "resolved", why)
    else:
        new = _new_alert(run, blame)
        alert.version, alert.cause = blame.version, new.cause
        alert.document = new.model_dump(mode="json")


def after_check(session: Session, check: VersionRow, run: Run) -> None:
    """Open, close and correct alerts once a landed version's check has ended.

    Call this after the baseline has moved, if the check moves it.
    """
    version = check.original
    place, failed = commits.position_of(version), run.gate and run.gate.outcome == "fail"
    if failed and version.approved:  # The version was accepted while the lab checked it again.
        return
    if not rechecks.is_outdated(session, version):
        for alert in _unresolved(session, version):
            if alert.version and commits.are_matrix_jobs(alert.version, version):
                continue
            if _position(alert) < place or (_position(alert) == place and not failed):
                _close_if_mended(session, alert, version, run)
    if failed and all(alert.version is not version for alert in _unresolved(session, version)):
        _open(session, check, run)
    for alert in reversed(_unresolved(session, version)):
        if alert.version is version and failed:
            _blame_again(session, alert, check)
        elif _position(alert) >= place:
            _blame_again(session, alert, evidence_of(session, alert))
    blame = blame_for(check, run) if failed else None
    for suspect in blame.suspects if blame and blame.suspects[1:] else ():
        rechecks.request_recheck(session, suspect)


def after_acceptance(session: Session, version: VersionRow, acceptance: Acceptance) -> None:
    """Close the alerts of an accepted landed version, and those whose failures it inherited."""
    for alert in _unresolved(session, version):
        if _position(alert) <= commits.position_of(version) or alert.cause == _cause(version):
            lifecycle.close(session, alert, "accepted", acceptance.reason, acceptance.by)
