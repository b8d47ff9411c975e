"""Reads, waits for, cancels and accepts suites."""

import asyncio
import time

from sqlalchemy import select
from sqlalchemy.orm import Session

from onnxlab.errors import InputError, NotFoundError
from onnxlab.gate.suites import conclude_suite
from onnxlab.schema.document import Notice
from onnxlab.schema.names import Origin
from onnxlab.schema.runs import OPEN_STATES
from onnxlab.schema.suites import Suite, SuiteModel
from onnxlab_api.access.permissions import Caller
from onnxlab_api.context import Lab
from onnxlab_api.gate import acceptance
from onnxlab_api.runs import documents, states
from onnxlab_api.runs.dispatch import dispatching
from onnxlab_api.runs.service import wait_for_run
from onnxlab_api.suites.entries import Entry, entries_of
from onnxlab_api.suites.history import dropped_names
from onnxlab_db.database import now
from onnxlab_db.tables import RunRow, SuiteRow

_BAD_INPUT, _NOT_MEASURED = 2, 3
_REMOVED = Notice(code="check_removed", message="Its check has been removed from the lab.")
_CANCELLED = Notice(code="cancelled", message="The suite was cancelled.")


def _find(session: Session, project_id: int, suite_id: str) -> SuiteRow:
    suite = session.get(SuiteRow, suite_id)
    if suite is None or suite.project_id != project_id:
        hint = "A suite's id is at the foot of its report."
        raise NotFoundError("unknown_suite", f"There is no suite {suite_id!r}.", hint)
    return suite


def _deciding_runs(session: Session, entries: list[Entry]) -> list[RunRow]:
    """Return the checks that give the entries their outcomes, in the order of submission."""
    ids = [each.run for each in entries if each.run and each.decided_by_run]
    found = {run.id: run for run in session.scalars(select(RunRow).where(RunRow.id.in_(ids)))}
    return [found[each] for each in ids if each in found]


def _awaited(suite: SuiteRow, runs: list[RunRow]) -> RunRow | None:
    """Return a check that the suite still waits for, and if possible one that is running."""
    unfinished = [] if suite.cancelled_at else [run for run in runs if run.state in OPEN_STATES]
    return min(unfinished, key=lambda run: run.state != "running", default=None)


def _model(suite: SuiteRow, entry: Entry, run: RunRow | None) -> SuiteModel:
    model = SuiteModel(**{key: value for key, value in entry if key in SuiteModel.model_fields})
    if run:
        model.model = documents.run_summary(run).model
    if entry.error:
        model.outcome = "error"
        model.exit_status = _BAD_INPUT if entry.is_bad_input else _NOT_MEASURED
    elif not entry.decided_by_run:
        model.outcome, model.exit_status = "pass", 0
    elif run and run.gate:
        model.outcome, model.exit_status = run.gate["outcome"], run.gate["exit_status"]
    elif run is None or suite.cancelled_at:
        model.outcome, model.exit_status = "error", _NOT_MEASURED
        model.error = _CANCELLED if run else _REMOVED
    return model


def _is_superseded(run: RunRow) -> bool:
    errors = (job.error for job in run.jobs) if run.state == "cancelled" else ()
    return any(error and error["code"] == "superseded" for error in errors)


def _document(lab: Lab, session: Session, row: SuiteRow) -> Suite:
    entries = entries_of(row)
    runs = {run.id: run for run in _deciding_runs(session, entries)}
    awaited = _awaited(row, [*runs.values()])
    models = [_model(row, entry, runs.get(entry.run or "")) for entry in entries]
    for model in models:
        if (run := runs.get(model.run or "")) and (run is awaited or (run.gate and not awaited)):
            model.check = documents.run(session, run)
    suite = Suite(
        **dict(Origin.model_validate(row.source)),
        id=row.id,
        name=row.name,
        state="running",
        models=models,
        created_at=row.created_at,
        lab_url=None if lab.transient else lab.public_url,
    )
    if not awaited:
        cancelled = row.cancelled_at or any(map(_is_superseded, runs.values()))
        suite.state = "cancelled" if cancelled else "done"
        suite.dropped = dropped_names(session, row)
        conclude_suite(suite)
    return suite


def get_suite(lab: Lab, project_id: int, suite_id: str) -> Suite:
    with lab.database.read() as session:
        return _document(lab, session, _find(session, project_id, suite_id))


async def wait_for_suite(lab: Lab, project_id: int, suite_id: str, wait_s: float) -> Suite:
    """Return a suite once it has ended, or as it stands after `wait_s` seconds."""
    deadline = time.monotonic() + wait_s

    def awaited_id() -> str | None:
        with lab.database.read() as session:
            suite = _find(session, project_id, suite_id)
            run = _awaited(suite, _deciding_runs(session, entries_of(suite)))
            return run.id if run else None

    while (left_s := deadline - time.monotonic()) > 0 and (
        run_id := await asyncio.to_thread(awaited_id)
    ):
        await wait_for_run(lab, project_id, run_id, left_s)
    return await asyncio.to_thread(get_suite, lab, project_id, suite_id)


def cancel_suite(lab: Lab, project_id: int, suite_id: str) -> Suite:
    """Cancel a suite's own checks, but none of an earlier commit. An ended suite stays as it is."""
    with dispatching(lab) as session:
        suite = _find(session, project_id, suite_id)
        runs = _deciding_runs(session, entries := entries_of(suite))
        if _awaited(suite, runs):
            suite.cancelled_at = now(session)
            for run in _deciding_runs(session, [each for each in entries if not each.unchanged]):
                states.cancel(run, now(session))
        run_ids = [run.id for run in runs]
    for run_id in run_ids:
        lab.run_waiters.announce(run_id)
    return get_suite(lab, project_id, suite_id)


def accept_suite(lab: Lab, caller: Caller, suite_id: str, reason: str) -> Suite:
    """Accept each failed check of a suite that can be accepted. If none can, say why."""
    caller.require_advancing("accept a slowdown")
    with lab.database.write() as session:
        suite = _find(session, caller.project_id, suite_id)
        runs, refusals = _deciding_runs(session, entries_of(suite)), []
        if _awaited(suite, runs):
            message = f"The suite {suite.id} is still running."
            raise InputError("nothing_to_accept", message, "Accept it once it has ended.")
        failed = [
            run.version for run in runs if run.version and run.gate and run.gate["exit_status"] == 1
        ]
        for check in failed:
            try:
                with session.begin_nested():
                    acceptance.accept_version(session, caller, check, reason)
            except InputError as error:
                message = f"{check.name.name}: {error.message}"
                refusals.append(InputError(error.code, message, error.hint))
        if not failed:
            message = f"No model of the suite {suite.id} failed, so there is nothing to accept."
            raise InputError("nothing_to_accept", message)
        if len(refusals) == len(failed):
            raise refusals[0]
    return get_suite(lab, caller.project_id, suite_id)


def withdraw_suite(lab: Lab, caller: Caller, suite_id: str) -> Suite:
    """Take back the acceptances of a suite's checks."""
    caller.require_advancing("withdraw an acceptance")
    for model in get_suite(lab, caller.project_id, suite_id).models:
        if (check := model.check) and check.gate and check.gate.acceptance:
            acceptance.withdraw(lab, caller, check.id)
    return get_suite(lab, caller.project_id, suite_id)
