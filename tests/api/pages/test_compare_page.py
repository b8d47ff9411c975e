"""Compare says how two results were timed, and shows the times that its change came from."""

import html
import re

import pytest

from onnxlab.schema.outputs import Drift
from onnxlab.schema.variants import Recipe, Variant
from onnxlab.timing import rounds
from onnxlab_api.access import permissions
from onnxlab_api.models import service as model_service
from tests.api.conftest import only_sqlite
from tests.api.gates import new_model
from tests.runs import measure_on

pytestmark = only_sqlite


def assert_times_give_change(row):
    ratio = float(row["candidate ms"]) / float(row["base ms"])
    assert ratio == pytest.approx(1 + float(row["change %"]) / 100)


@pytest.fixture
def report(new_worker, submit):
    def report(measurement, spec="{}"):
        run, worker = submit(spec).json(), new_worker()
        worker.measurement = measurement
        for result in measurement.results:
            result.model = result.model if result.variant else run["model"]["id"]
        worker.complete(worker.take()).raise_for_status()
        return run["model"]["id"]

    return report


@pytest.fixture
def two_levels(page):
    def two_levels():
        found = re.findall(r'<option value="(\w+)">cpu (?:all|disable)', page("/compare").text)
        return dict(zip(("base_setting", "candidate_setting"), dict.fromkeys(found), strict=True))

    return two_levels


@pytest.mark.parametrize("stored", ["whole", "without the paired times", "not at all"])
def test_two_cells_of_a_benchmark_took_turns_though_no_model_is_chosen(
    report, measurement, two_levels, table, stored
):
    found = measurement.model_copy(deep=True)
    for result in found.results:
        result.warnings = []
    next(each for each in found.results if each.fastest).latency_ms.p50 /= 2
    if stored == "not at all":
        found.comparisons = []
    elif stored != "whole":
        found.comparisons[0].base_value = found.comparisons[0].candidate_value = None
    report(found)
    sides = two_levels()
    for chosen in (sides, dict(zip(sides, reversed(sides.values()), strict=True))):
        (row,) = table("/compare", "pairs", **chosen)
        assert row["measured"] == "interleaved"
        assert_times_give_change(row)


def test_cells_that_did_not_fit_in_memory_together_are_not_called_interleaved(
    report, host, dense, two_levels, table, page, monkeypatch
):
    monkeypatch.setattr(rounds, "free_memory_bytes", lambda: 1)
    model = report(measure_on(host, dense, levels="disable,all"))
    (row,) = table("/compare", "pairs", base=model, **two_levels())
    assert row["measured"] == "one after the other"
    text = page("/compare", base=model, **two_levels()).text
    assert "timed in one run, but not interleaved" in text
    assert "measured interleaved" not in text


def test_a_variant_took_turns_with_its_original(lab, report, measurement, table, page):
    with lab.database.read() as session:
        built = new_model(lab)
        row = model_service.find_model(session, permissions.operator(lab).project_id, built)
        reference = {"id": built, "file_name": row.file_name, "size_bytes": row.size_bytes}
        variant = Variant(
            kind="simplified", model=reference, manifest=row.manifest, recipe=Recipe(tool="t")
        )
    found = measurement.model_copy(deep=True, update={"variants": [variant]})
    (compared,), by_id = found.comparisons, {each.id: each for each in found.results}
    own, other = by_id[compared.base], by_id[compared.candidate]
    other.level, other.variant, other.model = own.level, "simplified", built
    compared.against, compared.drift = "base", Drift(output="y", error=1.4)
    original = report(found, '{"variants": "simplified"}')
    for sides in ({"base": original, "candidate": built}, {"base": built, "candidate": original}):
        (row,) = table("/compare", "pairs", **sides)
        assert row["measured"] == "interleaved"
        assert_times_give_change(row)
        assert "by 140% (y)" in page("/compare", **sides).text


def test_an_inconclusive_pair_that_took_turns_is_offered_another_measurement(repo, page):
    base, candidate = (repo.check(ms, spread=0.3)["model"]["id"] for ms in (10, 10.1))
    text = page("/compare", base=base, candidate=candidate).text
    assert "Measure them again" in text
    assert "Measure them interleaved" not in text


def test_a_model_on_two_sides_of_a_check_is_compared_as_its_candidate(repo, page):
    base, slower = repo.check(10)["model"]["id"], repo.model(20)
    repo.check(slower)
    run = repo.check(slower)
    by_side = {each["side"]: each["id"] for each in run["results"]}
    text = page("/compare", base=base, candidate=slower).text
    assert (by_side["candidate"] in text, by_side["head"] in text) == (True, False)


def test_a_disturbed_result_from_another_run_gives_no_change(new_worker, bench, two_levels, table):
    worker = new_worker()
    bench(worker, all=2.3)
    bench(worker, warning="host_busy", disable=14.1)
    (row,) = table("/compare", "pairs", **two_levels())
    assert (row["measured"], row["verdict"], row["change"]) == ("apart", "inconclusive", "")


def test_a_history_does_not_mark_a_gain_in_red(repo, page):
    *_, last = (repo.check(ms) for ms in (10, 10, 5))
    text = html.unescape(page(f"/models/{last['model']['id']}").text)
    marks = re.findall(r'"text":"(faster[^"]*)"[^}]*"color":"([-\w]+)"', text)
    assert marks == [("faster", "--good")]


def test_a_history_opens_on_a_series_that_has_more_than_one_point(api, repo, table):
    *_, last = (repo.check(ms) for ms in (10, 10, 10))
    (queued,) = api.post("/names/net/watch/runs").json()["runs"]
    repo.finish(queued)
    assert len(api.get("/names/net/series").json()["series"]) == 2
    assert len(table(f"/models/{last['model']['id']}", "history")) > 1
