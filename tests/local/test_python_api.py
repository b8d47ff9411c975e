import asyncio
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxlab
from onnxlab.errors import InputError
from onnxlab.schema.inspection import Inspection
from onnxlab.schema.runs import Run
from tests import graphs
from tests.processes import probes
from tests.runs import QUICK

DOC = Path(__file__).parents[2] / "docs" / "python.md"
X = np.ones((2, 16), np.float32)


def test_the_manuals_code_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(graphs.write(tmp_path / "model.onnx").parent)
    names, local = {}, DOC.read_text().partition("\n## A lab")[0]
    exec("\n".join(re.findall(r"```python\n(.*?)```", local, re.DOTALL)), names)
    assert isinstance(names["found"], Inspection)
    assert (names["found"].parameters, names["found"].macs) == (16 * 8, 8 * 16 * 8)
    assert names["best"].latency_ms.p50_low <= names["best"].latency_ms.p50
    run = Run.model_validate_json((tmp_path / "run.json").read_text())
    assert (run.kind, run.outcome, run.gate.exit_status) == ("compare", "fail", 1)
    assert any("drift" in reason.code for reason in run.gate.reasons)
    assert [run.rivals[0].model.file_name, run.model.file_name] == [
        "model.onnx",
        "model.int8-static.onnx",
    ]
    assert len(run.real_samples.samples) == 8
    assert names["frame"]["level"].tolist() == ["basic", "all"]
    assert names["frame"].query("fastest")["p50_low_ms"].item() == names["best"].latency_ms.p50_low


@pytest.mark.slow
def test_a_tuning_recommends_a_result_and_marks_it_in_its_frame(dense):
    run = onnxlab.tune(dense, objective="throughput", dims={"batch": [1, 64]}, **QUICK)
    (best,) = run.to_frame().query("recommended").itertuples()
    assert (best.result, best.batch, best.outputs) == (run.recommended.id, 64, "match")
    assert set(run.to_frame("comparisons")["metric"]) >= {"time_per_item"}


def test_the_settings_of_a_lab_are_not_read(dense, monkeypatch):
    monkeypatch.setenv("ONNXLAB_URL", "not a lab")
    monkeypatch.setenv("ONNXLAB_CA_FILE", "absent.pem")
    assert onnxlab.bench(dense, **QUICK).state == "done"


def test_importing_the_package_imports_nothing_heavy():
    code = "import sys, onnxlab; print({'numpy', 'pydantic', 'onnx'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
    assert "bench" in dir(onnxlab)


def test_a_model_in_memory_is_measured_in_a_running_loop_and_on_another_thread():
    model, seen = graphs.build(graphs.DENSE, w=(16, 8)), []
    right = np.maximum(X @ onnx.numpy_helper.to_array(model.graph.initializer[0]), 0)

    async def both():
        here = onnxlab.bench(model, inputs=X, expected={"y": right}, progress=seen.append, **QUICK)
        keys = {"inputs": [{"x": X}], "expected": [right + 1]} | QUICK
        return here, await asyncio.to_thread(onnxlab.bench, model, **keys)

    checks = [run.results[0].outputs for run in asyncio.run(both())]
    assert [(c.verdict, c.reference) for c in checks] == [
        ("match", "expected"),
        ("mismatch", "expected"),
    ]
    assert [each.stage for each in seen[-2:]] == ["round 1 of 1", "splitting the memory"]


@pytest.mark.posix
def test_a_run_shows_as_its_report_with_names_as_text_and_no_command_for_a_lab(tmp_path):
    path = graphs.write(tmp_path / "<i>$a$.onnx")
    (tmp_path / "spec.yaml").write_text("effort: quick\nlevels: [basic]\n")
    keys = {"levels": "all", "shapes": {"x": X.shape}, "profile": True, "variants": "fixed"}
    run = onnxlab.bench(path, spec=tmp_path / "spec.yaml", variants_to=tmp_path / "out", **keys)
    assert {(r.level, r.evidence.rounds, *r.shapes["x"]) for r in run.results} == {
        ("all", 1, 2, 16)
    }
    for document in (run, onnxlab.inspect(path)):
        assert "<i>$a$.onnx" in repr(document) == str(document)
        assert r"\<i\>\$a\$.onnx" in document._repr_markdown_()
        html = document._repr_html_()
        assert "&lt;i&gt;$a$.onnx" in html
        assert "<i>" not in html
        assert "<table" in html
    assert run.id not in repr(run)


def test_the_test_data_beside_a_model_is_fed_unless_declined(tmp_path):
    path = graphs.write(tmp_path / "m.onnx")
    (folder := tmp_path / "test_data_set_0").mkdir()
    onnx.save_tensor(onnx.numpy_helper.from_array(X, "x"), folder / "input_0.pb")
    assert onnxlab.bench(path, **QUICK).real_samples.files.beside_model
    assert onnxlab.bench(path, test_data=False, **QUICK).real_samples is None


def test_an_interrupt_leaves_no_probe_behind(dense):
    def interrupt(progress):
        if progress.stage.startswith("round"):
            assert probes()
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        onnxlab.bench(dense, progress=interrupt, **QUICK)
    assert not probes()


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"level": "all"}, "Did you mean 'levels'"),
        ({"dims": {"bach": 2}}, "Did you mean 'batch'"),
        ({"on": "arch=aarch64"}, "measures here"),
        ({"inputs": {"file": X}}, "no such input"),
        ({"inputs": {"x": [[1], [1, 2]]}}, "not an array"),
        ({"inputs": [1, 2]}, "not a sample"),
        ({"inputs": []}, "empty"),
        ({"model": object()}, "onnxlab export"),
    ],
)
def test_bad_input_is_refused_with_its_fix_in_the_traceback(dense, keys, said):
    with pytest.raises(InputError, match=said):
        onnxlab.bench(**{"model": dense} | keys)


def test_one_model_alone_is_no_comparison(dense):
    with pytest.raises(InputError, match="two models"):
        onnxlab.compare(dense)
