"""Buttons and commands measure what stands beside them, on a real lab."""

import json
import subprocess

import httpx
import onnx
import pytest
from playwright.sync_api import expect

from tests import graphs
from tests.dashboards.presses import at_rest, button
from tests.dashboards.tables import assert_csv_matches
from tests.processes import PATIENT

QUICK = {"effort": "quick", "levels": "all"}
NET = "g (float[rows,16] x) => (float[rows,16] y) {{ y = {}(x) }}"


@pytest.fixture
def api(up):
    with httpx.Client(base_url=f"{up.url}/api/v1", **PATIENT) as client:
        yield client


def ended(api, run_id):
    while not (run := api.get(f"/runs/{run_id}", params={"wait": 30}).json())["ended_at"]:
        pass
    return run


def bench(api, operator, **spec):
    model = (f"{operator}.onnx", graphs.build(NET.format(operator)).SerializeToString())
    sent = api.post("/runs", files={"model": model}, data={"spec": json.dumps(QUICK | spec)})
    return ended(api, sent.raise_for_status().json()["id"])


def started_by(page, api, pressed):
    """The one run that a double click starts, once it has ended."""
    before = len(api.get("/runs").json()["runs"])
    at_rest(page)
    pressed.dblclick()
    page.wait_for_url("/runs/*")
    assert len(api.get("/runs").json()["runs"]) == before + 1
    return ended(api, page.url.rpartition("/")[2])


def cells(run):
    return {(r["level"], r["threads"], *r["shapes"]["x"]) for r in run["results"]}


def test_compares_buttons_and_the_profiles_measure_their_own_rows(up, visit, api):
    base, candidate = (
        bench(api, operator, threads=3, levels="basic", dims={"rows": [2, 7]})
        for operator in ("Abs", "Tanh")
    )
    other = bench(api, "Neg", threads=1, dims={"rows": 5})
    page = visit(up.url)
    page.goto("/compare")
    left, right, rows = (page.locator(each) for each in ("#base", "#candidate", "#pairs tbody tr"))
    left.get_by_label("Model").select_option(other["model"]["id"])
    left.get_by_label("Configuration").select_option(label="cpu all, 1 thread")
    page.wait_for_url("**base_setting=*")
    left.get_by_label("Model").select_option(base["model"]["id"])
    expect(left.get_by_label("Configuration")).to_have_value("")
    right.get_by_label("Model").select_option(candidate["model"]["id"])
    expect(rows).to_have_count(2)
    assert assert_csv_matches(page)

    beside = page.locator("#pairs .lines", has_text="7x16 (rows=7)").locator("+ form")
    run = started_by(page, api, button(beside, "Measure them interleaved"))
    assert (run["kind"], cells(run)) == ("compare", {("basic", 3, 7, 16)})
    page.go_back()
    page.reload()
    expect(rows.filter(has_text="7x16")).to_contain_text("interleaved")
    expect(rows.filter(has_text="2x16")).to_contain_text("apart")

    result = next(each for each in base["results"] if each["shapes"]["x"][0] == 7)
    page.goto(f"/results/{result['id']}/profile")
    run = started_by(page, api, button(page, "Measure it with a profile"))
    assert cells(run) == {("basic", 3, 7, 16)}
    assert [bool(each["profile"]) for each in run["results"]] == [True]

    page.goto(f"/new?model={result['model']}&like={result['id']}")
    expect(page.locator("#inputs tbody tr")).to_have_count(1)
    expect(page.get_by_label("Size of rows")).to_have_attribute("placeholder", "7")


def test_new_run_starts_a_bisection(up, visit, api, dense):
    uploaded = api.post("/inspections", files={"model": (dense.name, dense.read_bytes())})
    page = visit(up.url)
    page.goto(f"/new?model={uploaded.json()['model']}")
    at_rest(page)
    page.get_by_label("Kind of run").select_option("bisect")
    expect(page.locator("#inputs")).to_contain_text("with “Good release” and “Bad release”")
    page.get_by_label("Good release").fill("1.30")
    page.get_by_label("Bad release").fill("1.24")
    page.get_by_label("Bad release").press("Enter")
    expect(page.locator("#inputs")).to_contain_text("1.24, must be later than the good one")
    page.get_by_label("Bad release").fill("1.31")
    page.get_by_label("Bad release").press("Enter")
    expect(page.locator("#commands")).to_contain_text("bisect dense.onnx --good 1.30 --bad 1.31")
    expect(page.locator("#commands")).to_contain_text("/api/v1/bisections")
    run = started_by(page, api, button(page, "Start the run"))
    assert (run["kind"], run["spec"]["good"], run["spec"]["bad"]) == ("bisect", "1.30", "1.31")
    expect(page.locator("main")).to_contain_text("has no onnxruntime 1.30")


def test_new_run_sets_unnamed_axes_keeps_the_files_name_and_its_commands_run(
    up, visit, api, tmp_path
):
    model = graphs.build("g (float[?,16] x) => (float[?,8] y) { y = MatMul(x, w) }", w=(16, 8))
    (tmp_path / "the weights").mkdir()
    location = "the weights/a,b;c.bin"
    saved = {"save_as_external_data": True, "location": location, "size_threshold": 0}
    onnx.save(model, first := tmp_path / "first.onnx", **saved)
    (second := tmp_path / "second & last.onnx").write_bytes(first.read_bytes())
    page = visit(up.url)
    for path in (first, second):
        page.goto("/new")
        at_rest(page)
        page.get_by_label("Drop a model here").set_input_files([path, tmp_path / location])
        page.wait_for_url("/new?*")
    first.unlink()
    expect(page.locator("#choices")).to_contain_text("already has this file, as first.onnx")
    page.get_by_label("Shape of x").fill("3x5")
    page.get_by_label("Shape of x").press("Enter")
    expect(page.locator("#inputs")).to_contain_text("cannot have the shape 3x5")
    page.get_by_label("Shape of x").fill("3x16")
    page.get_by_label("all", exact=True).check()
    page.get_by_label("Effort").select_option("quick")
    expect(page.locator("#commands")).to_contain_text("--shape x=3x16 --effort quick")
    assert assert_csv_matches(page)
    curl = page.locator("#commands pre").last.inner_text()

    run = started_by(page, api, button(page, "Start the run"))
    expect(page.locator("h1")).to_have_text(second.name)
    assert [each["shapes"] for each in run["results"]] == [{"x": [3, 16]}]
    again = ended(api, json.loads(subprocess.check_output(curl, shell=True, cwd=tmp_path))["id"])
    assert (again["spec"], again["model"]) == (run["spec"], run["model"])
    assert [each["state"] for each in again["results"]] == ["ok"]
    page.goto("/models?search=second")
    expect(page.locator("#models tbody")).to_contain_text(f"also uploaded as {second.name}")
