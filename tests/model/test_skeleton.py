import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from onnxlab.model.external_data import needed_files
from onnxlab.model.protos import all_tensors
from onnxlab.model.recognition import DamagedError
from onnxlab.model.skeleton import KEPT_BYTES, has_data, left_out, read_skeleton
from tests import graphs

LARGE = np.arange(KEPT_BYTES // 4 + 1, dtype=np.float32)
NESTED = """g (bool c) => (float[?] y) {
    y = If(c) <then_branch = a () => (float[?] p) { p = Constant<value = float {0}>() },
               else_branch = b () => (float[?] q) { q = own.Table() }> }
<domain: "own", opset_import: ["" : 18]>
Table () => (t) { t = Constant<value = float {0}>() }"""


@pytest.fixture
def nested(tmp_path):
    """Has a large tensor in each place where one can be."""
    model = graphs.build(NESTED, large=LARGE, largest_kept=LARGE[:-1])
    then, otherwise = (attribute.g for attribute in model.graph.node[0].attribute)
    then.node[0].attribute[0].t.CopyFrom(numpy_helper.from_array(LARGE + 1, "in_branch"))
    otherwise.initializer.append(helper.make_tensor("typed", 1, LARGE.shape, LARGE + 2))
    constant = model.functions[0].node[0]
    constant.attribute[0].t.CopyFrom(numpy_helper.from_array(LARGE + 3, "in_function"))
    onnx.save(model, tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


def test_only_large_data_is_left_out_and_it_can_be_found_again(nested):
    model, content = read_skeleton(nested), nested.read_bytes()
    assert [tensor.name for tensor in all_tensors(model) if has_data(tensor)] == ["largest_kept"]
    assert needed_files(model) == {}
    for tensor in all_tensors(model):
        if place := left_out(tensor):
            data = content[place.offset : place.offset + place.length]
            tensor.ClearField("external_data")
            if place.field == "raw_data":
                tensor.raw_data = data
            else:
                tensor.float_data.extend(np.frombuffer(data, np.float32))
    assert model == onnx.load(nested)


def test_vocabularies_and_long_attributes_are_kept(tmp_path):
    words = np.array([f"word{index}" for index in range(20_000)], object)
    model = graphs.build(graphs.DENSE, words=words)
    model.graph.node[0].attribute.append(helper.make_attribute("thresholds", LARGE.tolist()))
    onnx.save(model, tmp_path / "m.onnx")
    assert read_skeleton(tmp_path / "m.onnx") == model


@pytest.mark.parametrize("share", [0.1, 0.3, 0.5, 0.7, 0.9, 0.99999])
def test_a_truncated_file_is_refused(nested, share):
    content = nested.read_bytes()
    nested.write_bytes(content[: int(len(content) * share)])
    with pytest.raises(DamagedError):
        read_skeleton(nested)


@pytest.mark.parametrize("start", [b"\0", b"\xff", b"PK\3\4", b"<!DOCTYPE html>\n", b"\x80\2}q"])
def test_a_large_foreign_file_is_refused(tmp_path, start):
    (tmp_path / "m.onnx").write_bytes(start * 100_000)
    with pytest.raises(DamagedError):
        read_skeleton(tmp_path / "m.onnx")
