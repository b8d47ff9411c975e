from tests import graphs


def test_an_upload_is_inspected_with_no_worker_and_then_known_by_its_id(api, tmp_path):
    model = graphs.write_with_external_data(tmp_path / "m.onnx")
    files = {
        "model": ("m.onnx", model.read_bytes()),
        "data": ("weights/data.bin", (tmp_path / "weights/data.bin").read_bytes()),
    }
    found = api.post("/inspections", files=files, data={"spec": '{"dims": {"batch": 3}}'}).json()
    assert (found["file_name"], found["macs"], found["findings"]) == ("m.onnx", 3 * 128, [])

    address = f"/models/{found['model']}"
    again = api.get(f"{address}/inspection", params={"spec": '{"shapes": {"x": "5x16"}}'}).json()
    assert again["macs"] == 5 * 128
    node = api.get(f"{address}/node", params={"name": "MatMul#0"}).json()
    assert 0.1 < node["inputs"][1]["statistics"]["std"] < 0.3
    missing = api.get(f"{address}/node", params={"name": "MatMul"})
    assert (missing.status_code, missing.json()["code"]) == (404, "unknown_node")
    assert "MatMul#0" in missing.json()["hint"]


def test_bad_requests_get_problem_documents(api):
    replies = [
        api.get("/models/sha256:0/inspection"),
        api.get("/models/sha256:0/inspection", params={"spec": "{"}),
        api.post("/inspections", json={}),
    ]
    assert [(reply.status_code, reply.json()["code"]) for reply in replies] == [
        (404, "unknown_model"),
        (422, "invalid_spec"),
        (422, "bad_form"),
    ]
