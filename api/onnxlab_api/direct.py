"""Answers the requests of a measurement within the caller's process, with no web server.

A command's temporary lab uses this, since FastAPI and its routes take longer to load than a small
model takes to measure. Each case calls the same rule as the route of that path.
"""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TypeVar

import httpx
from pydantic import ValidationError

from onnxlab.errors import (
    FILES_DAMAGED,
    InputError,
    OnnxlabError,
    UnreachableError,
    describe_invalid,
    is_disk_full,
)
from onnxlab.schema.calibration import HostCalibration
from onnxlab.schema.document import Document
from onnxlab.schema.manifest import FileHashes, FileRef, Manifest
from onnxlab.schema.protocol import LEASE_HEADER, Claim, Completion, Enrolment, Heartbeat
from onnxlab.schema.runs import NewCheck, NewComparison, NewRun
from onnxlab.schema.suites import NewSuite
from onnxlab.schema.tokens import Role
from onnxlab_api.access.permissions import Caller, identify
from onnxlab_api.context import Lab
from onnxlab_api.gate import service as gate_service
from onnxlab_api.hosts import enrolment
from onnxlab_api.models import files, quotas
from onnxlab_api.models import service as model_service
from onnxlab_api.runs import attempts, submission
from onnxlab_api.runs import service as run_service
from onnxlab_api.suites import service as suite_service
from onnxlab_api.suites import submission as suite_submission
from onnxlab_db.store import Upload

D = TypeVar("D", bound=Document)


class _UnknownRouteError(Exception):
    """The request is not one of a measurement's."""


def _chunks(path: Path, held: ExitStack) -> Iterator[bytes]:
    with held, path.open("rb") as file:
        yield from iter(partial(file.read, 2**20), b"")


class _Call:
    """One request, and the way to its rule."""

    def __init__(self, lab: Lab, request: httpx.Request, held: ExitStack) -> None:
        self._lab, self._request, self._query = lab, request, request.url.params
        self._held = held
        self._route = [request.method, *request.url.path.split("/")[3:]]  # After /api/v1.

    def _caller(self, role: Role) -> Caller:
        token = self._request.headers.get("Authorization", "").removeprefix("Bearer ")
        reading = self._request.method == "GET"
        caller = identify(self._lab, token or None, exposed=False, reading=reading)
        caller.require(role)
        if caller.secret_digest:
            self._lab.token_uses.note(caller.secret_digest)
        return caller

    def _project(self, role: Role = "submitter") -> int:
        return self._caller(role).project_id

    def _body(self, kind: type[D]) -> D:
        try:
            return kind.model_validate_json(self._request.read())
        except ValidationError as error:
            raise InputError("invalid_request", describe_invalid(error.errors())) from error

    def _own_lease(self, attempt_id: str) -> str:
        enrolment.require_own_attempt(self._lab, self._caller("worker"), attempt_id)
        return self._request.headers[LEASE_HEADER]

    def _receive_file(self, project_id: int, sha256: str, *, measured: bool = False) -> FileRef:
        lab, chunks = self._lab, self._request.stream
        assert isinstance(chunks, httpx.SyncByteStream)
        share = quotas.UNLIMITED if measured else files.room_for(lab, project_id, sha256)
        share.require(int(self._request.headers.get("Content-Length", 0)))
        with lab.store.scratch() as scratch, Upload(lab.store) as upload:
            for chunk in chunks:
                upload.write(chunk)
            ref = upload.hold(scratch, sha256)
            files.record(lab, project_id, [ref], measured=measured)
        return FileRef(sha256=ref.sha256, size=ref.size)

    def answer(self) -> Document | Path | None:
        """Return the reply's document or file, or None if it has no body."""
        try:
            return self._answer_command()
        except _UnknownRouteError:
            return self._answer_worker()

    def _answer_command(self) -> Document | None:
        lab, key = self._lab, self._request.headers.get("Idempotency-Key")
        match self._route:
            case ["POST", "files", "missing"]:
                project_id, hashes = self._project(), self._body(FileHashes).sha256
                return FileHashes(sha256=files.missing(lab, project_id, hashes))
            case ["GET", "room"]:
                project_id, size = self._project(), int(self._query["upload_bytes"])
                lab.store.check_size(size)
                submission.check_room(lab, project_id)
                files.check_room(lab, project_id, size)
                return None
            case ["PUT", "files", sha256]:
                return self._receive_file(self._project(), sha256)
            case ["POST", "models"]:
                return model_service.add_model(lab, self._project(), self._body(Manifest))
            case ["POST", "runs"]:
                return submission.submit(lab, self._project(), self._body(NewRun), key)
            case ["POST", "tunings"]:
                return submission.submit(lab, self._project(), self._body(NewRun), key, "tune")
            case ["POST", "bisections"]:
                return submission.submit(lab, self._project(), self._body(NewRun), key, "bisect")
            case ["POST", "comparisons"]:
                project_id, comparison = self._project(), self._body(NewComparison)
                return gate_service.submit_comparison(lab, project_id, comparison, key)
            case ["POST", "checks"]:
                caller = self._caller("submitter")
                return gate_service.submit_check(lab, caller, self._body(NewCheck), key)
            case ["POST", "suites"]:
                caller = self._caller("submitter")
                suite_id = suite_submission.submit_suite(lab, caller, self._body(NewSuite), key)
                return suite_service.get_suite(lab, caller.project_id, suite_id)
            case ["GET", "suites", suite_id]:
                project_id, wait_s = self._project("viewer"), float(self._query.get("wait", 0))
                return asyncio.run(suite_service.wait_for_suite(lab, project_id, suite_id, wait_s))
            case ["POST", "suites", suite_id, "cancel"]:
                return suite_service.cancel_suite(lab, self._project(), suite_id)
            case ["GET", "runs", run_id]:
                project_id, wait_s = self._project("viewer"), float(self._query.get("wait", 0))
                return asyncio.run(run_service.wait_for_run(lab, project_id, run_id, wait_s))
            case ["POST", "runs", run_id, "cancel"]:
                return run_service.cancel_run(lab, self._project(), run_id)
        raise _UnknownRouteError

    def _answer_worker(self) -> Document | Path | None:
        lab = self._lab
        match self._route:
            case ["POST", "hosts"]:
                return enrolment.enrol(lab, self._caller("worker"), self._body(Enrolment))
            case ["POST", "hosts", host_id, "heartbeat"]:
                caller = self._caller("worker")
                idle, busy = (self._query[name] == "true" for name in ("idle", "cpus_busy"))
                return enrolment.keep_online(lab, caller, host_id, idle=idle, busy=busy)
            case ["PUT", "hosts", host_id, "survey"]:
                caller, calibration = self._caller("worker"), self._body(HostCalibration)
                enrolment.set_calibration(lab, caller, host_id, calibration)
                return None
            case ["POST", "jobs", job_id, "claim"]:
                caller, host_id = self._caller("worker"), self._body(Claim).host_id
                enrolment.require_own_host(lab, caller, host_id)
                return attempts.claim(lab, job_id, host_id)
            case ["POST", "attempts", attempt_id, "heartbeat"]:
                caller, lease = self._caller("worker"), self._request.headers[LEASE_HEADER]
                attempts.renew(lab, caller, attempt_id, lease, self._body(Heartbeat))
                return None
            case ["GET", "attempts", attempt_id, "urgent"]:
                return attempts.urgent_job(lab, attempt_id, self._own_lease(attempt_id))
            case ["GET", "attempts", attempt_id, "files", sha256]:
                self._held.enter_context(lab.store.holding([sha256]))
                return attempts.job_file(lab, attempt_id, self._own_lease(attempt_id), sha256)
            case ["PUT", "attempts", attempt_id, "files", sha256]:
                project_id = attempts.project_of(lab, attempt_id, self._own_lease(attempt_id))
                return self._receive_file(project_id, sha256, measured=True)
            case ["POST", "attempts", attempt_id, "complete"]:
                lease = self._own_lease(attempt_id)
                attempts.complete(lab, attempt_id, lease, self._body(Completion).outcome)
                return None
        raise _UnknownRouteError


class DirectTransport(httpx.BaseTransport):
    """Takes a `Connection`'s requests to a lab in this process, and raises the lab's errors."""

    def __init__(self, lab: Lab, server: Callable[[], httpx.BaseTransport]) -> None:
        """`server` returns the way to the lab's web server, for the requests of other routes."""
        self._lab, self._server = lab, server

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        try:
            with ExitStack() as held:
                answer = _Call(self._lab, request, held).answer()
                if isinstance(answer, Path):
                    return httpx.Response(200, content=_chunks(answer, held.pop_all()))
        except _UnknownRouteError:
            return self._server().handle_request(request)
        except InputError as error:
            if error.code != FILES_DAMAGED:
                raise
            # As over HTTP: the lab is at fault, and not the input.
            raise OnnxlabError(error.code, error.message, error.hint) from error
        except OSError as error:
            if not is_disk_full(error):
                raise
            hint = "Free some space in ONNXLAB_HOME, and try again."
            raise UnreachableError("disk_full", "The lab's disk is full.", hint) from error
        return httpx.Response(200, content=answer.model_dump_json() if answer else None)
