"""The routes that workers call."""

from typing import Annotated

from fastapi import APIRouter, Depends, Header, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse

from onnxlab.schema.calibration import HostCalibration
from onnxlab.schema.manifest import FileRef, Sha256
from onnxlab.schema.protocol import (
    LEASE_HEADER,
    Assignment,
    Claim,
    Completion,
    Enrolment,
    EnrolmentReply,
    Heartbeat,
    HeartbeatReply,
    UrgentJob,
)
from onnxlab_api.hosts import enrolment
from onnxlab_api.runs import attempts
from onnxlab_api.web.dependencies import TheLab, UntilSent, Worker
from onnxlab_api.web.uploads import RAW_BODY, receive_file

router = APIRouter(tags=["workers"])


Lease = Annotated[str, Header(alias=LEASE_HEADER)]


def _own_lease(lab: TheLab, caller: Worker, attempt_id: str, lease: Lease) -> str:
    enrolment.require_own_attempt(lab, caller, attempt_id)
    return lease


OwnLease = Annotated[str, Depends(_own_lease)]


@router.post("/hosts")
def enrol_host(lab: TheLab, caller: Worker, host: Enrolment) -> EnrolmentReply:
    """Join the lab. The reply has the host's queue and its login at the broker."""
    return enrolment.enrol(lab, caller, host)


@router.post("/hosts/{host_id}/heartbeat")
def keep_host_online(
    lab: TheLab, caller: Worker, host_id: str, idle: bool = False, cpus_busy: bool = False
) -> HeartbeatReply:
    """Keep the host online.

    `idle` says that the worker has no job. `cpus_busy` says that a job, or anything else on the
    host, has been using its CPUs since the last heartbeat.
    """
    return enrolment.keep_online(lab, caller, host_id, idle=idle, busy=cpus_busy)


@router.put("/hosts/{host_id}/survey", status_code=204)
def set_host_survey(lab: TheLab, caller: Worker, host_id: str, survey: HostCalibration) -> None:
    """Store the host's calibration."""
    enrolment.set_calibration(lab, caller, host_id, survey)


@router.post("/hosts/{host_id}/leave", status_code=204)
def leave_lab(lab: TheLab, caller: Worker, host_id: str) -> None:
    """Go offline, and give back any job that is running."""
    enrolment.leave(lab, caller, host_id)


@router.post("/jobs/{job_id}/claim")
def claim_job(lab: TheLab, caller: Worker, job_id: str, claim: Claim) -> Assignment:
    """Take an offered job. The reply has what to measure and a lease. 409 means that it is gone."""
    enrolment.require_own_host(lab, caller, claim.host_id)
    return attempts.claim(lab, job_id, claim.host_id)


@router.post("/attempts/{attempt_id}/heartbeat", status_code=204)
def renew_lease(
    lab: TheLab, caller: Worker, attempt_id: str, lease: Lease, beat: Heartbeat
) -> None:
    """Renew the lease and report progress. 409 means that the attempt is no longer wanted."""
    attempts.renew(lab, caller, attempt_id, lease, beat)


@router.get("/attempts/{attempt_id}/urgent")
def get_urgent_job(lab: TheLab, attempt_id: str, lease: OwnLease) -> UrgentJob:
    """Ask, between rounds, whether a more urgent job waits for this host."""
    return attempts.urgent_job(lab, attempt_id, lease)


@router.get("/attempts/{attempt_id}/files/{sha256}", response_class=FileResponse)
def get_job_file(
    lab: TheLab, attempt_id: str, lease: OwnLease, sha256: Sha256, held: UntilSent
) -> FileResponse:
    """Download one of the job's model or sample files."""
    held.enter_context(lab.store.holding([sha256]))
    response = FileResponse(attempts.job_file(lab, attempt_id, lease, sha256))
    response.chunk_size = 2**20
    return response


@router.put("/attempts/{attempt_id}/files/{sha256}", openapi_extra=RAW_BODY)
async def put_job_file(
    lab: TheLab, attempt_id: str, lease: OwnLease, sha256: Sha256, request: Request
) -> FileRef:
    """Upload a file of a profile or of a variant."""
    project_id = await run_in_threadpool(attempts.project_of, lab, attempt_id, lease)
    return await receive_file(lab, project_id, sha256, request, measured=True)


@router.post("/attempts/{attempt_id}/complete", status_code=204)
def complete_attempt(lab: TheLab, attempt_id: str, lease: OwnLease, body: Completion) -> None:
    """Hand in the measurement, or the error that prevented it. A repeat changes nothing."""
    attempts.complete(lab, attempt_id, lease, body.outcome)
