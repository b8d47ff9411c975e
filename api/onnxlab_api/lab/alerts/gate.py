"""The alerts that checks open: one for each version that made its target branch worse."""

from sqlalchemy import ColumnElement, and_, select
from sqlalchemy.orm import Session

from onnxlab.alerts import UNRESOLVED, NewAlert
from onnxlab.gate.documents import Acceptance
from onnxlab.runs import OPEN_STATES, Run
from onnxlab_api.lab import documents
from onnxlab_api.lab.alerts import findings, lifecycle
from onnxlab_db.tables import RunRow, VersionRow
from onnxlab_db.tables.alerts import AlertRow

_HEADLINES = {
    "slower": "is slower",
    "slower_than_pinned": "is slower than its pinned baseline",
    "over_budget": "is over its budget",
    "cell_lost": "no longer runs everywhere",
    "wrong_outputs": "gives wrong outputs",
    "drift": "gives outputs that have drifted",
}


def _beside(version: VersionRow) -> ColumnElement[bool]:
    same_branch = VersionRow.target_branch == version.target_branch
    return and_(VersionRow.name_id == version.name_id, same_branch, VersionRow.landed)


def _cause(version: VersionRow) -> str:
    return f"check:{version.target_branch}:{version.run.model.digest}"


def _label(version: VersionRow) -> str:
    return f"commit {version.commit[:12]}" if version.commit else f"run {version.run_id}"


def _unresolved(session: Session, version: VersionRow) -> list[tuple[AlertRow, VersionRow]]:
    query = select(AlertRow, VersionRow).join(AlertRow.version).order_by(VersionRow.id)
    query = query.where(_beside(version), AlertRow.state.in_(UNRESOLVED))
    return [(alert, opener) for alert, opener in session.execute(query)]


def _settle(session: Session, alert: AlertRow, failed: Run, version: VersionRow, run: Run) -> None:
    gone, passed = findings.are_gone(failed, run), run.gate and run.gate.outcome == "pass"
    if passed and not gone and run.gate and (approval := run.gate.passed_under):
        lifecycle.close(session, alert, "accepted", approval.reason, approval.by)
    elif passed or gone:
        why = f"The check of {_label(version)} {'passed' if passed else 'no longer shows it'}."
        lifecycle.close(session, alert, "resolved", why)


def _is_known(session: Session, version: VersionRow) -> bool:
    """A commit's bytes may differ from one export to the next."""
    query = select(AlertRow.id).join(AlertRow.version).where(_beside(version))
    return bool(version.commit and session.scalar(query.where(VersionRow.commit == version.commit)))


def _is_overtaken(session: Session, version: VersionRow, run: Run) -> bool:
    """Checks end in any order, so a later one may have mended the branch already."""
    later = session.scalars(select(VersionRow).where(_beside(version), VersionRow.id > version.id))
    return any(
        each.baseline_since or findings.are_gone(run, documents.run(session, each.run))
        for each in later.all()
    )


def _is_unreported(session: Session, version: VersionRow, run: Run) -> bool:
    """It fails for what it inherited, from a check that was cancelled or undecided."""
    earlier = select(VersionRow.id).join(VersionRow.run).where(VersionRow.id < version.id)
    pending = session.scalar(earlier.where(_beside(version), RunRow.state.in_(OPEN_STATES)))
    failed = run.gate is not None and run.gate.outcome == "fail"
    return failed and not pending and not _unresolved(session, version)


def _new_alert(version: VersionRow, run: Run) -> NewAlert:
    worst = (found := findings.worst_first(run))[0]
    headline = _HEADLINES.get(worst.rule, "fails its check")
    return NewAlert(
        **dict(worst),
        cause=_cause(version),
        title=f"{version.name.name} {headline} on {version.target_branch}",
        commit=version.commit,
        repository=version.repository,
        run=run.id,
        findings=found,
    )


def after_check(session: Session, version: VersionRow, run: Run) -> None:
    """When a landed version's check has ended, and the baseline has moved if it was to."""
    for alert, opener in _unresolved(session, version):
        if opener.id < version.id:
            _settle(session, alert, documents.run(session, opener.run), version, run)
    if (findings.has_own_failures(run) or _is_unreported(session, version, run)) and not (
        _is_known(session, version) or _is_overtaken(session, version, run)
    ):
        lifecycle.open_alert(session, version.name, _new_alert(version, run), version)


def after_acceptance(session: Session, version: VersionRow, acceptance: Acceptance) -> None:
    """What a landed version inherited is accepted with it."""
    for alert, opener in _unresolved(session, version):
        if opener.id <= version.id or alert.cause == _cause(version):
            lifecycle.close(session, alert, "accepted", acceptance.reason, acceptance.by)
