import hashlib

import pytest

from onnxlab.model.bundle import open_bundle
from onnxlab.remote.client import Client
from tests import graphs
from tests.api.conftest import only_sqlite


def stored(lab):
    return sorted(path.name for path in lab.store.folder.rglob("*") if path.is_file())


def test_a_form_is_accepted_and_its_file_stored_once_under_its_hash(lab, api, submit, dense):
    first, second = submit('{"levels": ["all"]}'), submit()
    assert (first.status_code, first.json()["state"]) == (202, "queued")
    assert first.json()["spec"]["levels"] == ["all"]
    assert first.headers["Location"] == f"/api/v1/runs/{first.json()['id']}"
    assert first.json()["model"] == second.json()["model"]
    assert stored(lab) == [hashlib.sha256(dense.read_bytes()).hexdigest()]


def test_a_models_id_covers_its_weights_but_not_its_name(tmp_path):
    path = graphs.write_with_external_data(tmp_path / "a.onnx")
    before = open_bundle(path).manifest.id
    assert open_bundle(path.rename(tmp_path / "b.onnx")).manifest.id == before
    (tmp_path / "weights/data.bin").write_bytes(bytes(16 * 8 * 4))
    assert open_bundle(tmp_path / "b.onnx").manifest.id != before


def test_the_client_sends_only_the_files_that_the_lab_lacks(lab, api, tmp_path):
    path = graphs.write_with_external_data(tmp_path / "m" / "a.onnx")
    client = Client(str(api.base_url.join("/")))
    client.upload(open_bundle(path))
    graph = lab.store.path(hashlib.sha256(path.read_bytes()).hexdigest())
    inode = graph.stat().st_ino
    (tmp_path / "m/weights/data.bin").write_bytes(bytes(16 * 8 * 4))
    client.upload(open_bundle(path))
    assert (len(stored(lab)), graph.stat().st_ino) == (3, inode)


@pytest.mark.parametrize(
    ("spec", "code", "words"),
    [
        ("{levels}", "invalid_spec", "as JSON"),
        ("[dims]\nn = 1", "unknown_dim", "batch"),
        ('{"level": "all"}', "invalid_spec", "'levels'"),
        ('{"dims": {"n": 1}}', "unknown_dim", "batch"),
        ('{"shapes": {"x": [1, 3]}}', "shape_conflict", "16"),
    ],
)
def test_a_bad_spec_is_a_problem_document_and_queues_nothing(api, submit, spec, code, words):
    reply = submit(spec)
    problem = reply.json()
    assert reply.headers["Content-Type"] == "application/problem+json"
    assert (reply.status_code, problem["status"], problem["code"]) == (422, 422, code)
    assert words in problem["detail"] + problem["hint"]
    assert api.get("/runs").json()["runs"] == []


def test_a_bad_model_is_refused_before_it_is_queued(api, submit, dense, tmp_path):
    (tmp_path / "half.onnx").write_bytes(dense.read_bytes()[:300])
    assert submit(model=tmp_path / "half.onnx").status_code == 422
    alone = submit(model=graphs.write_with_external_data(tmp_path / "m.onnx"))
    assert "weights/data.bin" in alone.json()["detail"]
    assert api.get("/runs").json()["runs"] == []


@pytest.mark.parametrize(
    ("request_", "code"),
    [
        ({"files": {"model": (None, "model.onnx")}}, "not_a_file"),
        ({"files": {"modle": ("m.onnx", b"x")}}, "unknown_field"),
        ({"files": {"spec": (None, "{}")}}, "no_model"),
        (
            {"content": b"junk", "headers": {"Content-Type": "multipart/form-data; boundary=b"}},
            "bad_form",
        ),
        ({"content": b"\xff\x00"}, "invalid_request"),
        ({"json": {"model": "sha256:0"}}, "unknown_model"),
    ],
)
def test_a_malformed_request_says_how_to_mend_it(api, request_, code):
    problem = api.post("/runs", **request_).json()
    assert problem["code"] == code
    assert problem["hint"]


def test_an_oversized_or_damaged_upload_leaves_nothing(lab, api):
    path = f"/files/{'0' * 64}"
    assert api.put(path, content=bytes(3 * 2**20)).status_code == 413
    assert api.put(path, content=iter([bytes(2**20)] * 3)).status_code == 413
    assert api.put(path, content=b"other").json()["code"] == "hash_mismatch"
    assert stored(lab) == []


def test_a_manifest_cannot_place_a_file_outside_the_models_folder(api):
    ref = {"sha256": "0" * 64, "size": 1}
    reply = api.post("/models", json={"graph": "m", "files": {"m": ref, "a/../../x": ref}})
    assert "outside" in reply.json()["detail"]


def test_runs_are_listed_newest_first_by_cursor(api, submit):
    ids = [submit().json()["id"] for _ in range(3)]
    first = api.get("/runs", params={"limit": 2}).json()
    rest = api.get("/runs", params={"limit": 2, "before": first["next"]}).json()
    assert [run["id"] for run in first["runs"] + rest["runs"]] == ids[::-1]
    assert rest["next"] is None
    assert api.get("/runs/nothing").json()["code"] == "unknown_run"


def test_pages_show_runs_and_keep_names_as_text(api, submit, new_worker, tmp_path):
    worker = new_worker()
    run = submit(model=graphs.write(tmp_path / "<img src=x>.onnx")).json()
    worker.complete(worker.take())
    listing, page = (
        api.get(api.base_url.join(path)).text for path in ("/runs", f"/runs/{run['id']}")
    )
    assert "&lt;img src=x&gt;.onnx" in listing
    assert "<img src=x" not in listing + page
    assert "Fastest correct" in page
    assert "/api/v1/runs" in api.get(api.base_url.join("/openapi.json")).json()["paths"]


@only_sqlite
def test_the_limit_on_cells_counts_the_levels_that_each_kind_of_run_has(api, repo):
    model, other = repo.model(1), repo.model(1)

    def status(route, cells, *, spec=None, **fields):
        spec = {"dims": {"batch": [*range(1, cells // 2 + 1)]}, "threads": [1, 2]} | (spec or {})
        return api.post(route, json={"model": model, "spec": spec, **fields}).status_code

    for cells, expected in [(256, 202), (258, 422)]:
        assert status("/comparisons", cells, base=other) == expected
        assert status("/checks", cells, name="net", branch="main") == expected
        assert status("/runs", cells, spec={"variants": "simplified"}) == expected
    assert (status("/runs", 64), status("/runs", 66)) == (202, 422)
    policy = {"dims": {"batch": [*range(1, 257)]}}
    assert api.put("/names/net/policy", json={"policy": policy}).status_code == 200
