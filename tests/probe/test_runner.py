"""The probe's runner, in this process, on real onnxruntime."""

import os

import ml_dtypes
import numpy as np
import pytest

from onnxlab.probe.commands import Commands
from onnxlab.probe.values import UNREADABLE, RawTensor, read_values, write_values
from onnxlab.verify.differences import as_array
from tests import graphs

X = np.array([1.5, -2], np.float32)
BF16 = RawTensor(16, (2,), X.astype(ml_dtypes.bfloat16).tobytes())
TEXT = np.array(["é", ""], object)
VALUES = {
    "string[2]": TEXT,
    "bool[2]": X > 0,
    "float16[2]": X.astype(np.float16),
    "bfloat16[2]": BF16,
    "seq(float[2])": [X, -X],
    "seq(string[2])": [TEXT],
    "optional(float[2])": X,
    "optional(seq(float[2]))": [X],
    "optional(int64[2])": None,
}
VECTORIZE = "v = ai.onnx.ml.DictVectorizer<int64_vocabulary = [1, 2]>(m)"


@pytest.fixture
def fed(tmp_path):
    def fed(text, feeds):
        probe, model = Commands(), os.fspath(graphs.write(tmp_path / "m.onnx", text))
        probe.load(
            model=model, provider="CPUExecutionProvider", level="all", threads=1, placement=False
        )
        write_values(tmp_path / "feeds", feeds)
        probe.feed(tmp_path / "feeds")
        assert len(probe.time(count=1, duration_ns=0, settle_ns=1, most=1)["latencies_ns"]) > 0
        probe.save_outputs(tmp_path / "outputs")
        return probe, read_values(tmp_path / "outputs")

    return fed


@pytest.mark.parametrize("left_out", [None, "bfloat16[2]"], ids=["all", "numpy's only"])
def test_every_type_passes_through_one_model(fed, left_out):
    values = {kind: value for kind, value in VALUES.items() if kind != left_out}
    ins, outs = (", ".join(f"{kind} {c}{n}" for n, kind in enumerate(values)) for c in "xy")
    body = " ".join(f"y{n} = Identity(x{n})" for n in range(len(values)))
    feed = {f"x{n}": value for n, value in enumerate(values.values())}
    _, (outputs,) = fed(f"g ({ins}) => ({outs}) {{ {body} }}", [feed])
    np.testing.assert_equal(list(outputs.values()), list(values.values()))


def test_maps_come_out_beside_bfloat16(fed):
    text = """g (float[1,2] x) => (bfloat16[1,2] y, seq(map(int64, float)) z) {
        y = Cast<to = 16>(x)  z = ai.onnx.ml.ZipMap<classlabels_int64s = [7, 8]>(x) }"""
    _, (outputs,) = fed(text, [{"x": X[None]}])
    assert (as_array(outputs["y"]).tolist(), outputs["z"]) == ([[1.5, -2]], [{7: 1.5, 8: -2}])


@pytest.mark.parametrize("also", ["", ", float[1,2] v"])
def test_bfloat16_from_a_map_is_timed_though_it_cannot_be_read(fed, also):
    text = (
        f"g (map(int64, float) m) => (bfloat16[1,2] y{also}) {{ {VECTORIZE} y = Cast<to=16>(v) }}"
    )
    _, (outputs,) = fed(text, [{"m": {np.int64(2): np.float32(0.5)}}])
    assert outputs.pop("y") == UNREADABLE
    assert [value.tolist() for value in outputs.values()] == ([[[0, 0.5]]] if also else [])


def test_blocks_hold_whole_passes_also_when_thinned(fed, monkeypatch):
    probe, _ = fed("g (float[n] x) => (float[n] y) { y = Relu(x) }", [{"x": X}] * 3)
    assert len(probe.runner.time(1, duration_ns=1_000_000)) % 3 == 0
    monkeypatch.setattr(probe.runner, "time", lambda *_: list(range(30)))
    thinned = probe.time(count=1, duration_ns=0, settle_ns=0, most=2)["latencies_ns"]
    assert thinned == [0, 1, 2, 15, 16, 17]


def test_a_failure_names_its_sample(fed):
    text = "g (float[2] x, int64 i) => (float y) { y = Gather(x, i) }"
    with pytest.raises(RuntimeError, match="sample 2 of 3"):
        fed(text, [{"x": X, "i": np.array(index)} for index in (0, 9, 1)])
