from tests import graphs


def test_a_text_model_gets_a_sequence_and_ids_within_its_table(measure, tmp_path):
    text = "g (int64[batch,sequence] ids) => (float[batch,sequence,4] y) { y = Gather(table, ids) }"
    found = measure(graphs.write(tmp_path / "m.onnx", text, table=(5, 4)))
    assert (found.results[0].state, found.results[0].shapes) == ("ok", {"ids": [1, 128]})
    assert found.inputs.scenarios[0].inputs[0].values.high == 4


def test_an_image_model_gets_an_image(measure, tmp_path):
    text = "g (float[n,3,h,w] x) => (float[n,2,?,?] y) { y = Conv(x, k) }"
    (result,) = measure(graphs.write(tmp_path / "m.onnx", text, k=(2, 3, 3, 3))).results
    assert (result.state, result.shapes) == ("ok", {"x": [1, 3, 224, 224]})
