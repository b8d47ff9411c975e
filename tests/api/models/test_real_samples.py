import hashlib
import io

import numpy as np
import onnx
import pytest

from onnxlab.inputs.samples.finding import SamplePaths
from onnxlab.model.sources import open_model
from onnxlab.remote.client import Client
from onnxlab.remote.submission import submit
from onnxlab.schema.protocol import LEASE_HEADER
from onnxlab.schema.spec import parse_spec
from tests import graphs


def npz(**arrays):
    data = io.BytesIO()
    np.savez(data, **arrays)
    return data.getvalue()


def post(api, dense, **fields):
    files = [(field, (f"{field}.npz", data)) for field, data in fields.items()]
    return api.post("/runs", files=[("model", ("m.onnx", dense.read_bytes())), *files])


def test_samples_in_a_form_are_recorded_and_reach_the_worker_by_its_lease(api, dense, new_worker):
    worker, inputs = new_worker(), npz(x=np.ones((3, 16)))
    real = post(api, dense, inputs=inputs, expected=npz(y=np.ones((3, 8)))).json()["real_samples"]
    assert real["samples"] == [{"name": "inputs.npz", "shapes": {"x": [3, 16]}, "expected": ["y"]}]
    assert [warning["code"] for warning in real["warnings"]] == ["sample_converted"]
    job = worker.take()
    assert job["real_samples"] == real["files"]
    path = f"/attempts/{job['attempt_id']}/files/{hashlib.sha256(inputs).hexdigest()}"
    assert api.get(path, headers={LEASE_HEADER: job["lease"]}).content == inputs
    assert api.get(path, headers={LEASE_HEADER: "another"}).status_code == 409


def test_bad_samples_queue_nothing(api, dense):
    problem = post(api, dense, inputs=npz(image=np.ones((1, 16)))).json()
    assert (problem["code"], "are: x" in problem["hint"]) == ("unknown_input", True)
    assert api.get("/runs").json()["runs"] == []


@pytest.mark.parametrize(
    ("width", "spec", "used"),
    [(16, {}, True), (16, {"dims": {"batch": 2}}, False), (5, {}, False)],
    ids=["fits", "a flag sets the inputs", "another model's"],
)
def test_test_data_beside_a_model_is_used_unasked(api, tmp_path, capsys, width, spec, used):
    path = graphs.write(tmp_path / "zoo" / "model.onnx")
    (folder := tmp_path / "zoo" / "test_data_set_0").mkdir()
    tensor = onnx.numpy_helper.from_array(np.ones((1, width), np.float32))
    onnx.save_tensor(tensor, folder / "input_0.pb")
    with open_model(str(path)) as bundle:
        client = Client(str(api.base_url.join("/")))
        run = submit(client, bundle, parse_spec(spec), SamplePaths(), use_test_data=True)
    assert bool(run.real_samples and run.real_samples.files.beside_model) == used
    assert ("is not used" in capsys.readouterr().err) == (width == 5)
