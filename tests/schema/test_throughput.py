"""Throughput counts items, whichever axis holds them, and however many each real sample has."""

import numpy as np
import pytest

import onnxlab
from tests import graphs
from tests.runs import QUICK


@pytest.mark.parametrize(
    ("graph", "shape", "batch"),
    [
        ("(float[batch,16] x) => (float[batch,16] y) { y = Tanh(x) }", [8, 16], 8),
        ("(float[8,16] x) => (float[8,16] y) { y = Tanh(x) }", [8, 16], 8),
        ("(float[steps,16] x) => (float[steps,16] y) { y = Softmax<axis=0>(x) }", [50, 16], 1),
    ],
    ids=["free", "fixed", "sequence"],
)
def test_items_a_second_are_the_batch_over_the_median(measure, tmp_path, graph, shape, batch):
    model = graphs.write(tmp_path / "m.onnx", f"g {graph}")
    (result,) = measure(model, providers="cpu", shapes={"x": shape}).results
    assert result.batch == batch
    assert result.items_per_s == pytest.approx(1000 * batch / result.latency_ms.p50)


def test_samples_of_several_batch_sizes_count_with_all_their_items(dense):
    samples = [np.ones((rows, 16), "f") for rows in (1, 2, 9)]
    (result,) = onnxlab.bench(dense, inputs=samples, providers="cpu", **QUICK).results
    assert result.batch is None
    assert result.items_per_s == pytest.approx(1000 * 12 / sum(result.sample_p50_ms))
