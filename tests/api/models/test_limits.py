"""Limits, and submissions that are sent twice."""

import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from onnxlab.errors import TooLargeError
from onnxlab.inputs import size_limit
from onnxlab.model.bundle import open_bundle
from onnxlab.remote.client import Client
from onnxlab.schema.runs import NewRun
from onnxlab.schema.spec import Spec
from onnxlab_api.runs import submission
from onnxlab_cli.server.lab_parts import attach_lab
from tests import graphs
from tests.api.conftest import only_sqlite
from tests.processes import PATIENCE_S


@only_sqlite
def test_sizes_are_refused_at_submission_just_past_what_a_worker_would_make(submit):
    rows = size_limit.MAX_ELEMENTS // 16
    assert submit(f"dims: {{batch: {rows}}}").status_code == 202
    for spec in (f"dims: {{batch: [1, {rows + 1}]}}", f"shapes: {{x: {rows + 1}x16}}"):
        problem = submit(spec).json()
        assert (problem["status"], problem["code"]) == (413, "inputs_too_large")
        assert f"{rows + 1}x16" in problem["detail"]


@only_sqlite
def test_a_full_queue_refuses_before_the_upload_but_answers_a_repeat(api, submit, dense):
    form = {"files": {"model": ("m.onnx", dense.read_bytes())}, "headers": {"Idempotency-Key": "k"}}
    first = api.post("/runs", **form).json()
    assert [submit().status_code for _ in range(6)] == [202] * 5 + [429]
    assert api.post("/runs", **form).json()["id"] == first["id"]
    assert api.get("/room").json()["code"] == "queue_full"
    with socket.create_connection(("127.0.0.1", api.base_url.port), PATIENCE_S) as connection:
        connection.sendall(
            b"POST /api/v1/runs HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999\r\n"
            b"Content-Type: multipart/form-data; boundary=b\r\n\r\n"
        )
        assert connection.recv(100).startswith(b"HTTP/1.1 429")


def test_a_key_gives_one_run_on_two_replicas_at_once_and_only_for_one_request(
    settings, lab, api, submit, holder, dense
):
    new = NewRun(model=submit().json()["model"]["id"])
    replicas = [lab, attach_lab(settings)]
    with ThreadPoolExecutor(4) as pool:
        runs = pool.map(lambda replica: submission.submit(replica, 1, new, "k"), replicas * 2)
        (run_id,) = {run.id for run in runs}
    replicas[1].close()
    key = {"Idempotency-Key": "k"}
    assert api.post("/runs", json={"model": new.model}, headers=key).json()["id"] == run_id
    other = api.post("/runs", json={"model": new.model, "spec": {"threads": 3}}, headers=key)
    assert other.json()["code"] == "idempotency_key_reused"
    assert len(api.get("/runs").json()["runs"]) == 2
    files = {"model": ("m.onnx", dense.read_bytes())}
    assert (
        holder("submitter", "vision").post("/runs", files=files, headers=key).json()["id"] != run_id
    )


@only_sqlite
def test_the_client_outlasts_lost_replies_and_sends_no_file_that_is_too_large(
    api, dense, tmp_path, monkeypatch
):
    sent, deliver = [], httpx.HTTPTransport.handle_request

    def lose_first_replies(transport, request):
        response = deliver(transport, request)
        sent.append(call := (request.method, request.url.path))
        if sent.count(call) == 1 and (request.method == "PUT" or call == ("POST", "/api/v1/runs")):
            response.close()
            raise httpx.ReadError("reset")
        return response

    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", lose_first_replies)
    client = Client(str(api.base_url.join("/")))
    run = client.submit(client.upload(open_bundle(dense)), Spec())
    assert sent.count(("POST", "/api/v1/runs")) == 2
    assert [each["id"] for each in api.get("/runs").json()["runs"]] == [run.id]

    path = graphs.write_with_external_data(tmp_path / "large" / "m.onnx")
    (path.parent / "weights/data.bin").write_bytes(bytes(3 * 2**20))
    with pytest.raises(TooLargeError, match="2 MiB"):
        client.upload(open_bundle(path))
    assert [method for method, _ in sent].count("PUT") == 2
