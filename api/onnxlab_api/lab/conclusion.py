"""What follows from a run's end, in the same transaction: its gate, the baseline, and alerts."""

from collections.abc import Iterator

from sqlalchemy.orm import Session

from onnxlab.document import Notice
from onnxlab.errors import listing
from onnxlab.gate.decision import decide
from onnxlab.gate.documents import Acceptance
from onnxlab.runs import Run
from onnxlab_api.lab import baselines, documents, history
from onnxlab_api.lab.alerts import gate as gate_alerts
from onnxlab_api.lab.watch import points
from onnxlab_db.tables import RunRow, VersionRow


def _overridden(version: VersionRow) -> Iterator[Notice]:
    policy = version.name.policy
    given = (key for key, value in version.overrides.items() if value not in (None, [], {}))
    if keys := [
        k for k in given if k != "budgets" and policy.get(k) not in (None, version.overrides[k])
    ]:
        message = f"This check overrode the name's policy in: {listing(keys)}."
        yield Notice(code="policy_overridden", message=message)


def _borrowed(session: Session, version: VersionRow, used: Acceptance | None) -> Iterator[Notice]:
    approved = session.get_one(RunRow, used.run) if used and version.landed else None
    if approved and approved.model_id != version.run.model_id:
        message = f"Its bytes are not those that were accepted in the run {approved.id}."
        hint = (
            "If it is not that change's merge, it has used an approval that was meant for another."
        )
        yield Notice(code="other_bytes_accepted", message=message, hint=hint)


def _unwatched(run: Run) -> Iterator[Notice]:
    if run.spec.advisory and not any(job.advisory for job in run.jobs):
        message = f"No advisory host ({listing(run.spec.advisory)}) had a job of its own."
        hint = "They are measured only while online, and if no required host is alike."
        yield Notice(code="advisory_absent", message=message, hint=hint)


def conclude(session: Session, row: RunRow) -> None:
    if row.kind in ("bench", "tune"):
        return
    run, version = documents.run(session, row), row.version
    if row.kind != "watch":
        run.gate = gate = decide(run, history.history_of(session, version) if version else None)
        gate.notes += _unwatched(run)
        if version:
            gate.notes += _overridden(version)
            gate.notes += _borrowed(session, version, gate.passed_under)
            baselines.after_check(session, version, gate)
            if gate.became_baseline or (
                version.landed and gate.outcome == "fail" and gate.passed_under
            ):
                history.spend(session, version, gate.passed_under)
        row.gate = gate.model_dump(mode="json")
        run.version = documents.version(version) if version else None
        if version and version.landed:
            gate_alerts.after_check(session, version, run)
    points.after_run(session, row, run)
