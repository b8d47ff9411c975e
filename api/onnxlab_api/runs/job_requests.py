"""Gathers from the database what a job's request to its host is made from."""

from sqlalchemy.orm import Session

from onnxlab.gate.allowances import allowed_slowdowns
from onnxlab.gate.suites import risk_shares
from onnxlab.jobs.kinds import KINDS, JobFacts, job_request
from onnxlab.schema.host_profile import HostProfile
from onnxlab.schema.job_request import JobRequest
from onnxlab.schema.runtimes import RuntimeInfo
from onnxlab.schema.spec import Spec
from onnxlab.schema.targets import traits
from onnxlab_api.gate import approvals
from onnxlab_api.runs.placement import pool_price
from onnxlab_db.tables import HostRow, JobRow


def _accepted_slowdowns(session: Session, job: JobRow) -> dict[str, float]:
    """Return, by the name of a cell, the largest slowdown that acceptances may excuse."""
    allowed: dict[str, float] = {}
    for cover in approvals.accepted_changes(session, job.run.version) if job.run.version else ():
        for key, percent in allowed_slowdowns(cover.since_base).items():
            pool, _, cell = key.partition("/")
            if pool == job.pool:
                allowed[cell] = max(percent, allowed.get(cell, 0))
    return allowed


def _jobs_sharing_risk(job: JobRow) -> int:
    """Return how many jobs share one risk of a false verdict: a run's, or those of its suite."""
    own = max(1, sum(not each.advisory for each in job.run.jobs))
    if not (check := job.run.version):
        return own
    is_repeat = check is not check.original or any(each.state == "failed" for each in job.attempts)
    return own * risk_shares(check.original.risk_shares, is_repeat=is_repeat)


def job_request_for(session: Session, job: JobRow, host: HostRow) -> JobRequest:
    """Return what the host that has claimed a job is to measure."""
    run, profile = job.run, HostProfile.model_validate(host.profile)
    uses_price = KINDS[run.kind].uses_price
    facts = JobFacts(
        kind=run.kind,
        spec=Spec.model_validate(run.spec),
        profile=profile,
        runtimes=[RuntimeInfo.model_validate(runtime) for runtime in host.runtimes],
        references={each.side: each.model_id == run.model_id for each in run.rivals},
        host_traits=traits(host.name, profile, host.labels),
        price=pool_price(session, run.project_id, host.pool) if uses_price else None,
        deciding_jobs=_jobs_sharing_risk(job),
        allowed_pct=_accepted_slowdowns(session, job),
    )
    return job_request(facts)
