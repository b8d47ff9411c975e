"""A tuning from the model's page, over REST and from the command, on one real lab."""

import json
import signal

import httpx
import pytest
from playwright.sync_api import expect

from tests.dashboards.presses import await_clipboard, button
from tests.processes import PATIENCE_S, PATIENT, eventually, onnxlab, started

NARROW = {"effort": "quick", "levels": "all", "threads": 1, "providers": "cpu"}


def post(up, route, model, spec, **options):
    files, data = {"model": (model.name, model.read_bytes())}, {"spec": json.dumps(spec)}
    url = f"{up.url}/api/v1/{route}"
    return httpx.post(url, files=files, data=data, **PATIENT, **options)


def test_from_the_models_page_to_a_spec_that_check_takes(up, visit, dense, tmp_path):
    model = post(up, "runs", dense, NARROW).json()["model"]["id"]
    page = visit(up.url)
    page.goto(f"/models/{model}")
    page.get_by_role("link", name="Tune it").click()
    page.get_by_label("all", exact=True).check()
    page.get_by_label("Threads").fill("1")
    page.get_by_label("Effort").select_option("quick")
    expect(page.locator("#commands")).to_contain_text("onnxlab tune dense.onnx --level all")
    expect(page.locator("#commands")).to_contain_text("--effort quick")
    page.get_by_role("button", name="Start the run").click()
    expect(page.locator("#answer pre")).to_contain_text("ort.InferenceSession('dense.onnx'")
    expect(page.locator("#job1-finalists")).to_contain_text("the defaults")

    run, spec = page.url.rpartition("/")[2], tmp_path / "tuned.toml"
    (tmp_path / "report.html").write_bytes(httpx.get(f"{page.url}/report.html", **PATIENT).content)
    kept = visit(url := (tmp_path / "report.html").as_uri(), offline=True)
    kept.goto(url)
    button(kept, "Copy").click()
    await_clipboard(kept, lambda text: "ort.InferenceSession('dense.onnx'" in text)

    spec.write_text(onnxlab(up.home, "show", run, "--format", "spec").stdout)
    asked = ("--name", "net", "--spec", spec, "--effort", "quick", "--format", "json")
    checked = onnxlab(up.home, "check", dense, "--branch", "main", *asked)
    (result,) = json.loads(checked.stdout)["results"]
    assert (checked.returncode, result["state"], result["threads"]) == (0, "ok", 1)

    page.locator("#job1-finalists").get_by_role("link", name="the defaults", exact=True).click()
    expect(page.locator("#figures")).to_contain_text("p50")


def test_the_command_prints_the_document_and_writes_the_python(up, dense, tmp_path):
    narrow = ("--effort", "quick", "--level", "all", "--threads", 1, "--dim", "batch=1,64")
    asked = ("--objective", "throughput", "--format", "json", "--report", f"python={tmp_path}/a.py")
    done = onnxlab(up.home, "tune", dense, *narrow, *asked)
    run = json.loads(done.stdout)
    assert (done.returncode, run["kind"], run["gate"]) == (0, "tune", None)
    assert run["recommended"] in run["results"]
    assert {each["batch"] for each in run["jobs"][0]["tuning"]["trials"]} == {1, 64}
    assert "InferenceSession" in (tmp_path / "a.py").read_text()


@pytest.mark.parametrize(
    ("route", "spec", "code"),
    [
        ("tunings", {"objective": "cost"}, "no_price"),
        ("tunings", {"dims": {"batch": [1, 2]}}, "several_shapes"),
        ("tunings", {"load": {"offline": True}}, "invalid_spec"),
        ("tunings", {"copies": "included,excluded"}, "invalid_spec"),
        ("tunings", {"objective": "speed"}, "invalid_spec"),
        ("comparisons", {"runtimes": "a,b", "variants": True}, "invalid_spec"),
    ],
)
def test_what_cannot_be_done_is_refused_before_it_is_queued(up, dense, route, spec, code):
    reply = post(up, route, dense, spec)
    assert (reply.is_client_error, reply.json()["code"]) == (True, code)


def test_a_benchmark_is_not_taken_for_a_tuning(up, dense):
    key = {"headers": {"Idempotency-Key": "once"}}
    run = post(up, "runs", dense, NARROW, **key).json()["id"]
    assert post(up, "tunings", dense, NARROW, **key).json()["code"] == "idempotency_key_reused"
    for command in (("show", run), ("bench", dense)):
        done = onnxlab(up.home, *command, "--format", "python")
        assert (done.returncode, "only a tuning has" in done.stderr) == (2, True)


def test_a_cancelled_tuning_shows_what_its_search_found(up, visit, dense, capfd):
    def searching():
        runs = httpx.get(f"{up.url}/api/v1/runs?kind=tune&state=running", **PATIENT).json()
        found = (httpx.get(f"{up.url}/api/v1/runs/{r['id']}", **PATIENT) for r in runs["runs"])
        return [each.json()["id"] for each in found if each.json()["jobs"][0]["provisional_trials"]]

    asked = ("--effort", "thorough", "--level", "all", "--threads", 1)
    with started(up.home, "tune", dense, *asked) as process:
        (run,) = eventually(searching)
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE_S) == 130
    assert "The best so far" in capfd.readouterr().err
    assert "The best so far" in onnxlab(up.home, "show", run).stdout
    page = visit(up.url)
    page.goto(f"/runs/{run}")
    expect(page.locator("#job1")).to_contain_text("Cancelled")
    expect(page.locator("#job1-search tbody")).to_contain_text("the defaults")
