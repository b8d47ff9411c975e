"""Requests that reach a lab with no web server are answered as the routes answer them."""

import re

import httpx
import pytest
from fastapi.routing import iter_route_contexts

from onnxlab.errors import InputError, OnnxlabError
from onnxlab.model.bundle import open_bundle
from onnxlab.remote.client import Client
from onnxlab.schema.calibration import HostCalibration
from onnxlab.schema.protocol import LEASE_HEADER
from onnxlab.schema.spec import parse_spec
from onnxlab_api.access.permissions import ForbiddenError
from onnxlab_api.app import create_app
from onnxlab_api.direct import DirectTransport
from tests.api.conftest import only_sqlite

pytestmark = only_sqlite


@pytest.fixture
def direct(lab):
    transport = DirectTransport(lab, lambda: pytest.fail("The web server was asked."))
    return Client("http://127.0.0.1", transport=transport)


def test_a_damaged_file_is_the_labs_fault_and_not_the_inputs(lab, direct, dense):
    model = direct.upload(bundle := open_bundle(dense))
    lab.store.path(bundle.manifest.files[bundle.manifest.graph].sha256).unlink()
    with pytest.raises(OnnxlabError) as raised:
        direct.submit(model, parse_spec({}))
    assert (raised.value.code, isinstance(raised.value, InputError)) == ("files_damaged", False)


def test_a_calibration_is_stored(api, direct, new_worker):
    path = f"/hosts/{new_worker().id}"
    calibration = HostCalibration(pool=api.get(path).json()["pool"])
    direct.lab.send("PUT", f"{path}/survey", calibration)
    assert api.get(path).json()["survey"] == calibration.model_dump()


def test_a_job_that_is_claimed_at_once_is_not_reported_as_queued(api, direct, dense, new_worker):
    worker, seen = new_worker(), []
    run = direct.submit(direct.upload(open_bundle(dense)), parse_spec({}))
    assert run.jobs[0].waiting.place == 1
    worker.take()
    direct.follow(run, 0, lambda run: (seen.append(run.jobs[0].state), direct.cancel(run.id)))
    assert seen == ["running"]


def test_each_request_is_refused_to_the_same_roles_as_by_its_route(lab, holder):
    clients = [holder(role) for role in ("viewer", "submitter", "worker", "admin")]
    web_server = httpx.MockTransport(lambda request: httpx.Response(501))
    transport, answered = DirectTransport(lab, lambda: web_server), set()

    def status(request):
        try:
            return transport.handle_request(request).status_code
        except OnnxlabError as error:
            return 403 if isinstance(error, ForbiddenError) else 400

    query = {"upload_bytes": 1, "idle": "true", "cpus_busy": "false"}
    for route in iter_route_contexts(create_app(lab, exposed=False).routes):
        for method, client in ((m, each) for m in route.methods or () for each in clients):
            url = client.base_url.join(re.sub(r"{\w+}", "0" * 64, route.path))
            request = client.build_request(method, url, params=query, headers={LEASE_HEADER: "0"})
            if (directly := status(request)) != 501:
                assert (directly == 403) == (client.send(request).status_code == 403), route.path
                answered.add((method, route.path))
    assert len(answered) == 23
