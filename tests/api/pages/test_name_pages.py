"""What the pages say of a name, its schedule and its alerts. The tests play the worker."""

import html
import re

import pytest

from tests.api.alerting import raise_alert
from tests.api.conftest import only_sqlite

pytestmark = only_sqlite


@pytest.fixture
def text(api):
    """The words of a page, or of one of its panels."""

    def text(path, panel=None):
        reply = api.get(api.base_url.join(path), follow_redirects=True).raise_for_status()
        part = rf'<section id="{panel}".*?</section>' if panel else r"<main.*</main>"
        markup = re.search(part, reply.text, re.S)[0]
        return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())

    return text


def test_two_names_of_one_file_each_have_a_page_of_their_own(repo, api, lab, text):
    model = repo.check(10, name="left", commit="c1")["model"]["id"]
    repo.check(model, name="right", commit="c2")
    api.put("/names/left/policy", json={"policy": {"threshold_pct": 7}}).raise_for_status()
    api.put("/names/left/watch", json={"every": "6h"}).raise_for_status()
    raise_alert(lab, name="left", title="left is slower")

    left, right = text("/names/left"), text("/names/right")
    assert (left.startswith("left at c1"), right.startswith("right at c2")) == (True, True)
    assert ("Also a version of right" in left, "Also a version of left" in right) == (True, True)
    for own in ("threshold_pct: 7", "every 6h", "left is slower"):
        assert (own in left, own in right) == (True, False), own
    assert "also uploaded" not in left
    assert "right at c2, also left" in text("/compare", "base")
    assert text(f"/models/{model}/graph?name=left").startswith("left at c1")
    assert "0123abc" in text("/alerts?name=left", "alerts")
    assert "0123abc" not in text("/alerts?name=right", "alerts")


def test_a_schedules_next_time_stands_where_it_is_set_however_many_names_there_are(api, text):
    for number in range(27):
        api.put(f"/names/n{number:02}/policy", json={"policy": {}}).raise_for_status()
    api.put("/names/n26/watch", json={"every": "6h"}).raise_for_status()
    assert "n26" not in text("/settings?name=n26", "names")
    assert re.search(r"every 6h Next \d{4}-\d\d-\d\d", text("/settings?name=n26", "schedule"))


def test_measure_now_says_what_was_queued(repo, api):
    def press():
        return api.post(api.base_url.join("/settings/watches/net"))

    repo.check(10)
    assert press().json() == {"queued": "Queued 1 run."}
    run = api.get("/runs").json()["runs"][0]["id"]
    assert press().json()["queued"].startswith(f"Nothing new was queued. Run {run} is waiting")
    api.post(f"/runs/{run}/cancel")
    api.put("/names/net/policy", json={"policy": {"on": "gone"}}).raise_for_status()
    refused = press()
    assert refused.status_code == 422
    assert re.match(r"Nothing was queued\..*No host matches", refused.json()["detail"])


def test_accept_says_what_it_does_to_the_baseline_and_then_does_that(repo, api, lab, text):
    repo.check(10, commit="c1")
    api.put("/names/net/pin", json={}).raise_for_status()
    assert "only when it lands" in text(f"/runs/{repo.pull(30)['id']}", "accept")
    slower, slowest = repo.check(20, commit="c2"), repo.check(40, commit="c3")
    alert = f"/alerts/{repo.alerts()[0]['id']}"
    moves = "moves the baseline of net on main from commit c1 to commit c2."
    for said in (text(alert, "answer"), text(f"/runs/{slower['id']}", "accept")):
        assert moves in said
        assert "The pin moves" in said

    repo.accept(slowest).raise_for_status()
    assert repo.baseline() == slowest["id"]
    assert "leaves the baseline with commit c3" in text(f"/runs/{slower['id']}", "accept")
    repo.accept(slower).raise_for_status()
    assert repo.baseline() == slowest["id"]
    assert "Accepted: A wider layer" in text(alert, "answer")
    assert "Accepted afterwards on 2" in text(f"/runs/{slower['id']}")

    wrong = text(f"/runs/{repo.check(repo.model(40, wrong=True))['id']}", "accept")
    assert ("cannot be accepted" in wrong, "Reason" in wrong) == (True, False)
    assert "The baseline stays." in text(f"/alerts/{raise_alert(lab, name='net')}", "answer")
