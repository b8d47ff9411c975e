"""Queues watch runs: on schedule, on request, and to settle a change point.

All of this follows from rows, and writers take turns, so any number of replicas queue each run
once.
"""

from datetime import timedelta

from sqlalchemy import select
from sqlalchemy.orm import Session

from onnxlab.errors import FILES_DAMAGED, OnnxlabError
from onnxlab.schema.document import Notice
from onnxlab.schema.runs import OPEN_STATES
from onnxlab.schema.series import UNSETTLED, WatchRuns
from onnxlab_api.context import Lab
from onnxlab_api.gate import names
from onnxlab_api.runs import documents, submission
from onnxlab_api.runs.dispatch import dispatch
from onnxlab_api.watch import alerting, identity
from onnxlab_api.watch.review import PAUSE
from onnxlab_db.database import now
from onnxlab_db.tables import NameRow, ReferenceRow, RunRow, VersionRow
from onnxlab_db.tables.series import ChangePointRow, ScheduleRow, SeriesRow, WatchRunRow

_MAX_TRIES = 4
_LONGEST_WAIT_S = 1800
"""A pool that is offline holds up the points of the others for this long at most."""


def _needs_interleaved_point(change: ChangePointRow) -> bool:
    """Return whether a step needs an interleaved point, and has no version to be compared with."""
    alerting.adopt_acceptance(change)
    is_step = change.state in UNSETTLED and change.direction != "stopped"
    return (
        is_step
        and not change.base_version
        and identity.timing_of_series(change.series) == "interleaved"
    )


class _WatchRunQueuer:
    """Queues the watch runs of one transaction, and lists them in `new`."""

    def __init__(self, lab: Lab, session: Session) -> None:
        self._lab, self._session = lab, session
        self.new: list[RunRow] = []

    def _open_run(self, version: VersionRow, base: VersionRow | None) -> RunRow | None:
        is_open = select(RunRow.id).filter_by(kind="watch").where(RunRow.state.in_(OPEN_STATES))
        query = select(WatchRunRow).where(WatchRunRow.run_id.in_(is_open)).join(WatchRunRow.version)
        query = query.filter_by(name_id=version.name_id, target_branch=version.target_branch)
        for run in (row.run for row in self._session.scalars(query)):
            same = [reference.version_id for reference in run.rivals] == ([base.id] if base else [])
            if same and (run.transient or not self._lab.transient):
                return run
        return None

    def enqueue(self, version: VersionRow, base: VersionRow | None) -> RunRow:
        spec, check = names.spec_of(version), version.run
        spec.priority, spec.wait_s = "sweep", min(spec.wait_s, _LONGEST_WAIT_S)
        request = submission.request_again(check, "watch", spec)
        if base:
            spec.effort = "normal" if spec.effort == "quick" else spec.effort
            given = {"model": base.run.model, "file_name": base.run.file_name, "version": base}
            request.rivals.append(ReferenceRow(side="base", **given))
        run = submission.enqueue(self._lab, self._session, request)
        self._session.add(WatchRunRow(run=run, version=version))
        self.new.append(run)
        return run

    def measure(self, version: VersionRow, base: VersionRow | None = None) -> RunRow | Notice:
        """Return the open run that measures this, or queue one, or say why that failed."""
        try:
            return self._open_run(version, base) or self.enqueue(version, base)
        except OnnxlabError as error:
            where = f"The baseline of {version.target_branch} was not measured."
            return Notice(code=error.code, message=f"{where} {error.message}", hint=error.hint)

    def measure_name(self, name: NameRow) -> list[RunRow | Notice]:
        """Measure each baseline alone, and against itself where only that can settle a step."""
        query = select(ChangePointRow).where(ChangePointRow.state.in_(UNSETTLED))
        query = query.join(ChangePointRow.series).where(SeriesRow.name_id == name.id)
        changes = self._session.scalars(query)
        paired = {
            change.series.target_branch for change in changes if _needs_interleaved_point(change)
        }
        if baselines := names.baselines(self._session, name):
            alone = [self.measure(version) for version in baselines]
            return alone + [self.measure(v, v) for v in baselines if v.target_branch in paired]
        hint = f"A check on its target branch makes one: onnxlab check MODEL --name {name.name}"
        return [Notice(code="no_baseline", message=f"{name.name} has no baseline.", hint=hint)]

    def settle(self, change: ChangePointRow) -> RunRow | None:
        """Queue the run that could settle a change point.

        Once its tries are used up, a change point waits for the points that come anyway.
        """
        alerting.adopt_acceptance(change)
        series, change.due_at = change.series, None
        version = names.baseline(self._session, series.name, series.target_branch)
        if version is None or change.state not in UNSETTLED:
            return None
        base = version if _needs_interleaved_point(change) else change.base_version
        outcome = self.measure(version, base) if change.tries < _MAX_TRIES else None
        gone = isinstance(outcome, Notice) and outcome.code in ("files_removed", FILES_DAMAGED)
        if change.base_version and (outcome is None or gone):
            change.base_version, change.tries = None, 0  # The series alone must decide.
            change.due_at = now(self._session) if change.state == "suspected" else None
        elif outcome is not None:
            change.tries += isinstance(outcome, Notice) or outcome in self.new
            change.due_at = now(self._session) + PAUSE
        return outcome if isinstance(outcome, RunRow) else None


def enqueue_watch_run(lab: Lab, session: Session, version: VersionRow) -> RunRow:
    """Queue a watch run of one version alone. The caller commits, and then dispatches."""
    return _WatchRunQueuer(lab, session).enqueue(version, None)


def _due(session: Session) -> tuple[list[ScheduleRow], list[ChangePointRow]]:
    schedules = select(ScheduleRow).where(ScheduleRow.due_at <= now(session))
    changes = select(ChangePointRow).where(ChangePointRow.due_at <= now(session))
    return [*session.scalars(schedules.order_by(ScheduleRow.due_at))], [*session.scalars(changes)]


def queue_due(lab: Lab) -> None:
    """Queue the watch runs that are due. One run makes up for any number of missed times."""
    if lab.transient:
        return
    with lab.database.read() as session:
        if not any(_due(session)):
            return
    with lab.database.write() as session:
        queuer, (schedules, changes) = _WatchRunQueuer(lab, session), _due(session)
        for schedule in schedules:
            schedule.due_at, schedule.problem = (
                now(session) + timedelta(seconds=schedule.every_s),
                None,
            )
            for outcome in queuer.measure_name(schedule.name):
                if isinstance(outcome, Notice):
                    schedule.problem = outcome.model_dump()
                else:
                    schedule.last_run_id = outcome.id
        for change in changes:
            queuer.settle(change)
    dispatch(lab)


def measure_now(lab: Lab, project_id: int, name: str) -> WatchRuns:
    """Queue runs of a name's baselines, and the comparisons that its change points wait for."""
    with lab.database.write() as session:
        queuer, row = _WatchRunQueuer(lab, session), names.find_name(session, project_id, name)
        query = select(ChangePointRow).where(ChangePointRow.due_at.is_not(None))
        query = query.join(ChangePointRow.series).where(SeriesRow.name_id == row.id)
        waiting = [change for change in session.scalars(query) if change.base_version]
        outcomes = [*map(queuer.settle, waiting), *queuer.measure_name(row)]
        runs = dict.fromkeys(outcome for outcome in outcomes if isinstance(outcome, RunRow))
        found = WatchRuns(
            runs=[documents.run(session, run) for run in runs],
            already_open=[run.id for run in runs if run not in queuer.new],
            problems=[outcome for outcome in outcomes if isinstance(outcome, Notice)],
        )
    dispatch(lab)
    return found
