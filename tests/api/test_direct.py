"""Requests that reach a lab with no web server are answered as the routes answer them."""

import pytest

from onnxlab.errors import InputError, OnnxlabError
from onnxlab.model.bundle import open_bundle
from onnxlab.schema.calibration import HostCalibration
from onnxlab.schema.spec import parse_spec
from onnxlab_api.direct import DirectTransport
from onnxlab_cli.client import Client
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
