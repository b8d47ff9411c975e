"""Limits on requests and on bad tokens, by a clock that the tests move."""

import dataclasses
import hashlib
from types import SimpleNamespace

import pytest

from onnxlab.client import connection
from onnxlab.errors import BusyError, InputError
from onnxlab.model.bundle import open_bundle
from onnxlab.remote.client import Client
from onnxlab.schema.spec import Spec
from onnxlab_api.access import rates
from onnxlab_api.access.rates import RateLimiter, Rates, TooOftenError
from onnxlab_cli.server.serving import open_lab
from onnxlab_cli.settings import Settings
from tests import graphs
from tests.api.access.test_access import code, send
from tests.api.conftest import ScriptedWorker


@pytest.fixture
def backend():
    return {}


@pytest.fixture
def clock():
    clock = SimpleNamespace(s=0)
    clock.ns = lambda: round(clock.s * 1e9)
    return clock


@pytest.fixture
def limits():
    return 10, 3


@pytest.fixture
def lab(settings, clock, limits):
    return dataclasses.replace(open_lab(settings), rates=Rates(*limits, clock.ns))


def statuses(count, call, *arguments, **options):
    return [call(*arguments, **options).status_code for _ in range(count)]


def test_a_caller_past_its_limit_is_told_how_long_to_wait_and_holds_up_nobody(holder, clock, page):
    greedy, other = holder("viewer"), holder("viewer")
    assert statuses(30, greedy.get, "/runs") == [200] * 10 + [429] * 20
    assert code(refused := greedy.get("/runs")) == (429, "rate_limited")
    assert refused.headers["Retry-After"] == "6"
    shown = page("/", greedy)
    assert (shown.headers["Refresh"], shown.text[:21]) == ("6", "The lab takes 10 requ")
    assert other.get("/runs").is_success
    assert greedy.get(greedy.base_url.join("/healthz")).is_success
    clock.s += 6
    assert statuses(2, greedy.get, "/runs") == [200, 429]
    clock.s += 3600
    assert statuses(11, greedy.get, "/runs") == [200] * 10 + [429]


def test_the_settings_give_the_limits(tmp_path):
    lab = open_lab(Settings(home=tmp_path, requests_per_minute=1, bad_tokens_per_minute=2))
    for count, granted in ((lab.rates.count_request, 1), (lab.rates.count_bad_token, 2)):
        for _ in range(granted):
            count("a")
        with pytest.raises(TooOftenError):
            count("a")
    lab.close()


def test_wrong_guesses_are_limited_and_lock_out_nobody_at_their_address(api, holder, clock, caplog):
    admin, revoked = holder("admin"), holder("viewer")
    admin.delete(f"/tokens/{revoked.issued.id}")
    guess = {"headers": {"Authorization": "Bearer wrong-guess"}}
    assert statuses(2, api.get, "/runs", **guess) == [401] * 2
    assert statuses(9, api.post, "/session", **guess) == [401] + [429] * 8
    assert code(refused := api.get("/runs", **guess)) == (429, "too_many_bad_tokens")
    assert refused.headers["Retry-After"] == "20"
    assert holder("viewer").post("/session").status_code == 204
    assert admin.get("/runs").is_success
    assert code(revoked.get("/runs")) == (401, "token_revoked")
    assert code(api.get("/runs")) == (401, "token_required")
    assert caplog.text.count("Refused an unknown token") == 3
    assert "wrong-guess" not in caplog.text
    clock.s += 20
    assert statuses(2, api.get, "/runs", **guess) == [401, 429]


def test_readers_without_a_token_are_counted_by_address(api, holder):
    holder("admin").put("/open-reading", json={"project": "default"})
    # This is what a proxy on the server's machine says of its clients.
    one, other = ({"X-Forwarded-For": f"192.0.2.{n}"} for n in (1, 2))
    assert statuses(11, api.get, "/runs", headers=one) == [200] * 10 + [429]
    assert api.get("/runs", headers=other).is_success


def test_an_ipv6_network_is_one_address(clock):
    found = Rates(1, 1, clock.ns)
    for first, same in (("2001:db8::1", "2001:db8::2"), ("::ffff:192.0.2.1", "192.0.2.1")):
        found.count_guest(first)
        with pytest.raises(TooOftenError):
            found.count_guest(same)
    found.count_guest("2001:db8:0:1::1")
    found.count_guest("::ffff:192.0.2.2")


def test_a_worker_past_its_limit_keeps_its_job_and_hands_it_in(holder, host, measurement, dense):
    worker = ScriptedWorker(holder("worker"), None, host, measurement)
    run, assignment = send(submitter := holder("submitter"), dense), worker.take()
    assert statuses(10, worker.claim, "none")[-1] == 429
    assert worker.api.post(f"/hosts/{worker.id}/heartbeat").is_success
    assert worker.post(assignment, "heartbeat", {"progress": {"stage": "x"}}).is_success
    worker.complete(assignment).raise_for_status()
    assert submitter.get(f"/runs/{run['id']}").json()["state"] == "done"
    assert statuses(10, submitter.post, f"/hosts/{worker.id}/heartbeat")[-1] == 429


@pytest.mark.parametrize("limits", [(1, 1)])
def test_a_client_waits_its_turn_and_sends_whole_files_again(
    api, holder, clock, tmp_path, monkeypatch, caplog
):
    def sleep(seconds):
        clock.s += seconds

    monkeypatch.setattr(connection, "time", SimpleNamespace(monotonic=lambda: clock.s, sleep=sleep))
    url = str(api.base_url.join("/"))
    client = Client(url, holder("submitter").issued.token)
    model = client.upload(open_bundle(graphs.write_with_external_data(tmp_path / "m" / "m.onnx")))
    run = client.submit(model, Spec())
    assert clock.s >= 5 * 60
    assert caplog.text.count("Waiting for a turn") == 1
    with pytest.raises(BusyError, match="requests a minute"):
        client.cancel(run.id)  # It has a short timeout of its own.
    assert client.get(run.id).state == "queued"
    waited = clock.s
    for _ in ("401", "429"):
        with pytest.raises(InputError, match="does not know this token"):
            Client(url, "wrong").get(run.id)
    assert clock.s == waited


def test_memory_is_bounded_and_a_crowd_does_not_free_who_keeps_asking(clock):
    limiter = RateLimiter(1, clock.ns)
    assert limiter.take("greedy") == 0
    for number in range(3 * rates.MAX_KEYS):
        assert limiter.take(str(number)) == 0
        assert number % 1000 or limiter.take("greedy") == 60
    assert len(limiter) == rates.MAX_KEYS


@pytest.mark.parametrize(
    "limits",
    [[Settings.model_fields[f"{k}_per_minute"].default for k in ("requests", "bad_tokens")]],
)
def test_a_big_teams_minute_fits_under_the_default_on_one_token(lab, holder):
    """The clock stands still, so all of it comes at the same instant."""
    client = holder("submitter")
    for number in range(1000):
        content = str(number).encode()
        path = f"/files/{hashlib.sha256(content).hexdigest()}"
        client.put(path, content=content).raise_for_status()
    clients, pages = 50 * (10 + 60 // 3), 100 * 60 // 2  # Each submits and follows, or refreshes.
    for _ in range(clients + pages):
        lab.rates.count_request(client.issued.id)
    assert client.get("/runs").is_success
