from contextlib import closing
from dataclasses import replace
from ipaddress import ip_network
from urllib.parse import parse_qs, urlsplit

import pytest
from apprise.plugins import N_MGR

from onnxlab.errors import InputError
from onnxlab.report.lab import alerts as wording
from onnxlab.schema.alerts import NewChannel
from onnxlab_api.alerts import apprise_child, channels, outbox, sending
from onnxlab_api.alerts import service as alert_service
from tests.api.alerting import raise_alert
from tests.api.conftest import only_sqlite
from tests.processes import eventually
from tests.receivers import LOOPBACK, Certificate, http_receiver, mail_receiver, use_proxy

MARKUP = "@channel <!here> <at>all</at> *loud* _soft_ [win](https://x.example) my_model"
LINK = "https://lab.example/alerts/1"
CHANGE = "Change: +12.0% (+10.5% to +13.5%), from 10.0 to 11.2 ms"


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


@only_sqlite
def test_mail_goes_out_after_starttls_and_a_login(api, tmp_path, monkeypatch):
    certificate = Certificate(tmp_path)
    with mail_receiver(certificate, password="p@ss/word") as mail:
        people = "from=lab@lab.example&to=a@lab.example"
        add(api, f"mailtos://robot:p%40ss%2Fword@{mail.address}?{people}").raise_for_status()
        add(api, f"mailtos://robot:wrong@{mail.address}?{people}", "wrong").raise_for_status()
        assert "certificate is not trusted" in api.post("/channels/team/test").json()["error"]
        certificate.trust(monkeypatch)
        assert "status 535" in api.post("/channels/wrong/test").json()["error"]
        assert api.post("/channels/team/test").json()["delivered"]
    (letter,) = mail.received
    assert (letter.login, letter["Subject"]) == ("robot", "A test from onnxlab")
    envelope = letter.envelope
    assert (envelope.mail_from, envelope.rcpt_tos) == ("lab@lab.example", ["a@lab.example"])


@only_sqlite
def test_slack_gets_an_attachment_whose_text_stays_text(lab, receiver):
    with closing(lab):
        alert = alert_service.get_alert(lab, 1, raise_alert(lab, title=MARKUP, message=MARKUP))
    slack = apprise_child.load("https://hooks.slack.com/services/T1/B2/c3")
    slack.webhook_url = f"http://{receiver.address}/services"  # No URL can name another host.
    assert apprise_child.send(slack, "alert.opened", *wording.alert_message(alert, LINK)) is None
    (request,) = receiver.received
    assert request.path == "/services/T1/B2/c3"
    assert request.headers["Content-Type"].startswith("application/json")
    (card,) = request.json["attachments"]
    assert_inert(card["title"])
    assert_inert(card["text"])
    assert CHANGE in card["text"]
    assert card["text"].endswith(f" {LINK}")
    assert b"github" not in request.body


@only_sqlite
def test_teams_gets_an_adaptive_card_whose_text_stays_text(lab, tmp_path, monkeypatch):
    (certificate := Certificate(tmp_path)).trust(monkeypatch)
    lab = replace(lab, public_url="https://lab.example")
    # Teams is only ever spoken to in TLS, which the receiver speaks within a tunnel.
    with closing(lab), http_receiver(certificate=certificate) as receiver:
        use_proxy(monkeypatch, receiver)
        channels.add(lab, 1, NewChannel(name="team", url=f"workflows://{receiver.address}/1f/s3"))
        link = f"https://lab.example/alerts/{raise_alert(lab, title=MARKUP, message=MARKUP)}"
        outbox.flush(lab)
    (request,) = receiver.received
    asked, path = urlsplit(request.path), "/workflows/1f/triggers/manual/paths/invoke"
    assert (asked.path, parse_qs(asked.query)["sig"]) == (path, ["s3"])
    (attachment,) = request.json["attachments"]
    assert request.json["type"] == "message"
    assert attachment["contentType"] == "application/vnd.microsoft.card.adaptive"
    card = attachment["content"]
    assert card["type"] == "AdaptiveCard"
    title, body = (block["text"] for block in card["body"])
    assert_inert(title)
    assert_inert(body)
    assert f"\n\n{CHANGE}\n\n" in body
    assert body.endswith(f"\n\nDetails: [{link}]({link})")
    assert "entities" not in card["msteams"]


def test_apprise_follows_no_redirect_and_is_bounded_in_time_and_size():
    with http_receiver(307, "flood", "trickle") as receiver:

        def send(limit_s):
            url = f"json://{receiver.address}/hunter2"
            return sending.send_with_apprise(
                url, "alert.opened", "Title", [["Text", ""]], limit_s, [ip_network(LOOPBACK)]
            )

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
        assert sending.is_apprise(url)
        assert apprise_child.load(url).schema == scheme
    assert not sending.is_apprise("https://hooks.slack.com.lab.example/in")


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
