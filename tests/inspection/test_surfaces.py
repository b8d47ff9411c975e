"""The document, and the command that prints it."""

import csv
import io
import json

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

from onnxlab_cli.main import app
from tests import graphs

NAME = "=[red]a|b\x1b[2J"


@pytest.fixture
def inspect(tmp_path):
    text = "g (float[batch,16] x) => (float[batch,8] y) { m = MatMul(x, w)  y = own.Glow(m, t) }"
    model = graphs.build(text, w=(16, 8), t=np.arange(3))
    model.graph.node[0].name, model.producer_name, model.model_version = NAME, "maker", 7
    model.metadata_props.add(key="author", value="caf?")
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString().replace(b"caf?", b"caf\xe9"))

    def inspect(*flags):
        arguments = ["inspect", str(tmp_path / "m.onnx"), "--dim", "batch=2", *flags]
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout

    return inspect


def test_the_document(inspect):
    found = json.loads(inspect("--format", "json"))
    expected = {
        "ir_version": 9,
        "producer": "maker",
        "model_version": 7,
        "metadata": {"author": "caf\ufffd"},
        "operators": {"MatMul": 1, "own.Glow": 1},
        "categories": {"matrix product": 1, "custom": 1},
        "parameters": 131,
        "parameters_by_type": {
            "float32": {"parameters": 128, "bytes": 512},
            "int64": {"parameters": 3, "bytes": 24},
        },
        "macs": 256,
        "macs_is_lower_bound": True,
    }
    assert {key: found[key] for key in expected} == expected
    assert found["opsets"]["ai.onnx"] == 18
    assert [each["shape"] for each in found["inputs"] + found["outputs"]] == [
        ["batch", 16],
        ["batch", 8],
    ]


def test_reports_mark_a_partial_total_and_keep_names_as_text(inspect):
    table, markdown = inspect(), inspect("--format", "markdown")
    for report in (table, markdown):
        assert "at least 256 MACs (1 node uncounted)" in report
    assert r"=[red]a|b\x1b[2J" in table
    assert r"=\[red\]a\|b\\x1b\[2J" in markdown
    assert "256 MACs" in inspect("--node", NAME)


def test_csv_has_a_row_for_each_node(inspect):
    first, second = csv.DictReader(io.StringIO(inspect("--format", "csv")))
    assert first["node"].startswith("'=")
    assert (first["input_shapes"], first["macs"]) == ("[2, 16] [16, 8]", "256")
    assert (second["macs"], second["uncounted"]) == ("", "there is no formula for it")


def test_weights_in_constants_are_parameters_too(inspected):
    model = graphs.build(
        "g (float[9,4] x) => (y) { w = Constant<value = float {0}>()  y = MatMul(x, w) }"
    )
    model.graph.node[0].attribute[0].t.CopyFrom(
        onnx.numpy_helper.from_array(np.ones((4, 9000), np.float32))
    )
    found = inspected(model)
    assert (found.parameters, found.macs) == (36_000, 9 * 36_000)
