"""Queues watch runs: on schedule, on request, and to settle a change point or a new runtime.

All of this follows from rows, and writers take turns, so any number of replicas queue each run
once.
"""

from collections import defaultdict
from collections.abc import Iterable
from datetime import timedelta

from sqlalchemy import select
from sqlalchemy.orm import Session

from onnxlab.errors import FILES_DAMAGED, BusyError, InputError, OnnxlabError
from onnxlab.gate.cells import is_of_model
from onnxlab.schema.document import Notice
from onnxlab.schema.results import LATENCY
from onnxlab.schema.runs import OPEN_STATES
from onnxlab.schema.series import UNSETTLED, WatchRuns
from onnxlab.schema.spec import Spec
from onnxlab_api.context import Lab
from onnxlab_api.gate import names
from onnxlab_api.runs import documents, submission
from onnxlab_api.runs.dispatch import dispatch
from onnxlab_api.watch import alerting, identity, runtime_changes
from onnxlab_api.watch.review import PAUSE, floor_pct
from onnxlab_db.database import now
from onnxlab_db.tables import NameRow, ReferenceRow, RunRow, VersionRow
from onnxlab_db.tables.series import (
    ChangePointRow,
    RuntimeChangeRow,
    ScheduleRow,
    SeriesRow,
    WatchRunRow,
)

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
        and not is_of_model(change.metric)
        and identity.timing_of_series(change.series) == "interleaved"
    )


def _watch_spec(version: VersionRow, *, compares: bool) -> Spec:
    spec = names.spec_of(version)
    spec.priority, spec.wait_s = "sweep", min(spec.wait_s, _LONGEST_WAIT_S)
    if compares and spec.effort == "quick":  # That decides nothing.
        spec.effort = "normal"
    return spec


def _as_base(version: VersionRow) -> ReferenceRow:
    return ReferenceRow(side="base", model=version.run.model, file_name=version.run.file_name)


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
        spec = _watch_spec(version, compares=bool(base))
        # A comparison waits for the verdicts on those metrics that it is to settle.
        query = select(ChangePointRow.metric).where(ChangePointRow.state.in_(UNSETTLED))
        query = query.filter_by(direction="slower").where(ChangePointRow.metric != LATENCY)
        asked = self._session.scalars(query.filter_by(base_version_id=base.id)) if base else ()
        spec.max_increase_pct |= {key: floor_pct(spec, key) for key in asked}
        request = submission.request_again(version.run, "watch", spec)
        if base:
            request.rivals.append(reference := _as_base(base))
            reference.version = base
        return self._submit(request, version)

    def _submit(self, request: submission.Request, version: VersionRow) -> RunRow:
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
        if change.state == "suspected" and change.divides and (outcome is None or gone):
            change.state = "dismissed"  # A check measured it, and nothing can confirm that.
        elif change.base_version and (outcome is None or gone):
            change.base_version, change.tries = None, 0  # The series alone must decide.
            change.due_at = now(self._session) if change.state == "suspected" else None
        elif outcome is not None:
            change.tries += isinstance(outcome, Notice) or outcome in self.new
            change.due_at = now(self._session) + PAUSE
        return outcome if isinstance(outcome, RunRow) else None

    def _compare_versions(self, changes: list[RuntimeChangeRow]) -> RunRow | str:
        """Queue one comparison for cells that had the same change of runtime, or say why not."""
        series = changes[0].series
        version = names.baseline(self._session, series.name, series.target_branch)
        if not (version and (host := runtime_changes.host_with_both(self._session, changes[0]))):
            return "" if version else "The name has no baseline."
        spec = runtime_changes.spec_for(_watch_spec(version, compares=True), changes, host)
        request = submission.request_again(version.run, "compare", spec)
        request.rivals.append(_as_base(version))
        return self._submit(request, version)

    def compare_runtimes(self, changes: Iterable[RuntimeChangeRow]) -> list[RunRow]:
        """Return the runs that compare each change's two versions, and queue those that lack."""
        runs, alike = [], defaultdict(list)
        for change in changes:
            change.due_at, run, series = now(self._session) + PAUSE, change.run, change.series
            if run and run.state in OPEN_STATES and (run.transient or not self._lab.transient):
                runs.append(run)
            elif change.tries >= _MAX_TRIES:
                runtime_changes.give_up(change, change.problem)
            else:
                place = series.name_id, series.target_branch, series.pool
                versions = series.configuration["runtime"], change.before, change.after
                alike[place, versions].append(change)
        for group in alike.values():
            try:
                outcome = self._compare_versions(group)
            except OnnxlabError as error:  # As with a full queue, which may have room later.
                for change in group:
                    change.problem = error.message
                    change.tries += not isinstance(error, BusyError)
                continue
            for change in group:
                if isinstance(outcome, str):
                    runtime_changes.give_up(change, outcome)
                else:
                    change.run, change.tries = outcome, change.tries + 1
                    runs.append(outcome)
        return runs


def enqueue_watch_run(lab: Lab, session: Session, version: VersionRow) -> RunRow:
    """Queue a watch run of one version alone. The caller commits, and then dispatches."""
    return _WatchRunQueuer(lab, session).enqueue(version, None)


def _due(
    session: Session,
) -> tuple[list[ScheduleRow], list[ChangePointRow], list[RuntimeChangeRow]]:
    schedules = select(ScheduleRow).where(ScheduleRow.due_at <= now(session))
    changes = select(ChangePointRow).where(ChangePointRow.due_at <= now(session))
    runtimes = select(RuntimeChangeRow).where(RuntimeChangeRow.due_at <= now(session))
    schedules = schedules.where(ScheduleRow.name_id.in_(names.IN_USE)).order_by(ScheduleRow.due_at)
    watched = SeriesRow.name_id.in_(names.IN_USE)
    changes = changes.where(ChangePointRow.series.has(watched))
    runtimes = runtimes.where(RuntimeChangeRow.series.has(watched))
    return [*session.scalars(schedules)], [*session.scalars(changes)], [*session.scalars(runtimes)]


def queue_due(lab: Lab) -> None:
    """Queue the watch runs that are due. One run makes up for any number of missed times."""
    if lab.transient:
        return
    with lab.database.read() as session:
        if not any(_due(session)):
            return
    with lab.database.write() as session:
        queuer, (schedules, changes, runtimes) = _WatchRunQueuer(lab, session), _due(session)
        queuer.compare_runtimes(runtimes)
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


def measure_now(lab: Lab, project_id: int, name: str, *, runtimes_only: bool = False) -> WatchRuns:
    """Queue runs of a name's baselines, and the comparisons that its series wait for."""
    with lab.database.write() as session:
        queuer, row = _WatchRunQueuer(lab, session), names.find_name(session, project_id, name)
        if row.archived_at:
            why = names.archived_notice(row, "it is not measured")
            raise InputError(why.code, why.message, why.hint)
        pending = select(RuntimeChangeRow).where(RuntimeChangeRow.due_at.is_not(None))
        pending = pending.join(RuntimeChangeRow.series).where(SeriesRow.name_id == row.id)
        outcomes: list[RunRow | Notice | None] = [
            *queuer.compare_runtimes(session.scalars(pending).all())
        ]
        if not runtimes_only:
            query = select(ChangePointRow).where(ChangePointRow.due_at.is_not(None))
            query = query.join(ChangePointRow.series).where(SeriesRow.name_id == row.id)
            waiting = [change for change in session.scalars(query) if change.base_version]
            outcomes += [*map(queuer.settle, waiting), *queuer.measure_name(row)]
        runs = dict.fromkeys(outcome for outcome in outcomes if isinstance(outcome, RunRow))
        found = WatchRuns(
            runs=[documents.run(session, run) for run in runs],
            already_open=[run.id for run in runs if run not in queuer.new],
            problems=[outcome for outcome in outcomes if isinstance(outcome, Notice)],
        )
    dispatch(lab)
    return found
