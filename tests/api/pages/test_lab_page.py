"""What the Lab page says, read from its tables as CSV. The tests play the workers."""

import html
import json
import re

import httpx
import onnx
import pytest

from onnxlab.jobs.job import measure_job
from onnxlab.model.bundle import open_bundle
from onnxlab.schema.job_request import JobRequest
from onnxlab.schema.results import DISTURBANCES
from tests.api.conftest import only_sqlite


def figures(rows):
    """The grid's figures: each with its host, its shapes and its level."""
    return [
        (row[key], row["inputs shapes"], row[f"{pool} level"], float(row[figure]))
        for row in rows
        for key in row
        if (pool := key.removesuffix(" host")) != key and row[key]
        for figure in [next(each for each in row if each.startswith(pool))]
    ]


def notes(rows):
    return [row[key] for row in rows for key in row if re.search(r"CPUs? note$", key)]


def ranks(table, **query):
    rows = table("/", "target", **query)
    return [(row["rank"], row["host"], row["target"]) for row in rows]


def set_prices(api, **prices):
    for name, price in prices.items():
        api.put(f"/hosts/{name}/price", json={"hourly_price": price}).raise_for_status()


def test_a_cell_is_the_best_correct_of_each_settings_latest_and_only_beside_its_like(
    new_worker, bench, table, page
):
    big, small = new_worker(name="big"), new_worker(name="small", cpu="Small")
    bench(big, disable=4, all=1)
    bench(big, all=2)
    bench(small, disable=9, all=3, wrong=["all"])
    assert figures(table("/", "map")) == [
        ("big", "x=1x16", "all", 2),
        ("small", "x=1x16", "disable", 9),
    ]
    assert page("/").text.count('heat-0"') == 2  # Its cell, and the legend.
    assert "4.5x" in page("/").text

    bench(big, batch=8, all=5)
    bench(big, copies="excluded", all=0.5)
    text = page("/").text
    assert (text.count("<tr>") - 1, text.count("Run it")) == (3, 2)
    assert figures(table("/", "map", batch=8)) == [("big", "x=8x16", "all", 5)]
    assert [each[3] for each in figures(table("/", "map", level="disable"))] == [4, 9]
    assert "wrong outputs" in page("/", level="all").text
    assert "Widen the filters" in page("/", provider="cuda").text
    assert len(table("/", "map", search="DENSE")) == 3
    assert table("/", "map", search="%") == []

    offer = html.unescape(re.findall(r'href="(/new\?[^"]*)"', text)[0])
    assert page("/new", **httpx.URL(offer).params).text.count(" checked") == 1


def test_the_labs_csv_holds_the_models_of_every_page(new_worker, bench, table, page, dense):
    worker, model = new_worker(), onnx.load(dense)
    for number in range(21):
        model.doc_string = f"version {number}"
        onnx.save(model, path := dense.with_name(f"version{number}.onnx"))
        bench(worker, model=path, all=1 + number)
    assert ">Older<" in page("/").text
    assert [each[3] for each in figures(table("/", "map", sort="map:-3"))] == [*range(21, 0, -1)]


def test_hosts_are_ranked_for_a_target_with_their_cost_and_their_throttling(
    api, new_worker, bench, table, page
):
    hosts = {name: new_worker(name=name, cpu=name) for name in ("fast", "cheap", "edge", "slow")}
    for name, ms in (("fast", 1), ("cheap", 4), ("edge", 4.95), ("slow", 6)):
        bench(hosts[name], all=ms, warning="thermal_throttling" if name == "cheap" else None)
    set_prices(api, fast=3.6, cheap=0.36)
    hosts["fast"].enrol()  # A price outlasts a restart.
    assert api.put("/hosts/fast/price", json={"hourly_price": -1}).status_code == 422

    assert ranks(table, target="5 ms") == [
        ("1", "fast", "met"),
        ("2", "cheap", "met, throttled"),
        ("", "edge", "too close to call"),
    ]
    by_cost = table("/", "target", target="5", metric="cost")[:2]
    assert [row["host"] for row in by_cost] == ["cheap", "fast"]
    assert [float(row["cost of a million items"]) for row in by_cost] == pytest.approx([0.4, 1])
    assert page("/", metric="cost").text.count("no price") == 2
    assert ranks(table, target="0.99") == [("", "fast", "too close to call")]
    assert table("/", "target", target="0.5")[0]["target"] == "no host meets it"
    assert ranks(table, target="2,5") == [("1", "fast", "met")]
    assert "is not a latency" in page("/", target="fast").text


def test_the_lab_shows_a_names_baseline_and_not_its_pull_requests(repo, table):
    repo.check(10)
    baseline = repo.check(9)["model"]["id"]
    repo.pull(1)
    assert [(row["model"], row["model id"]) for row in table("/", "map")] == [("net", baseline)]
    versions = table(f"/models/{baseline}", "versions")
    assert [row["role"] for row in versions] == ["", "baseline", "was the baseline"]


@only_sqlite
def test_a_version_that_failed_is_not_shown_as_its_name_alone(api, repo, page):
    base, slower = (repo.check(ms)["model"]["id"] for ms in (10, 20))
    repo.finish(api.post("/comparisons", json={"base": base, "model": slower}).json())
    text = page("/").text
    assert (text.count("not the baseline, failed its check"), text.count("baseline of")) == (1, 1)


def test_throughput_and_cost_count_items_and_the_best_batch_comes_first(
    api, new_worker, bench, table
):
    worker = new_worker(name="big")
    set_prices(api, big=3.6)
    for batch, ms in ((1, 1), (64, 4), (8, 2)):
        bench(worker, batch=batch, all=ms)

    def shown(metric):
        return [
            (shapes, value) for _, shapes, _, value in figures(table("/", "map", metric=metric))
        ]

    assert shown("latency") == [("x=1x16", 1), ("x=8x16", 2), ("x=64x16", 4)]
    assert shown("throughput") == [("x=64x16", 16_000), ("x=8x16", 4000), ("x=1x16", 1000)]
    assert [cost for _, cost in shown("cost")] == pytest.approx([1 / 16, 1 / 4, 1])


@only_sqlite
def test_a_cost_names_the_host_whose_price_it_is(api, new_worker, bench, table):
    bench(new_worker(name="dear"), all=1)
    new_worker(name="thrifty")
    set_prices(api, dear=3.6, thrifty=0.36)

    def cost():
        (row,) = table("/", "map", metric="cost")
        column = next(key for key in row if "CPU" in key)
        return column.split()[0], pytest.approx(float(row[column])), row[f"{column} note"]

    assert cost()[:2] == ("thrifty", 0.1)
    assert "at thrifty's 0.36 an hour" in cost()[2]
    api.post("/hosts/thrifty/drain").raise_for_status()
    assert cost()[:2] == ("dear", 1)


@only_sqlite
def test_hosts_that_take_no_jobs_are_marked_and_near_ones_share_a_rank(
    api, new_worker, bench, table, page
):
    for name, ms in (("resting", 1), ("one", 2), ("two", 2.2), ("third", 4)):
        bench(new_worker(name=name, cpu=name), all=ms)
    api.post("/hosts/resting/drain").raise_for_status()
    rows = table("/", "target", target="5")
    assert [(row["rank"], row["rank note"], row["host"], row["host note"]) for row in rows] == [
        ("1", "tied", "one", ""),
        ("1", "tied", "two", ""),
        ("3", "", "third", ""),
        ("", "", "resting", "drained"),
    ]
    assert "resting (drained)" in page("/").text


@only_sqlite
@pytest.mark.parametrize("verdict", ["same", "inconclusive", "slower"])
def test_the_lab_and_the_run_agree_on_a_tie(new_worker, bench, table, page, verdict):
    run = bench(new_worker(name="big"), all=1, disable=1.5, verdict=verdict)
    said = "tied with 1 other" in page(f"/runs/{run['id']}").text
    assert said == (verdict != "slower")
    assert ("tied with 1 other" in notes(table("/", "map"))[0]) == said


@only_sqlite
@pytest.mark.parametrize("warning", sorted(DISTURBANCES))
def test_a_disturbed_result_is_no_figure_and_replaces_none(new_worker, bench, table, warning):
    big, small = new_worker(name="big"), new_worker(name="small", cpu="Small")
    bench(small, all=8)
    bench(big, all=1, warning=warning)
    assert figures(table("/", "map")) == [("small", "x=1x16", "all", 8)]
    assert ranks(table, target="10") == [("1", "small", "met"), ("", "big", "not known: disturbed")]

    bench(big, all=2.3)
    bench(big, all=14.1, warning=warning)
    bench(big, disable=0.5, warning=warning)
    assert figures(table("/", "map"))[0] == ("big", "x=1x16", "all", 2.3)
    assert "without 1 disturbed configuration" in notes(table("/", "map"))[0]

    bench(big, all=14.1, warning=warning, wrong=["all"])
    assert figures(table("/", "map")) == [("small", "x=1x16", "all", 8)]


@only_sqlite
def test_the_lab_gives_a_tunings_own_throughput_and_cost(api, new_worker, host, dense, table):
    worker = new_worker(name="big")
    set_prices(api, big=0.36)
    spec = {"objective": "cost", "effort": "quick", "levels": "all", "threads": 1}
    spec |= {"providers": "cpu", "dims": {"batch": [1, 64]}}
    files = {"model": (dense.name, dense.read_bytes())}
    run = api.post("/tunings", files=files, data={"spec": json.dumps(spec)}).json()
    assignment = worker.take()
    worker.measurement = measure_job(open_bundle(dense), JobRequest(**assignment["order"]), host)
    for result in worker.measurement.results:
        result.warnings = []  # Whatever else this machine was doing.
    worker.complete(assignment).raise_for_status()

    tuning = api.get(f"/runs/{run['id']}").json()["jobs"][0]["tuning"]
    assert (tuning["priced_host"], tuning["finalists"][0]["batch"]) == ("big", 64)
    finalists = {each["result"]: each for each in tuning["finalists"]}
    for metric, key in (("throughput", "items_per_s"), ("cost", "cost_per_million")):
        rows = table("/", "map", metric=metric)
        shown = [value for row in rows for name, value in row.items() if name.endswith(" result")]
        assert [row["inputs batch"] for row in rows] == ["64", "1"]
        assert [each[3] for each in figures(rows)] == [finalists[each][key] for each in shown]
