"""The light client has no onnx. Whatever it sends must become the same model in the lab."""

import onnx
import pytest
from onnx import helper

from onnxlab.errors import InputError
from onnxlab.model import choose, gather
from onnxlab.model.recognition import MODEL_FIELDS
from onnxlab.model.sources import open_model
from onnxlab.model.validate import validate
from onnxlab.schema.manifest import Manifest, file_ref
from tests import generative, graphs
from tests.files import NOT_MODELS, contents, to_ort, zipped


@pytest.fixture
def sent(monkeypatch, tmp_path_factory):
    """Return the names of the files that a client without onnx sends, and the lab's model id."""

    def send(source):
        with monkeypatch.context() as patch:
            for module in (choose, gather):
                patch.setattr(module, "has_onnx", lambda: False)
            opened = open_model(str(source))
            bundle = opened.__enter__()
        files = [[name, str(path)] for name, path in bundle.paths.items()]
        graph = [each for each in files if each[0] == bundle.manifest.graph]
        data = [each for each in files if each not in graph]
        found = validate(graph, data, str(tmp_path_factory.mktemp("lab")), 2**30)
        refs = {name: file_ref(bundle.folder / path) for name, path in found["files"].items()}
        opened.__exit__(None, None, None)
        return set(bundle.paths), Manifest.of(found["graph"], refs, found["parts"]).id

    return send


def with_onnx(source):
    with open_model(str(source)) as bundle:
        return set(bundle.paths), bundle.manifest.id


def edited(path, edit):
    model = onnx.load(path, load_external_data=False)
    edit(model)
    path.write_bytes(model.SerializeToString())
    return path


def plain(folder):
    (folder / "config.json").write_text('{"password": "not the model\'s"}')
    return graphs.write(folder / "net.onnx")


def split(folder):
    return graphs.write_with_external_data(folder / "net.onnx")


def long_location(folder):
    return graphs.write_with_external_data(folder / "net.onnx", f"{'é' * 100}/data.bin")


def from_windows(folder):
    def respell(model):
        model.graph.initializer[0].external_data[0].value = "weights\\data.bin"

    return edited(split(folder), respell)


def in_a_constant(folder):
    def move(model):
        weights = model.graph.initializer.pop()
        model.graph.node.insert(0, helper.make_node("Constant", [], ["w"], value=weights))

    return edited(split(folder), move)


def with_a_location_in_its_metadata(folder):
    (folder / ".env").write_text("SECRET=1")
    return edited(plain(folder), lambda model: helper.set_model_props(model, {"location": ".env"}))


def compiled(folder):
    (folder / "engine.bin").write_bytes(b"engine")
    options = {"domain": "com.microsoft", "embed_mode": 0, "ep_cache_context": "engine.bin"}
    node = helper.make_node("EPContext", ["x"], ["z"], **options)
    return edited(plain(folder), lambda model: model.graph.node.append(node))


def packed(folder):
    (folder / "net.zip").write_bytes(zipped(contents(split(folder / "inner").parent)))
    return folder / "net.zip"


def decoder(folder):
    (folder / "config.json").write_text('{"max_position_embeddings": 64}')
    generative.write(folder / "decoder.onnx")
    return folder / "decoder.onnx"


def plain_as_ort(folder):
    to_ort(plain(folder))
    return folder / "net.ort"


def decoder_as_ort(folder):
    to_ort(decoder(folder))
    return folder / "decoder.ort"


def optimum(folder):
    generative.write_optimum(folder)
    return folder


def pipeline(folder):
    generative.write_pipeline(folder)
    return folder


FORMS = [
    *(plain, split, long_location, from_windows, in_a_constant, with_a_location_in_its_metadata),
    *(compiled, packed, decoder, optimum, pipeline),
    *(pytest.param(each, marks=pytest.mark.slow) for each in (plain_as_ort, decoder_as_ort)),
]


@pytest.mark.parametrize("write", FORMS)
def test_the_same_files_are_sent_and_make_the_same_model(write, sent, tmp_path):
    source = write(tmp_path)
    assert sent(source) == with_onnx(source)


def test_a_decoder_is_sent_with_its_configuration(sent, tmp_path):
    assert sent(decoder(tmp_path))[0] == {"decoder.onnx", "config.json"}


def refusal(send, source):
    with pytest.raises(InputError) as caught:
        send(source)
    return caught.value.code


@pytest.mark.parametrize("kind", NOT_MODELS)
def test_what_is_no_model_is_refused_alike(kind, sent, tmp_path):
    (path := tmp_path / "net.onnx").write_bytes(NOT_MODELS[kind][0])
    code = refusal(with_onnx, path)
    assert refusal(sent, path) == ("not_installed" if code == "bad_text_model" else code)


def test_a_model_that_is_cut_anywhere_is_refused(sent, tmp_path):
    whole = (path := plain(tmp_path)).read_bytes()
    for size in range(4, len(whole) - 1, 23):
        path.write_bytes(whole[:size])
        assert refusal(sent, path) == refusal(with_onnx, path)


def test_missing_weights_and_those_outside_the_folder_are_left_to_the_lab(sent, tmp_path):
    path = split(tmp_path / "m")
    (tmp_path / "m/weights/data.bin").rename(tmp_path / "data.bin")
    assert refusal(sent, path) == "missing_weights"

    def lead_out(model):
        model.graph.initializer[0].external_data[0].value = "../data.bin"

    assert refusal(sent, edited(path, lead_out)) == "bad_external_data"


def test_a_text_model_says_what_to_install(sent, tmp_path):
    onnx.save(onnx.load(plain(tmp_path)), path := tmp_path / "net.txtpb")
    with pytest.raises(InputError, match="takes the package onnx"):
        sent(path)


def test_every_field_of_a_model_is_known():
    assert set(MODEL_FIELDS) == set(onnx.ModelProto.DESCRIPTOR.fields_by_name)
