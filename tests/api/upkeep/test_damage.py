"""A stored file is overwritten, cut short or deleted under a running lab."""

import io
import threading

import numpy as np
import pytest

from onnxlab.errors import InputError, OnnxlabError
from onnxlab.jobs.calibration.store import CalibrationStore
from onnxlab.jobs.confined_job import ConfinedJobs
from onnxlab.model.sources import open_model
from onnxlab.remote.client import Client
from onnxlab.schema.manifest import file_ref
from onnxlab_api.models import inspections
from onnxlab_db.store import ChangedFileError
from onnxlab_workers.cache import ModelCache
from onnxlab_workers.idle_calibration import IdleCalibrator
from onnxlab_workers.task import JobTask
from tests import graphs
from tests.api.conftest import only_sqlite
from tests.damage import each_harm, overwrite

pytestmark = only_sqlite


@pytest.fixture
def client(api):
    return Client(str(api.base_url.join("/")))


@pytest.fixture
def split(tmp_path):
    """A model with external data."""
    with open_model(str(graphs.write_with_external_data(tmp_path / "split" / "m.onnx"))) as bundle:
        yield bundle


@pytest.fixture
def run_job(client, api, new_worker, host, tmp_path):
    """Gives a run's job to the workers' real task, and returns the job once that is over."""
    worker, cache = new_worker(), ModelCache(tmp_path / "cache", 2**20)
    surveyor = IdleCalibrator(client.lab, worker.id, CalibrationStore(host, tmp_path))
    jobs = ConfinedJobs(2**30)
    task = JobTask(client.lab, worker.id, host, cache, surveyor, threading.Event(), jobs)

    def run_job(run):
        assert task.run(run["jobs"][0]["id"])
        return api.get(f"/runs/{run['id']}").json()["jobs"][0]

    with jobs:
        yield run_job


def assert_refused(reply, *said):
    assert (reply.status_code, reply.json()["code"]) == (410, "files_damaged")
    assert all(each in reply.json()["detail"] for each in said), reply.text


@each_harm
def test_no_download_has_bad_bytes_and_every_way_of_uploading_mends(lab, api, client, split, harm):
    model = f"/models/{client.upload(split).id}"
    name = "weights/data.bin"
    sha256, good = split.manifest.files[name].sha256, (split.folder / name).read_bytes()
    form = [("model", ("m.onnx", split.graph_path.read_bytes())), ("data", (name, good))]
    for upload in (
        lambda: client.upload(split),
        lambda: api.put(f"/files/{sha256}", content=good).raise_for_status(),
        lambda: api.post("/runs", files=form).raise_for_status(),
    ):
        for noticed_by in (None, f"{model}/download", f"{model}/files/{sha256}"):
            harm(lab.store.path(sha256))
            if noticed_by:
                assert_refused(api.get(noticed_by), name, sha256)
                assert not api.get(model).json()["has_files"]
            upload()
            assert api.get(f"{model}/files/{sha256}").content == good
            assert len(list(lab.store.folder.glob("??/*"))) == 2


def test_a_model_of_one_file_is_refused_and_mended_too(lab, api, submit, dense):
    download = f"/models/{submit().json()['model']['id']}/download"
    overwrite(path := lab.store.path(file_ref(dense).sha256))
    bad = path.read_bytes()
    assert_refused(api.get(download), "dense.onnx", "is damaged")
    assert path.with_suffix(".damaged").read_bytes() == bad
    submit().raise_for_status()
    overwrite(path)
    submit().raise_for_status()
    assert api.get(download).content == dense.read_bytes()


def test_the_server_itself_reads_no_damaged_model(lab, api, repo):
    sample = {"name": "x.npy", "sha256": "0" * 64, "size": 1}

    def harmed():
        manifest = api.get(f"/models/{(model := repo.model(1.0))}/manifest").json()
        overwrite(lab.store.path(manifest["files"]["m.onnx"]["sha256"]))
        return model, manifest

    assert_refused(api.get(f"/models/{harmed()[0]}/inspection"))
    with_samples = {"model": harmed()[0], "real_samples": {"inputs": [sample]}}
    assert_refused(api.post("/runs", json=with_samples))
    manifest = harmed()[1]
    manifest["files"]["more"] = manifest["files"]["m.onnx"]  # So that it is validated anew.
    assert_refused(api.post("/models", json=manifest))
    with pytest.raises(InputError, match="is damaged"):
        inspections.draw_model(lab, 1, harmed()[0], {}, {})


def test_a_file_that_cannot_be_read_is_left_in_place_and_named(lab, api, submit, dense):
    download = f"/models/{submit().json()['model']['id']}/download"
    (path := lab.store.path(file_ref(dense).sha256)).unlink()
    path.mkdir()
    assert_refused(api.get(download), "is unreadable (Is a directory)")
    assert path.is_dir()


def test_a_copy_that_was_mended_meanwhile_is_not_set_aside(lab, submit, dense):
    submit()
    overwrite(lab.store.path(sha256 := file_ref(dense).sha256))
    with pytest.raises(ChangedFileError) as found:
        lab.store.open_verified(sha256)
    submit()
    lab.store.set_aside(sha256, found.value.version)
    assert lab.store.path(sha256).read_bytes() == dense.read_bytes()


def test_two_models_of_a_form_may_share_a_file(api, split, new_worker):
    new_worker()
    graph, weights = split.graph_path.read_bytes(), (split.folder / "weights/data.bin").read_bytes()
    other = graph + b"\x32\x01x"  # It adds a doc_string.
    form = {"model": ("m.onnx", graph), "base": ("m.onnx", other)}
    form |= dict.fromkeys(["data", "base_data"], ("weights/data.bin", weights))
    reply = api.post("/comparisons", files=form)
    assert reply.status_code == 202, reply.text


@each_harm
def test_a_job_fails_at_once_and_names_its_harmed_model_or_sample(lab, api, run_job, dense, harm):
    np.save(sample := io.BytesIO(), np.ones((1, 16), np.float32))
    form = {"model": ("m.onnx", dense.read_bytes()), "inputs": ("x.npy", sample.getvalue())}
    for name in ("m.onnx", "the sample x.npy"):
        run = api.post("/runs", files=form).json()
        of_sample = run["real_samples"]["files"]["inputs"][0]["sha256"]
        harm(lab.store.path(sha256 := file_ref(dense).sha256 if name == "m.onnx" else of_sample))
        job = run_job(run)
        assert (job["state"], job["error"]["code"]) == ("failed", "files_damaged")
        assert f"{name} (SHA-256 {sha256}) is " in job["error"]["message"]
        again = {"model": run["model"]["id"], "real_samples": run["real_samples"]["files"]}
        assert_refused(api.post("/runs", json=again), name)


def test_a_damaged_baseline_is_named_and_fails_no_gate(lab, api, client, repo, run_job):
    repo.check(1.0, commit="c0ffee")
    (path,) = lab.store.folder.glob("??/*")
    good, named = path.read_bytes(), "m.onnx of the earlier version from commit c0ffee"
    overwrite(path)
    pull = {"branch": "topic", "pull_request": 7}
    run = repo.submit(1.0, **pull)
    assert named in run_job(run)["error"]["message"]
    assert repo.get(run)["gate"]["exit_status"] == 3
    with pytest.raises(OnnxlabError, match=named) as refused:
        client.lab.send("POST", "/checks", json={"model": run["model"]["id"], "name": "net"} | pull)
    assert not isinstance(refused.value, InputError)  # So the command exits with 3, and not 2.
    api.put(f"/files/{path.name}", content=good).raise_for_status()
    assert repo.pull(1.0)["gate"]["exit_status"] == 0


def test_a_damaged_file_of_a_profile_is_not_served(lab, api, submit, run_job):
    run = submit('{"profile": true, "effort": "quick", "levels": ["all"]}').json()
    assert run_job(run)["state"] == "done"
    result = api.get(f"/runs/{run['id']}").json()["results"][0]
    profile = f"/results/{result['id']}/profile"
    overwrite(lab.store.path(api.get(profile).json()["files"]["optimized.onnx"]["sha256"]))
    assert_refused(api.get(f"{profile}/optimized.onnx"), "the profile's optimized.onnx")
