"""What the pages say, read from their tables as CSV. The tests play the workers."""

import html
import re

import numpy as np
import pytest

from onnxlab.schema.document import Notice
from tests import graphs
from tests.api.alerting import raise_alert
from tests.api.conftest import only_sqlite
from tests.runs import compare_on


def test_the_alerts_csv_holds_the_alerts_of_every_page(lab, table, page):
    for number in range(51):
        raise_alert(lab, name=f"net{number}")
    assert ">Older<" in page("/alerts").text
    assert len(table("/alerts", "alerts")) == 51


def test_compare_says_whether_the_two_were_interleaved(repo, table, page):
    first, second, third = (repo.check(ms)["model"]["id"] for ms in (10, 9, 8.5))
    (row,) = table("/compare", "pairs", base=first, candidate=second)
    assert (row["verdict"], row["measured"]) == ("faster", "interleaved")
    assert float(row["at least %"]) <= float(row["change %"]) <= float(row["at most %"])
    assert "Measure them interleaved" not in page("/compare", base=first, candidate=second).text
    (swapped,) = table("/compare", "pairs", base=second, candidate=first)
    assert (swapped["verdict"], swapped["measured"]) == ("slower", "interleaved")
    assert (100 + float(swapped["at least %"])) * (100 + float(row["at most %"])) == pytest.approx(
        1e4
    )
    assert "Find the causes" in page("/compare", base=second, candidate=first).text

    (row,) = table("/compare", "pairs", base=first, candidate=third)
    assert (row["verdict"], row["measured"]) == ("inconclusive", "apart")
    assert float(row["change %"]) == pytest.approx(-15)
    text = page("/compare", base=first, candidate=third).text
    assert "were not interleaved" in text
    assert "Measure them interleaved" in text
    assert "The graphs have the same structure" in text


@only_sqlite
@pytest.mark.parametrize(
    ("width", "operator", "said", "said_swapped"),
    [
        (16, "Tanh", "x: 1x4 -> 1x16", "from the candidate's to the base's, x: 1x4 -> 1x16"),
        (4, "Neg", "outputs differ from the base", "base's outputs differ from the candidate's by"),
    ],
)
def test_the_pages_say_that_two_models_inputs_or_outputs_differ(
    api, new_worker, host, page, table, tmp_path, width, operator, said, said_swapped
):
    text = "g (float[1,{0}] x) => (float[1,{0}] y) {{ y = {1}(x) }}"
    base = graphs.write(tmp_path / "base.onnx", text.format(4, "Tanh"))
    candidate = graphs.write(tmp_path / "candidate.onnx", text.format(width, operator))
    worker = new_worker()
    worker.measurement = compare_on(host, base, candidate)
    files = {"base": base, "model": candidate}
    files = {key: (path.name, path.read_bytes()) for key, path in files.items()}
    run = api.post("/comparisons", files=files).raise_for_status().json()
    worker.complete(worker.take()).raise_for_status()
    sides = {"base": run["rivals"][0]["model"]["id"], "candidate": run["model"]["id"]}
    for shown in (page(f"/runs/{run['id']}"), page("/compare", **sides)):
        assert said in html.unescape(shown.text)
    swapped = {"base": sides["candidate"], "candidate": sides["base"]}
    assert said_swapped in html.unescape(page("/compare", **swapped).text)
    for each in (sides, swapped):
        assert [row["measured"] for row in table("/compare", "pairs", **each)] == ["interleaved"]


@only_sqlite
def test_compare_takes_configurations_from_their_samples_and_hosts_at_their_best(
    new_worker, bench, table, page, measurement
):
    big, small = new_worker(name="big"), new_worker(name="small", cpu="Small")
    model = bench(big, disable=4, all=1)["model"]["id"]
    bench(small, disable=3, all=9)
    options = dict(re.findall(r'<option value="(.+?)">(.*?)<', page("/compare", base=model).text))

    def value(start):
        return next(key for key, label in options.items() if label.startswith(start))

    (row,) = table("/compare", "pairs", base_pool=value("big"), candidate_pool=value("small"))
    assert (row["verdict"], row["measured"], row["change %"]) == ("slower", "apart", "200.0")

    (stored,) = measurement.comparisons
    levels = {result.id: result.level for result in measurement.results}
    sides = {"base_setting": stored.base, "candidate_setting": stored.candidate}
    chosen = {key: value(f"cpu {levels[result]}") for key, result in sides.items()}
    (row,) = table("/compare", "pairs", base=model, base_pool=value("big"), **chosen)
    assert (row["measured"], row["verdict"]) == ("interleaved", stored.verdict)
    assert float(row["change %"]) == pytest.approx(stored.change_pct)


@only_sqlite
def test_a_run_that_measured_nothing_is_not_listed_as_done(
    api, new_worker, bench, submit, dense, table, page
):
    bench(worker := new_worker(name="big"), all=1)
    broken = submit("{}", dense).json()["id"]
    (result,) = worker.measurement.results
    error = Notice(code="load_failed", message="It does not load.")
    changes = {"id": "f" * 32, "state": "failed", "latency_ms": None, "error": error}
    worker.measurement.results = [result.model_copy(update=changes)]
    worker.complete(worker.take()).raise_for_status()
    assert [run["nothing_measured"] for run in api.get("/runs").json()["runs"]] == [True, False]
    assert api.get(f"/runs/{broken}").json()["nothing_measured"]
    assert [row["state"] for row in table("/runs", "runs")] == ["nothing measured", "done"]
    assert "nothing measured" in page(f"/runs/{broken}").text


def test_settings_warn_before_the_last_admin_token_is_revoked(api, page):
    def add_admin():
        token = api.post("/tokens", json={"role": "admin"}).raise_for_status().json()["token"]
        api.headers["Authorization"] = f"Bearer {token}"

    add_admin()
    assert "last admin token" in page("/settings").text
    add_admin()
    assert "last admin token" not in page("/settings").text


def test_tables_sort_by_their_urls_and_export_names_as_text(
    new_worker, bench, table, page, tmp_path
):
    worker = new_worker()
    for name, ms, weight in (("=1+1.onnx", 10, 1), ("größe.onnx", 9, 2)):
        bench(worker, graphs.write(tmp_path / name, w=np.full((16, 8), weight, "f")), all=ms)
    assert [row["model"] for row in table("/", "map")] == ["'=1+1.onnx", "größe.onnx"]
    for order, names in (("3", ["größe", "=1+1"]), ("-3", ["=1+1", "größe"])):
        assert re.findall(r">([^<>]+)\.onnx<", page("/", sort=f"map:{order}").text) == names
    assert page("/", sort="map:99").status_code == 200
    assert page("/", csv="nothing").status_code == 404


def test_a_wrong_address_gets_a_page_and_another_projects_ids_get_nothing(
    new_worker, bench, page, api, holder
):
    run = bench(new_worker(), all=1)
    model, result = run["model"]["id"], api.get(f"/runs/{run['id']}").json()["results"][0]["id"]
    for path, query in (("/nowhere", {}), ("/", {"metric": "speed"}), ("/runs/<b>", {})):
        reply = page(path, **query)
        assert (reply.status_code // 100, "Go to the lab" in reply.text) == (4, True)
        assert "<b>" not in reply.text
    for query in ({"search": "\0"}, {"batch": 10**30}):
        assert page("/", **query).status_code < 500
    paths = [f"/results/{result}{tab}" for tab in ("", "/profile", "/graph")]
    paths += [f"/models/{model}", f"/models/{model}/graph", f"/runs/{run['id']}/report.html"]
    asked = [(path, {}) for path in paths] + [("/compare", {"base": model})]
    asked += [(path, {"model": model}) for path in ("/new", "/viewer/model.onnx")]
    assert {page(path, **query).status_code for path, query in asked} == {200}
    stranger = holder("admin", "vision")
    assert {page(path, stranger, **query).status_code for path, query in asked} == {404}
    assert "dense" not in "".join(page(p, stranger).text for p in ("/", "/models", "/compare"))


@only_sqlite
def test_a_policy_is_saved_as_it_is_shown_and_keeps_its_samples(api, page, tmp_path):
    np.save(tmp_path / "x.npy", np.ones((1, 16), np.float32))
    policy = 'on = ["rack=b"]\nthreshold_pct = 5\nbudgets = [{p50_ms = 3}]\nshapes.x = "1x16"'
    files = {"inputs": ("x.npy", (tmp_path / "x.npy").read_bytes())}
    before = api.put("/names/net/policy", data={"policy": policy}, files=files).json()
    form = page("/settings", name="net").text.partition('id="policy"')[2].partition("</form>")[0]
    shown = dict(re.findall(r'<input type="(?:text|hidden)" name="(.*?)" value="(.*?)"', form))
    shown["text"] = html.unescape(re.search(r"<textarea.*?>(.*?)</textarea", form, re.S)[1])
    assert (shown["threshold_pct"], shown["budgets.0.p50_ms"]) == ("5", "3")
    url = api.base_url.join("/settings/policies/net")
    assert api.put(url, json=shown).json() == before
    assert "threshold_pct" in api.put(url, json={"text": "treshold_pct: 1"}).json()["detail"]
    emptied = api.put(url, json={}).json()
    assert (emptied["policy"], emptied["real_samples"]) == ({}, before["real_samples"])
