import gzip
import hashlib

import onnx
import pytest

from onnxlab.errors import InputError
from onnxlab.model.bundle import open_bundle
from onnxlab.model.validate import validate
from tests import graphs
from tests.files import NOT_MODELS, contents, tarred, zipped


def post(api, model, data=(), spec="{}"):
    files = [("model", each) for each in model] + [("data", each) for each in data]
    return api.post("/runs", files=files, data={"spec": spec})


def stored(lab):
    assert not list(lab.store.incoming.iterdir())
    return {path.name for path in lab.store.folder.rglob("*") if path.is_file()}


def test_every_route_gives_one_id_and_stores_only_the_models_files(lab, api, tmp_path):
    path = graphs.write_with_external_data(tmp_path / "m" / "net.onnx")
    manifest = open_bundle(path).manifest
    graph, weights = path.read_bytes(), contents(path.parent)["weights/data.bin"]
    text = str(onnx.load(path, load_external_data=False)).encode()
    packed = tarred(contents(path.parent, "top/") | {"README": b"Hello"}, "gz")
    for model, data in (
        ([("m.tgz", packed)], []),
        ([("net.onnx.txt", text)], [("data.bin", weights), ("unused", b"x")]),
        ([("data.bin", weights), ("net.onnx", graph)], []),
    ):
        reference = post(api, model, data).json()["model"]
        assert (reference["id"], reference["file_name"]) == (manifest.id, "net.onnx")
    hashes = [ref.sha256 for ref in manifest.files.values()]
    assert stored(lab) == set(hashes)
    assert api.post("/files/missing", json={"sha256": hashes}).json()["sha256"] == []


def test_a_refused_form_leaves_nothing_and_takes_nothing_away(lab, api, dense):
    good = ("dense.onnx", dense.read_bytes())
    assert post(api, [good]).status_code == 202
    before = stored(lab)
    escaping = zipped({"fine.bin": b"x", "../m.onnx": b"y"})
    assert post(api, [("m.zip", escaping)], [good]).json()["code"] == "unsafe_archive"
    assert post(api, [("new.onnx", b"z")], spec='{"level": 1}').json()["code"] == "invalid_spec"
    with_samples = {"model": ("m.onnx", b""), "inputs": ("x.npy", b"sample")}
    assert api.post("/runs", files=with_samples).json()["code"] == "empty_file"
    too_large = post(api, [("m.gz", gzip.compress(bytes(3 * 2**20)))])
    assert (too_large.status_code, too_large.json()["code"]) == (413, "archive_too_large")
    assert stored(lab) == before
    assert len(api.get("/runs").json()["runs"]) == 1


def test_a_manifest_of_a_text_model_becomes_a_binary_model(api, dense):
    text = str(onnx.load(dense)).encode()
    ref = api.put(f"/files/{hashlib.sha256(text).hexdigest()}", content=text).json()
    reply = api.post("/models", json={"graph": "m.txtpb", "files": {"m.txtpb": ref}})
    assert reply.json()["id"] == open_bundle(dense).manifest.id


@pytest.fixture
def check(tmp_path):
    def check(model, data=()):
        (tmp_path / "scratch").mkdir()
        for number, (_, content) in enumerate([*model, *data]):
            (tmp_path / str(number)).write_bytes(content)
        sent = [[name, str(tmp_path / str(at))] for at, (name, _) in enumerate([*model, *data])]
        return validate(sent[: len(model)], sent[len(model) :], str(tmp_path / "scratch"), 2**20)

    return check


@pytest.fixture(scope="module")
def twins():
    """A graph whose two weights files have the same base name."""
    model = graphs.build("g (float[4] x) => (float[4] y) { y = Sum(x, a, b) }", a=(4,), b=(4,))
    for tensor in model.graph.initializer:
        onnx.external_data_helper.set_external_data(tensor, f"{tensor.name}/w.bin")
        tensor.ClearField("raw_data")
    return model.SerializeToString()


@pytest.mark.parametrize(
    "names",
    [
        ("m.onnx", "a/w.bin", "b/w.bin"),
        ("m.onnx", "w.bin", "b/w.bin"),
        ("top\\m.onnx", "top\\a\\w.bin", "top\\b\\w.bin"),
        ("graph", "./a/w.bin", "b/w.bin"),
    ],
)
def test_files_are_matched_to_locations_by_their_names(check, twins, tmp_path, names):
    files = check(list(zip(names, [twins, bytes(16), bytes(16)], strict=True)))["files"]
    assert (files["a/w.bin"], files["b/w.bin"]) == (str(tmp_path / "1"), str(tmp_path / "2"))


@pytest.mark.parametrize("copies", [1, 2])
def test_an_ambiguous_base_name_is_not_guessed(check, twins, copies):
    with pytest.raises(InputError, match=r"a/w\.bin, b/w\.bin") as caught:
        check([("m.onnx", twins)], [("w.bin", bytes(16))] * copies)
    assert "filename=a/w.bin" in caught.value.hint


@pytest.mark.parametrize("name", ["..", "C:", "a\0b", "x" * 300], ids=range(4))
def test_a_graphs_unusable_name_is_replaced(check, dense, name):
    assert check([(name, dense.read_bytes())])["graph"] == "model.onnx"


@pytest.mark.parametrize("case", NOT_MODELS)
def test_the_lab_refuses_what_the_command_does(check, case):
    content, code, words = NOT_MODELS[case]
    with pytest.raises(InputError) as caught:
        check([("model.onnx", content)])
    assert caught.value.code == code
    assert words in caught.value.message + caught.value.hint
