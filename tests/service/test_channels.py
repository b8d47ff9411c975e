import pytest
import requests
from apprise.plugins import N_MGR

from onnxlab.errors import InputError
from onnxlab_api.lab.alerts import apprise_child, services
from tests.processes import eventually
from tests.receivers import http_receiver, mail_receiver
from tests.service.alerting import raise_alert
from tests.service.conftest import only_sqlite

MARKUP = "@channel <!here> <at>all</at> *loud* _soft_ [win](https://x.example) my_model"
LINK = "https://lab.example/alerts/1"


def add(api, url, name="team"):
    return api.post("/channels", json={"name": name, "url": url})


@pytest.fixture
def receiver():
    with http_receiver() as receiver:
        yield receiver


@only_sqlite
def test_an_alert_goes_out_by_mail_as_text_and_adds_no_header(lab, api):
    with mail_receiver() as mail:
        url = f"mailto://{mail.address}?from=lab@lab.example&to=team@lab.example"
        added = add(api, url).json()
        assert (added["kind"], added["service"], added["secret"]) == ("apprise", "mailto://", None)
        alert = raise_alert(lab, title="slow\r\nBcc: x@lab.example", message=MARKUP)
        (letter,) = eventually(lambda: mail.received)
    assert (letter["Subject"], letter["Bcc"]) == ("slow Bcc: x@lab.example", None)
    assert letter.get_content_type() == "text/plain"
    assert MARKUP in letter.get_content()
    assert f"onnxlab alerts show {alert}" in letter.get_content()


def assert_inert(text):
    for active in ("@channel", "<!", "<at>", "*loud*", "_soft_", "[win]("):
        assert active not in text
    assert "my_model" in text


def test_text_stays_text_in_slack(receiver):
    slack = apprise_child.load("https://hooks.slack.com/services/T1/B2/c3")
    slack.webhook_url = f"http://{receiver.address}"
    assert apprise_child.send(slack, "alert.opened", MARKUP, [[MARKUP, LINK]]) is None
    (card,) = receiver.received[0].json["attachments"]
    assert_inert(card["title"])
    assert_inert(card["text"])
    assert card["text"].endswith(f" {LINK}")
    assert b"github" not in receiver.received[0].body


def test_text_stays_text_in_teams(receiver, monkeypatch):
    # Teams is only ever spoken to in TLS, which the receiver lacks.
    post = requests.post
    monkeypatch.setattr(requests, "post", lambda url, **rest: post(f"http{url[5:]}", **rest))
    teams = apprise_child.load(f"workflows://{receiver.address}/flow/signature")
    assert apprise_child.send(teams, "alert.opened", MARKUP, [[MARKUP, ""], ["See", LINK]]) is None
    card = receiver.received[0].json["attachments"][0]["content"]
    title, body = (block["text"] for block in card["body"])
    assert_inert(title)
    assert_inert(body)
    assert body.endswith(f"\n\nSee [{LINK}]({LINK})")
    assert "entities" not in card["msteams"]


def test_apprise_follows_no_redirect_and_is_bounded_in_time_and_size():
    with http_receiver(307, "flood", "trickle") as receiver:

        def send(limit_s):
            url = f"json://{receiver.address}/hunter2"
            return services.send(url, "alert.opened", "Title", [["Text", ""]], limit_s)

        assert send(60) == "The receiver answered with status 307. Redirects are not followed."
        assert "too large" in send(60)
        assert len(receiver.received) == 2
        assert "within 2 s" in send(2)


@pytest.mark.parametrize(
    "url",
    [
        *(f"{scheme}://HERE/hunter2" for scheme in ("syslog", "DBUS", "gnome", "file", "cups")),
        "workflows://HERE/flow/hunter2?template=card.json",
        "workflows://HERE/flow/hunter2?wrap=no&%54emplate=card.json",
        "mailto://me:hunter2@HERE?from=a@lab.example&pgppub=key.asc",
        "json://HERE/hunter2?redirect=yes",
        "json://HERE/hunter2?optional=yes",
    ],
)
def test_what_would_act_on_the_server_or_hide_a_failure_is_refused(url, receiver):
    with pytest.raises(InputError) as refusal:
        apprise_child.load(url.replace("HERE", receiver.address))
    assert refusal.value.code == "channel_not_allowed"
    assert "hunter2" not in refusal.value.message + refusal.value.hint


def test_the_addresses_that_chat_services_hand_out_are_read_as_theirs():
    flow = "workflows/1f/triggers/manual/paths/invoke?api-version=1&sig=s"
    for url, scheme in {
        f"https://prod-1.westus.logic.azure.com:443/{flow}": "workflow",
        f"https://a.api.powerplatform.com/powerautomate/automations/direct/{flow}": "workflow",
        "https://hooks.slack.com/services/T1/B2/c3": "slack",
        "https://discord.com/api/webhooks/1/token": "discord",
        "https://chat.googleapis.com/v1/spaces/a/messages?key=k&token=t": "gchat",
    }.items():
        assert services.is_apprise(url)
        assert apprise_child.load(url).schema == scheme
    assert not services.is_apprise("https://hooks.slack.com.lab.example/in")


def test_every_allowed_scheme_is_one_that_apprise_has():
    assert [scheme for scheme in apprise_child.SCHEMES if scheme not in N_MGR] == []


@only_sqlite
def test_a_refusal_says_why_and_never_repeats_the_url(api, receiver):
    here = f"http://{receiver.address}/hunter2"
    assert add(api, f" {here}\n").json()["secret"].startswith("whsec_")
    refusals = {
        "channel_exists": [add(api, here)],
        "invalid_channel": [add(api, url, "b") for url in ("http:///hunter2", f"{here} x")],
        "invalid_request": [add(api, f"{here}\nx", "b"), add(api, "b", name=here)],
        "unknown_channel": [api.post("/channels/hunter2/test")],
    }
    for code, replies in refusals.items():
        assert {reply.json()["code"] for reply in replies} == {code}
        assert not any("hunter2" in reply.text for reply in replies)
    assert [each["name"] for each in api.get("/channels").json()["channels"]] == ["team"]
    assert "whsec_" not in api.get("/channels").text
