"""`onnxlab.Lab` on a real lab, with its own CA and a real worker."""

import re

import numpy as np
import pytest

import onnxlab
from onnxlab.errors import OnnxlabError
from tests import graphs
from tests.cli.test_tls import exposed, new_token
from tests.manual.pages import PAGES, blocks
from tests.processes import onnxlab as command
from tests.runs import QUICK


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    home = tmp_path_factory.mktemp("lab")
    token = new_token(home)
    with exposed(home, "up", ONNXLAB_CALIBRATE_ON_JOINING="0") as lab:
        lab.home, lab.token = home, token
        yield lab


def test_the_manuals_code_runs_on_the_lab_that_has_the_home(served, tmp_path, monkeypatch):
    monkeypatch.chdir(graphs.write(tmp_path / "model.onnx").parent)
    monkeypatch.setenv("ONNXLAB_HOME", str(served.home))
    monkeypatch.setenv("ONNXLAB_TOKEN", served.token)
    names = {}
    exec("\n".join(blocks(re.split(r"\n## A lab\n", PAGES["python.md"])[1], "python")), names)
    assert names["run"].to_frame()["batch"].tolist() == [1, 8]
    (row,) = names["results"].itertuples()
    assert (row.name, row.commit, row.state, row.reliable) == ("encoder", "v1", "ok", False)
    assert names["history"].query("metric == 'latency_p50'")["value"].tolist() == [row.p50_ms]


def test_models_and_samples_in_memory_reach_a_lab_that_has_its_own_ca(served, tmp_path):
    model, x = graphs.build(graphs.DENSE, w=(16, 8)), np.ones((2, 16), np.float32)
    with onnxlab.Lab(served.url, served.token) as lab:
        load = {"streams": [1], "duration_s": 0.1}
        keys = {"inputs": x, "variants": "int8-dynamic", "load": load} | QUICK
        run = lab.bench(model, variants_to=tmp_path, **keys)
        smaller = tmp_path / run.jobs[0].variants[0].model.file_name
        compared = lab.compare(model, smaller, inputs=x, max_drift="0.0001%", **QUICK)
    assert run.to_frame()["variant"].fillna("").tolist() == ["", "int8-dynamic"]
    assert (run.to_frame("load").query("test == 'streams'")["per_s"] > 0).tolist()[0]
    assert (compared.outcome, compared.rivals[0].model.file_name) == ("fail", "base.onnx")

    unpinned, ca_file = served.token.rpartition("_")[0], tmp_path / "ca.pem"
    with pytest.raises(OnnxlabError, match="CERTIFICATE_VERIFY_FAILED"):
        onnxlab.Lab(served.url, unpinned).hosts()
    command(tmp_path, "ca", "-o", ca_file, ONNXLAB_URL=served.url, ONNXLAB_TOKEN=served.token)
    assert onnxlab.Lab(f"https://localhost:{served.port}", served.token, ca_file=ca_file).hosts()
