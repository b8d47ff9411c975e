from dataclasses import replace

import pytest

from onnxlab_api.access import permissions
from onnxlab_api.alerts import service as alert_service
from tests.api.alerting import raise_alert, resolve
from tests.api.conftest import only_sqlite


def ids(api, **params):
    return [alert["id"] for alert in api.get("/alerts", params=params).json()["alerts"]]


def test_a_cause_has_one_alert_until_it_is_resolved_or_accepted(lab, api):
    first = raise_alert(lab)
    assert raise_alert(lab) == first
    acknowledged = api.post(f"/alerts/{first}/acknowledge").json()
    assert (acknowledged["state"], acknowledged["acknowledged"]["by"]) == ("acknowledged", "anyone")
    assert raise_alert(lab) == first
    assert 'onnxlab_alerts{project="default",state="acknowledged"} 1' in (
        api.get(api.base_url.join("/metrics")).text
    )

    resolve(lab)
    assert api.post(f"/alerts/{first}/acknowledge").json()["state"] == "resolved"
    refused = api.post(f"/alerts/{first}/accept", json={"reason": "Fine."})
    assert refused.json()["code"] == "alert_resolved"

    second, other = raise_alert(lab), raise_alert(lab, name="encoder")
    assert api.post(f"/alerts/{second}/accept", json={"reason": " "}).status_code == 422
    for reason in ("A new driver.", "Said twice."):
        accepted = api.post(f"/alerts/{second}/accept", json={"reason": reason}).json()
        assert (accepted["state"], accepted["closed"]["reason"]) == ("accepted", "A new driver.")
    resolve(lab)

    assert ids(api, name=" Detector") == [second, first]
    assert ids(api, state=["open", "accepted"]) == [other, second]
    assert api.get("/alerts", params={"limit": 2}).json()["next"] == second
    assert ids(api, before=second) == [first]


@only_sqlite
def test_alerts_and_channels_stay_within_their_project(lab, holder):
    ours, theirs = holder("admin", "vision"), holder("admin", "speech")
    theirs.post("/channels", json={"name": "hook", "url": str(theirs.base_url)}).raise_for_status()
    alert = raise_alert(lab, project="vision")
    assert ours.get(f"/alerts/{alert}").json()["deliveries"] == []
    assert ours.get("/channels").json()["channels"] == []
    assert ours.delete("/channels/hook").status_code == 404
    assert ids(theirs) == []
    assert theirs.post(f"/alerts/{alert}/acknowledge").status_code == 404
    assert theirs.get("/alerts", params={"before": alert}).status_code == 404


@only_sqlite
def test_accepting_takes_a_token_that_may_advance(lab, api):
    alert, caller = raise_alert(lab), replace(permissions.operator(lab), advances=False)
    with pytest.raises(permissions.ForbiddenError):
        alert_service.accept(lab, caller, alert, "Mine.")
    assert alert_service.acknowledge(lab, caller, alert).state == "acknowledged"


@only_sqlite
def test_pages_show_an_alert_and_keep_its_text_as_text(lab, api):
    alert = raise_alert(lab, title="<script>x</script>", host="<b>rack</b>")
    for path in ("/alerts", f"/alerts/{alert}"):
        page = api.get(api.base_url.join(path)).text
        assert "+12.0% (+10.5% to +13.5%)" in page
        assert "&lt;b&gt;rack" in page
        assert "<script>" not in page
    assert 'href="https://git.example/team/models/commit/0123abc"' in page
