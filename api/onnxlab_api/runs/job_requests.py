"""What a worker is told to measure."""

from sqlalchemy.orm import Session

from onnxlab.gate.allowances import allowed_slowdowns
from onnxlab.schema.host_profile import HostProfile
from onnxlab.schema.job_request import Contest, Order, Terms, resolve, resolve_tuning
from onnxlab.schema.results import RuntimeInfo
from onnxlab.schema.runs import old_runtime
from onnxlab.schema.spec import Spec
from onnxlab.schema.targets import traits
from onnxlab.schema.tuning import Goal
from onnxlab_api.gate import approvals
from onnxlab_api.runs.placement import pool_price
from onnxlab_db.tables import HostRow, JobRow, RivalRow, RunRow


def _terms(run: RunRow, spec: Spec, rival: RivalRow) -> Terms:
    same = rival.model_id == run.model_id
    own_pct = spec.pinned_threshold_pct if rival.side == "pinned" else None
    return Terms(
        threshold_pct=own_pct or spec.threshold_pct,
        decides=not (same and run.kind == "check"),
        runtime=old_runtime(run.kind, spec) if same else None,
    )


def _allowed(session: Session, job: JobRow) -> dict[str, float]:
    """By cell, the largest slowdown that acceptances may excuse."""
    allowed: dict[str, float] = {}
    for cover in approvals.covers(session, job.run.version) if job.run.version else ():
        for key, percent in allowed_slowdowns(cover.since_base).items():
            pool, _, cell = key.partition("/")
            if pool == job.pool:
                allowed[cell] = max(percent, allowed.get(cell, 0))
    return allowed


def order_for(session: Session, job: JobRow, host: HostRow) -> Order:
    run, contest = job.run, None
    spec = Spec.model_validate(run.spec)
    profile = HostProfile.model_validate(host.profile)
    runtimes = [RuntimeInfo.model_validate(runtime) for runtime in host.runtimes]
    if run.kind == "tune":
        price = pool_price(session, run.project_id, host.pool)
        goal = Goal.of(spec, traits(host.name, profile, host.labels), price, len(run.jobs))
        return resolve_tuning(spec, profile, runtimes, goal)
    if run.rivals or run.kind == "check":
        contest = Contest(
            rivals={rival.side: _terms(run, spec, rival) for rival in run.rivals},
            jobs=max(1, sum(not each.advisory for each in run.jobs)),
            allowed_pct=_allowed(session, job),
            needs_p99=any(budget.p99_ms for budget in spec.budgets),
        )
    return resolve(spec, profile, runtimes, contest)
