"""The locks with which uploads, submissions, offers, claims and completions run side by side.

Every other writer runs alone (see `Database.write`). These change only the following rows:

- A run's own, from its jobs down to its results: under the run's lock.
- A name's versions, acceptances, series and alerts, and the runs of its checks and its watch: under
  the name's lock, which stands for those runs' own, since one's end changes the others.
- A project's files, and its new models, runs and names: under the project's lock.
- Files that enter the store, which all projects share: under `STORE`.
- A model's latest results: under a lock on the model's row.
- Offers: under `OFFERS`, skipping any job whose row another writer holds.
- Filter values, the latest latencies and when a project was served: each in one statement that
  depends on no earlier read.

A writer takes its named locks together as it begins. A completion then takes the rows of models, of
filter values and of latencies, in that order and each kind sorted, so no two wait for each other.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session, aliased

from onnxlab_api.context import Lab
from onnxlab_db.tables import AttemptRow, FormerNameRow, JobRow, NameRow, RunRow, VersionRow
from onnxlab_db.tables.series import WatchRunRow

OFFERS = "offers"
STORE = "store"

Finder = Callable[[Session], list[str]]
"""Reads which locks a writer needs."""

_Check = aliased(VersionRow)
_RUNS = (
    select(RunRow.id, RunRow.project_id, RunRow.repeat_of_id, NameRow.name)
    .join(RunRow.jobs)
    .outerjoin(_Check, _Check.run_id == RunRow.id)
    .outerjoin(WatchRunRow, WatchRunRow.run_id == RunRow.id)
    .outerjoin(VersionRow, VersionRow.id == func.coalesce(_Check.id, WatchRunRow.version_id))
    .outerjoin(VersionRow.name)
)


def _of_name(project_id: int, name: str) -> str:
    return f"name {project_id} {name}"


def of_project(project_id: int) -> str:
    """Return the lock for adding a project's files and models, and for noting their use."""
    return f"project {project_id}"


def _current_name(session: Session, project_id: int, name: str) -> str:
    former = select(NameRow.name).join(FormerNameRow)
    former = former.where(FormerNameRow.project_id == project_id, FormerNameRow.name == name)
    return session.scalar(former) or name


def of_submission(project_id: int, *names: str) -> Finder:
    """Find the locks for submitting runs, which may be checks of these names."""

    def find(session: Session) -> list[str]:
        current = (_current_name(session, project_id, name) for name in names)
        return [of_project(project_id), *(_of_name(project_id, name) for name in current)]

    return find


def _of_run(job: ColumnElement[bool]) -> Finder:
    """Find a run's lock.

    A repeat gets none, and so runs alone: it settles the results of models that it did not measure.
    """

    def find(session: Session) -> list[str]:
        run = session.execute(_RUNS.where(job)).first()
        if run is None or run.repeat_of_id:
            return []
        return [_of_name(run.project_id, run.name) if run.name else f"run {run.id}"]

    return find


def of_job(job_id: str) -> Finder:
    """Find the locks for claiming a job."""
    return _of_run(JobRow.id == job_id)


def of_attempt(attempt_id: str) -> Finder:
    """Find the locks for completing an attempt."""
    return _of_run(JobRow.id.in_(select(AttemptRow.job_id).filter_by(id=attempt_id)))


@contextmanager
def writing(lab: Lab, find: Finder) -> Iterator[Session]:
    """Open a write under the locks that `find` names.

    A name may be renamed while the writer waits for its lock, so they are found again once held.
    """
    with lab.database.read_without_snapshot() as session:
        needed = find(session)
    while True:
        with lab.database.write(*needed) as session:
            held, needed = needed, find(session)
            if held == needed:
                yield session
                return
