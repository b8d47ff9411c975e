"""Says what a name's badge shows, and makes a badge public.

A public badge's address holds a random key, which shows that one badge and opens nothing else.
"""

import secrets
from datetime import datetime, timedelta

from sqlalchemy import or_, select
from sqlalchemy.orm import Session

from onnxlab.errors import NotFoundError
from onnxlab.report.badge import Badge
from onnxlab.report.lab.commit_checks import status_cell
from onnxlab.report.table import Cell
from onnxlab.schema.alerts import UNRESOLVED
from onnxlab.schema.commit_checks import WORST_FIRST
from onnxlab.schema.names import DEFAULT_TARGET_BRANCH, NameInfo
from onnxlab.schema.tokens import ANYONE
from onnxlab_api.access import audit
from onnxlab_api.access.permissions import Caller, open_project
from onnxlab_api.context import Lab
from onnxlab_api.gate import commit_checks, commits, names, rechecks
from onnxlab_api.suites.entries import Entry, entries_of
from onnxlab_db.database import now
from onnxlab_db.tables import FormerNameRow, NameRow, SuiteRow, VersionRow
from onnxlab_db.tables.alerts import AlertRow
from onnxlab_db.tables.series import WatchRunRow

FRESH_FOR = timedelta(days=30)
"""A pass that is older than this is shown with its date, and not in green."""
_MOST_SUITES = 50


def _default_branch(session: Session, name: NameRow) -> str:
    query = select(VersionRow.target_branch).filter_by(name_id=name.id, landed=True).distinct()
    branches = session.scalars(query).all()
    return branches[0] if len(branches) == 1 else DEFAULT_TARGET_BRANCH


def _checks_of_newest(session: Session, newest: VersionRow) -> list[VersionRow]:
    """Return the checks that count for a branch's newest version: its own and its matrix jobs'."""
    query = select(VersionRow).filter_by(name_id=newest.name_id, commit=newest.commit, landed=True)
    query = query.filter_by(target_branch=newest.target_branch)
    versions = session.scalars(query).all() if newest.commit else [newest]
    alike = (each for each in versions if each.run.model_id == newest.run.model_id)
    return commit_checks.deciding(c for each in alike for c in rechecks.checks_of(session, each))


def _has_alert(session: Session, name: NameRow, branch: str) -> bool:
    """Return whether a check or a watch run of this branch has left an unresolved alert."""
    alerts = select(AlertRow).filter_by(name_id=name.id).where(AlertRow.state.in_(UNRESOLVED))
    runs = [alert.document["run"] for alert in session.scalars(alerts)]
    watched = select(WatchRunRow.version_id).where(WatchRunRow.run_id.in_(runs))
    query = select(VersionRow.id).filter_by(name_id=name.id, target_branch=branch)
    query = query.where(or_(VersionRow.run_id.in_(runs), VersionRow.id.in_(watched)))
    return bool(runs and session.scalar(query.limit(1)))


def _later_entry(session: Session, newest: VersionRow) -> tuple[Entry, datetime] | None:
    """Return what the last suite since a branch's newest version says of its name, and when.

    A suite adds no version for a model that is unchanged, or that did not reach the lab.
    """
    name, earlier = newest.name, commits.ancestry_of(newest).contained
    known = {name.name, *session.scalars(select(FormerNameRow.name).filter_by(name_id=name.id))}
    query = select(SuiteRow).filter_by(project_id=name.project_id, landed=True)
    query = query.filter_by(target_branch=newest.target_branch)
    query = query.where(SuiteRow.created_at > newest.run.created_at)
    suites = session.scalars(query.order_by(SuiteRow.created_at.desc()).limit(_MOST_SUITES))
    later = (suite for suite in suites if suite.built_commit not in earlier)
    found = ((e, suite.created_at) for suite in later for e in entries_of(suite) if e.name in known)
    return next(found, None)


def _status(session: Session, name: NameRow, branch: str) -> Cell:
    if name.archived_at:
        return Cell("archived", tone="quiet")
    landed = select(VersionRow).filter_by(name_id=name.id, target_branch=branch)
    landed = landed.where(VersionRow.position.is_not(None)).order_by(VersionRow.position.desc())
    if (newest := session.scalar(landed.limit(1))) is None:
        return Cell("not checked", tone="quiet")
    checks = _checks_of_newest(session, newest)
    status = min(map(commit_checks.status_of, checks), key=WORST_FIRST.index)
    ended = min(each.run.ended_at or now(session) for each in checks)
    entry, since = _later_entry(session, newest) or (None, ended)
    if entry and entry.error:
        status = min(status, "not_measured", key=WORST_FIRST.index)
    elif entry and entry.stands_on == newest.run_id:
        ended = since
    if status != "failed" and _has_alert(session, name, branch):
        return Cell("alert", tone="error")
    if newest.recheck_due_at and rechecks.is_outdated(session, newest):
        return status_cell("checking")
    shown = status_cell(status)
    if shown.tone == "best" and ended < now(session) - FRESH_FOR:
        return Cell(f"{shown.text} on {ended:%Y-%m-%d}", tone="quiet")
    return shown


def _badge(session: Session, name: NameRow, branch: str | None) -> Badge:
    status = _status(session, name, branch or _default_branch(session, name))
    return Badge(name.name, status.text, status.tone)


def of_name(lab: Lab, project_id: int, name: str, branch: str | None) -> Badge:
    with lab.database.read() as session:
        return _badge(session, names.find_name(session, project_id, name), branch)


def of_key(lab: Lab, key: str, branch: str | None) -> Badge:
    with lab.database.read() as session:
        if name := session.scalar(select(NameRow).filter_by(badge_key=key)):
            return _badge(session, name, branch)
    hint = "The name's page has its current address, if it is public."
    raise NotFoundError("unknown_badge", "There is no such badge.", hint)


def needs_token(lab: Lab, caller: Caller) -> bool:
    """Return whether the badges of the caller's project need a token, unless they are public."""
    with lab.database.read() as session:
        opened = open_project(session)
        return caller.id != ANYONE and not (opened and opened.id == caller.project_id)


def set_public(lab: Lab, caller: Caller, name: str, *, public: bool) -> NameInfo:
    """Give a badge a public address, or end that. One that was ended never works again."""
    with lab.database.write() as session:
        row = names.find_name(session, caller.project_id, name)
        if public != bool(row.badge_key):
            row.badge_key = secrets.token_hex(16) if public else None
            audit.record(session, caller, "badge_opened" if public else "badge_closed", row.name)
        return names.info(session, row)
