"""Bisects real runtimes, which are installed from an index in a folder."""

import io
import re
import subprocess
import zipfile

import httpx
import onnx
import pytest

import onnxlab as library
from onnxlab.runtimes.definitions import BUILT_PYTHON, added_names, runtime_folder
from onnxlab.runtimes.installer import add_runtime
from onnxlab.schema.runs import Run
from tests import graphs, releases
from tests.processes import PATIENT, onnxlab, server, started
from tests.upgrades import Upgradable

VERSIONS = ["1.16.3", "1.17.0", "1.17.1", "1.18.0", "1.19.0", "1.19.2", "1.20.0", "1.21.0"]
QUICK = ("--effort", "quick", "--threads", "1")
# Unless constants are folded, each call multiplies the two large weights.
MODEL = """secret (float[4,256] secret_x) => (float[4,256] secret_y) {
    [secret_act] secret_a = Tanh(secret_x)
    secret_w = MatMul(secret_u, secret_v)
    [secret_dense] secret_m = MatMul(secret_a, secret_w)
    [secret_end] secret_y = Softmax(secret_m)
}"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "secret.onnx"
    return graphs.write(path, MODEL, secret_u=(256, 256), secret_v=(256, 256))


@pytest.fixture(scope="module")
def bisected(tmp_path_factory, model):
    """A slowdown in the sixth of eight releases, found by the command on a person's own machine."""
    folder = tmp_path_factory.mktemp("bisected")
    for place, version in enumerate(VERSIONS):
        releases.publish(folder / "index", version, releases.UNOPTIMIZED * (place >= 5))
    asked = "--good", "1.16", "--bad", "1.21", *QUICK, "--output", folder / "report"
    asked += "--report", f"json={folder / 'run.json'}", "--report", f"junit={folder / 'run.xml'}"
    done = onnxlab(folder / "home", "bisect", model, *asked, **releases.variables(folder / "index"))
    assert done.returncode == 0, done.stdout + done.stderr
    return folder, Run.model_validate_json((folder / "run.json").read_text()), done.stdout


def test_a_slowdown_in_one_of_eight_runtimes_takes_four_comparisons(bisected):
    folder, run, printed = bisected
    found = run.jobs[0].bisection
    assert [each.name for each in found.releases] == VERSIONS
    assert (found.first_slower, len(found.slowdowns)) == ("1.19.2", 1)
    assert len(found.comparisons) <= 4
    assert "It became slower in onnxruntime 1.19.2. Against 1.19.0: +" in printed
    assert 'message="It became slower in onnxruntime 1.19.2.' in (folder / "run.xml").read_text()
    assert len(added_names(folder / "home/worker/releases")) == 5  # Only those that were compared.


def test_the_kernel_and_a_setting_are_named(bisected):
    found = bisected[1].jobs[0].bisection
    assert found.slowdowns[0].kernels[0].nodes == ["secret_dense"]
    assert found.remedies[0].change in ("level extended", "level basic")
    assert {each.change for each in found.remedies} <= {"level extended", "level basic"}
    assert "A setting wins" in bisected[2]


def test_the_bug_report_is_small_private_and_shows_the_slowdown_by_itself(bisected):
    folder = bisected[0]
    assert [n.op_type for n in onnx.load(folder / "report/model.onnx").graph.node] == ["MatMul"] * 2
    files = sorted((folder / "report").iterdir())
    assert [each.name for each in files] == ["README.md", "model.onnx", "reproduce.py"]
    assert not any(b"secret" in each.read_bytes() for each in files)
    assert "pip install onnxruntime==1.19.2 && python reproduce.py" in files[0].read_text()
    ms = []
    for version in ("1.19.0", "1.19.2"):
        python = runtime_folder(folder / "home/worker/releases", version) / BUILT_PYTHON
        said = subprocess.check_output([python, files[2]], text=True)
        ms.append(float(re.fullmatch(rf"onnxruntime {version}: median (\S+) ms\n", said)[1]))
    assert ms[1] > 2 * ms[0]


def test_the_lab_shows_it_and_has_no_new_runtime_or_result(bisected):
    folder, run, _ = bisected
    route = f"/api/v1/runs/{run.id}/jobs/{run.jobs[0].id}/bug-report.zip"
    with server(folder / "home") as up, httpx.Client(base_url=up.url, **PATIENT) as lab:
        page = lab.get(f"/runs/{run.id}").text
        assert "It became slower in onnxruntime 1.19.2." in page
        assert f'href="{route}"' in page
        with zipfile.ZipFile(io.BytesIO(lab.get(route).content)) as archive:
            assert archive.read("model.onnx") == (folder / "report/model.onnx").read_bytes()
        assert lab.get(route.replace(run.jobs[0].id, "other")).status_code == 404
        for path in (f"/results/{run.results[0].id}", f"/runs/{run.id}/report.html", "/runs"):
            assert lab.get(path).status_code == 200
        for form in ("markdown", "csv", "bencher"):
            assert lab.get(f"/api/v1/runs/{run.id}/report?format={form}").status_code == 200
        (host,) = lab.get("/api/v1/hosts").json()["hosts"]
        assert [each["name"] for each in host["runtimes"]] == ["default"]
        assert "secret.onnx" not in lab.get("/").text
        backwards = {"model": run.model.id, "spec": {"good": "1.21", "bad": "1.16"}}
        assert lab.post("/api/v1/bisections", json=backwards).json()["code"] == "invalid_spec"


def test_a_labs_worker_installs_nothing_unless_its_owner_allows_it(bisected, model, tmp_path):
    with server(tmp_path / "lab", "serve") as lab:
        variables = releases.variables(bisected[0] / "index") | {"ONNXLAB_URL": lab.url}
        with started(tmp_path / "host", "worker", **variables):
            # What the submitter's own settings allow does not count.
            variables["ONNXLAB_INSTALL_RELEASES"] = "true"
            asked = "bisect", model, "--good", "1.16", "--bad", "1.21"
            done = onnxlab(tmp_path / "client", *asked, **variables)
    assert done.returncode == 3
    assert "has no onnxruntime 1.16 or 1.21" in done.stdout
    assert "ONNXLAB_INSTALL_RELEASES=true" in done.stdout
    assert not (tmp_path / "host/worker/releases").exists()


def test_a_release_that_was_never_published_is_bad_input(bisected, model):
    folder, asked = bisected[0], ("--good", "1.20", "--bad", "1.99")
    done = onnxlab(folder / "home", "bisect", model, *asked, **releases.variables(folder / "index"))
    assert done.returncode == 2
    assert "has no onnxruntime 1.99. In that range it has: 1.20.0, 1.21.0." in done.stdout


def test_an_earlier_bug_report_is_not_overwritten(bisected, model, tmp_path):
    asked = "--good", "1.16", "--bad", "1.21", "--output", bisected[0] / "report"
    done = onnxlab(tmp_path, "bisect", model, *asked)
    assert (done.returncode, "already has a README.md" in done.stderr) == (2, True)


def test_a_hosts_own_runtimes_are_searched_past_one_that_cannot_load_it(
    model, tmp_path, monkeypatch
):
    monkeypatch.setenv("ONNXLAB_HOME", str(tmp_path))
    monkeypatch.setenv("ONNXLAB_INSTALL_RELEASES", "false")
    monkeypatch.setattr("onnxlab.jobs.bisection.remedies._SECONDS", {"quick": 0})
    changes = {"1.16.0": "", "1.17.0": releases.REFUSING, "1.18.0": releases.UNOPTIMIZED}
    for version, code in changes.items():
        (runtime := Upgradable(tmp_path / version)).install(version)
        with (runtime.packages / "onnxruntime/__init__.py").open("a") as file:
            file.write(code)
        add_runtime(tmp_path / "worker", f"ort-{version}", python=str(runtime.python))
    keys = {"effort": "quick", "threads": 1}
    run = library.bisect(model, good="1.16", bad="1.18", output=tmp_path / "report", **keys)
    found = run.jobs[0].bisection
    assert (found.first_slower, found.slowdowns[0].between) == (None, ["1.17.0"])
    assert "Unsupported model IR version" in found.releases[1].skipped.message
    assert "any of 1.17.0, 1.18.0, since 1.17.0 could not be measured" in " ".join(str(run).split())
    assert (tmp_path / "report/reproduce.py").exists()

    backwards = library.bisect(model, runtimes=["ort-1.18.0", "ort-1.16.0"], **keys)
    found = backwards.jobs[0].bisection
    assert (found.outcome, found.slowdowns, len(found.comparisons)) == ("not_slower", [], 1)
