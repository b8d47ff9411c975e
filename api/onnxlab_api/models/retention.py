"""Removes the files that nobody has used for long. Runs and results always stay."""

import logging
from datetime import timedelta

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from onnxlab.schema.runs import OPEN_STATES
from onnxlab.schema.samples import stored_refs
from onnxlab_api.context import Lab
from onnxlab_api.gate import commits, names
from onnxlab_api.models import files
from onnxlab_db.database import now
from onnxlab_db.tables import DataSetRow, FileRow, ModelRow, NameRow, RunRow, VersionRow

log = logging.getLogger(__name__)

ABANDONED_UPLOAD_S = 24 * 3600


def _of_name(session: Session, name: NameRow) -> set[str]:
    """Return the files that a name's next check or watch run will need."""
    hashes = files.of_samples({"files": name.real_samples} if name.real_samples else None)
    for baseline in names.baselines(session, name):
        branch = baseline.target_branch
        others = names.pinned(session, name, branch), commits.newest(session, baseline)
        for version in (baseline, *filter(None, others)):
            hashes |= files.of_model(version.run.model.manifest)
        hashes |= files.of_samples(baseline.run.real_samples)
    return hashes


def _needed(session: Session) -> set[tuple[int, str]]:
    """Return the files that must stay however old they are, each as a project's id and a hash."""
    needed: set[tuple[int, str]] = set()
    for model in session.scalars(select(ModelRow).filter_by(kept=True)):
        needed.update((model.project_id, sha256) for sha256 in files.of_model(model.manifest))
    for run in session.scalars(select(RunRow).where(RunRow.state.in_(OPEN_STATES))):
        needed.update((run.project_id, sha256) for sha256 in files.of_run(run))
    for due in session.scalars(select(VersionRow).where(VersionRow.recheck_due_at.is_not(None))):
        needed.update((due.run.project_id, sha256) for sha256 in files.of_run(due.run))
    for stored in session.scalars(select(DataSetRow)):
        needed.update((stored.project_id, ref["sha256"]) for ref in stored_refs(stored.files))
    for name in session.scalars(select(NameRow)).all():
        needed.update((name.project_id, sha256) for sha256 in _of_name(session, name))
    return needed


def expire(session: Session, keep: timedelta, project_id: int | None = None) -> list[FileRow]:
    """Take unused files from one project, or from all. After the commit, call `remove_unowned`."""
    needed = _needed(session)
    old = select(FileRow).where(FileRow.used_at < now(session) - keep)
    old = old if project_id is None else old.filter_by(project_id=project_id)
    expired = [row for row in session.scalars(old) if (row.project_id, row.sha256) not in needed]
    for row in expired:
        session.delete(row)
    return expired


def _orphans(lab: Lab, keep: timedelta) -> set[str]:
    """Return old files that no project owns. New ones may be of a lab that is being restored.

    Those from before the lab's first model are not its own. A server that is started on a wrong or
    an empty database would otherwise delete the real lab's files.
    """
    with lab.database.read() as session:
        owned = set(session.scalars(select(FileRow.sha256)))
        first_at = session.scalar(select(func.min(ModelRow.created_at)))
        age = now(session) - (first_at or now(session))
    if age <= keep or not (unknown := set(lab.store.older_than(keep.total_seconds())) - owned):
        return set()
    return unknown - set(lab.store.older_than(age.total_seconds()))


def remove_unowned(lab: Lab, hashes: set[str]) -> None:
    """Delete from the store those of these files that no project has any more."""
    removed = 0
    for sha256 in hashes:
        with lab.database.write() as session:
            if not session.scalar(select(FileRow.sha256).filter_by(sha256=sha256).limit(1)):
                lab.store.remove(sha256)
                removed += 1
    if removed:
        log.info("Removed unused files", extra={"fields": {"event": "swept", "files": removed}})


def sweep(lab: Lab) -> None:
    """Delete abandoned uploads, and the files that are past the lab's retention period."""
    lab.store.drop_unfinished(ABANDONED_UPLOAD_S)
    if lab.keep_files is None:
        return
    files.check_store(lab)
    with lab.database.write() as session:
        expired = {row.sha256 for row in expire(session, lab.keep_files)}
    remove_unowned(lab, expired | _orphans(lab, lab.keep_files))
