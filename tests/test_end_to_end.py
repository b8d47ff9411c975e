"""onnxlab's main job, with nothing scripted: the real command, lab, worker and onnxruntime."""

import html
import json

import httpx
import numpy as np

from tests import graphs
from tests.processes import PATIENT, QUICK, onnxlab, server

FAST_LAYERS, SLOW_LAYERS = 1, 24
"""The two differ so much that no busy neighbour can hide which model is the slower."""


def write_model(path, layers):
    nodes = "  ".join(f"t{n + 1} = MatMul(t{n}, w)" for n in range(layers))
    text = f"g (float[32,128] t0) => (float[32,128] y) {{ {nodes}  y = Tanh(t{layers}) }}"
    return graphs.write(path, text, w=np.eye(128, dtype=np.float32))


def test_a_model_is_benchmarked_its_commits_are_gated_and_the_pages_show_it(tmp_path):
    home = tmp_path / "home"
    fast = write_model(tmp_path / "fast.onnx", FAST_LAYERS)
    slow = write_model(tmp_path / "slow.onnx", SLOW_LAYERS)

    def run(*arguments, status=0):
        done = onnxlab(home, *arguments, "--threads", 1, "--format", "json")
        assert done.returncode == status, done.stdout + done.stderr
        return json.loads(done.stdout)

    def check(model, commit, *flags, status=0):
        origin = "--name", "net", "--branch", "main", "--commit", commit
        return run("check", model, *origin, *flags, status=status)

    def outcome(checked):
        return checked["gate"]["outcome"], checked["comparisons"][0]["verdict"]

    benchmark = run("bench", fast, *QUICK)  # No server is running yet.
    (result,) = benchmark["results"]
    assert (result["state"], result["outputs"]["verdict"]) == ("ok", "match")
    assert result["shapes"] == {"t0": [32, 128]}
    assert result["latency_ms"]["p50"] > 0

    with server(home) as lab, httpx.Client(base_url=lab.url, **PATIENT) as site:
        check(slow, "first", "--effort", "quick")
        assert outcome(check(fast, "improves")) == ("pass", "faster")
        failed = check(slow, "regresses", status=1)
        assert outcome(failed) == ("fail", "slower")

        def page(path):
            return html.unescape(site.get(path).raise_for_status().text)

        (alert,) = site.get("/api/v1/alerts").json()["alerts"]
        assert alert["commit"] == "regresses"
        assert f"/alerts/{alert['id']}" in page("/")
        assert f"/results/{result['id']}" in page(f"/runs/{benchmark['id']}")
        assert failed["comparisons"][0]["causes"][0]["message"] in page(f"/runs/{failed['id']}")
