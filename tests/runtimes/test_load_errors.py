import re

import onnx
import pytest

from tests import graphs


def too_new_ir(model):
    model.ir_version = 99


def too_new_opset(model):
    model.opset_import[0].version = 99


def custom_operator(model):
    model.graph.node[1].op_type, model.graph.node[1].domain = "Shimmer", "own"


def operator_of_a_later_opset(model):
    model.graph.node[1].op_type = "Gelu"


@pytest.mark.parametrize(
    ("spoil", "code", "words"),
    [
        (too_new_ir, "ir_version_unsupported", r"IR version 99, and {} reads up to IR version \d+"),
        (too_new_opset, "opset_unsupported", r"opset 99 of ai.onnx, and {} runs up to opset \d+"),
        (custom_operator, "operator_unknown", "Shimmer of the domain own, which {} does not have"),
        (operator_of_a_later_opset, "operator_unknown", "Gelu in opset 18, where {} does not"),
    ],
)
def test_what_a_runtime_lacks_is_named_on_both_sides(measure, tmp_path, spoil, code, words):
    model = graphs.build(graphs.DENSE, w=(16, 8))
    spoil(model)
    onnx.save(model, tmp_path / "m.onnx")
    (result,) = measure(tmp_path / "m.onnx").results
    assert result.error.code == code
    assert re.search(words.format(f"onnxruntime {result.runtime.version}"), result.error.message)
    assert result.error.hint
