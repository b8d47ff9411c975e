"""No server runs here, so only the tests themselves send what is due."""

import logging
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import update

from onnxlab.schema.alerts import NewAlert, NewChannel
from onnxlab_api.access import permissions
from onnxlab_api.alerts import channels, lifecycle, outbox, sending
from onnxlab_api.alerts import service as alert_service
from onnxlab_api.monitoring import metrics
from onnxlab_cli.server.serving import open_lab
from onnxlab_db.tables.alerts import ChannelRow, DeliveryRow
from tests.api.alerting import SLOWER, name_row, raise_alert, resolve
from tests.api.conftest import only_sqlite
from tests.processes import eventually
from tests.receivers import http_receiver

PROJECT = 1
LONG_AGO = datetime(2020, 1, 1, tzinfo=UTC)


@pytest.fixture
def lab(lab):
    yield replace(lab, public_url="https://lab.example")
    lab.close()


def add_hook(lab, receiver, name="hook"):
    url = f"http://robot:hunter2@{receiver.address}/hunter2?key=hunter2"
    return channels.add(lab, PROJECT, NewChannel(name=name, url=url))


def deliveries(lab, alert):
    return alert_service.get_alert(lab, PROJECT, alert).deliveries


def let_time_pass(lab):
    with lab.database.write() as session:
        session.execute(update(DeliveryRow).values(due_at=LONG_AGO))
        session.execute(update(ChannelRow).values(busy_until=LONG_AGO))


def test_a_message_is_signed_and_retried_in_order_through_a_restart(lab, settings, caplog):
    caplog.set_level(logging.INFO, "onnxlab_api")
    with http_receiver(503) as receiver:
        secret = add_hook(lab, receiver).secret
        alert = raise_alert(lab)
        resolve(lab)
        outbox.flush(lab)
        opened, resolved = deliveries(lab, alert)
        assert (opened.state, opened.attempts, resolved.attempts) == ("waiting", 1, 0)
        assert opened.error == "The receiver answered with status 503."
        assert opened.next_attempt_at > opened.created_at + timedelta(seconds=4)
        gauges = metrics.exposition(lab, permissions.operator(lab)).decode()
        assert 'onnxlab_waiting_deliveries{project="default"} 2' in gauges
        listed = channels.list_channels(lab, PROJECT)
        assert (listed.channels[0].waiting, listed.channels[0].error) == (2, opened.error)

        lab.close()
        lab = replace(open_lab(settings), public_url=lab.public_url)
        let_time_pass(lab)
        outbox.flush(lab)
    assert [each.state for each in deliveries(lab, alert)] == ["delivered"] * 2
    got = receiver.received
    assert [each.headers["webhook-id"] for each in got] == [opened.id, opened.id, resolved.id]
    assert all(each.is_signed_with(secret) for each in got)
    assert got[0].body == got[1].body
    assert [each.json["data"]["state"] for each in got] == ["open", "open", "resolved"]
    assert got[0].json["text"].splitlines() == [
        "It takes 12.0% longer.",
        "Change: +12.0% (+10.5% to +13.5%), from 10.0 to 11.2 ms",
        "Hardware: rack-1, Xeon 8488C",
        "Rule: step",
        "Commit: 0123abc https://git.example/team/models/commit/0123abc",
        f"Details: https://lab.example/alerts/{alert}",
    ]
    assert "did not reach hook" in caplog.text
    for shown in (caplog.text, listed.model_dump_json(), str(deliveries(lab, alert))):
        assert "hunter2" not in shown
        assert secret not in shown
    lab.close()


def test_replicas_send_each_message_once_and_take_over_from_one_that_died(lab, settings):
    other = open_lab(settings) if lab.database.shared else lab
    with http_receiver() as receiver:
        add_hook(lab, receiver)
        alerts = [raise_alert(lab, cause=str(number)) for number in range(8)]
        abandoned = outbox.claim(lab, channel_id=1)
        assert outbox.claim(other, channel_id=1) is None
        let_time_pass(lab)
        for replica in (lab, other, lab, other):
            outbox.send_due(replica)
        outbox.flush(lab)
    assert [each.json["data"]["id"] for each in receiver.received] == alerts
    outbox.settle(lab, abandoned, "Too late.")
    assert [(d.state, d.error) for d in deliveries(lab, alerts[0])] == [("delivered", None)]
    other.close()


def test_a_change_that_is_rolled_back_leaves_no_message(lab):
    def fail_after_opening():
        with lab.database.write() as session:
            lifecycle.open_alert(session, name_row(session), NewAlert(cause="step", **SLOWER))
            session.flush()
            raise ZeroDivisionError

    with http_receiver() as receiver:
        add_hook(lab, receiver)
        with pytest.raises(ZeroDivisionError):
            fail_after_opening()
        outbox.flush(lab)
    assert receiver.received == alert_service.list_alerts(lab, PROJECT, 9).alerts == []


def test_a_channel_that_hangs_holds_up_neither_the_others_nor_the_database(lab, monkeypatch):
    monkeypatch.setattr(sending, "LIMIT_S", 3600)  # So that it hangs for as long as the test takes.
    with http_receiver("trickle") as stuck, http_receiver() as sound:
        add_hook(lab, stuck, "stuck")
        add_hook(lab, sound, "sound")
        first = raise_alert(lab)
        outbox.send_due(lab)
        eventually(lambda: stuck.received)
        second = raise_alert(lab, cause="other")
        outbox.send_due(lab)
        eventually(lambda: deliveries(lab, second)[1].state == "delivered")
        assert [(d.state, d.error) for d in deliveries(lab, first)] == [
            ("waiting", None),
            ("delivered", None),
        ]
        channels.remove(lab, PROJECT, "stuck")
    assert deliveries(lab, second)[0].error == "The channel was removed."
    assert [d.channel for d in deliveries(lab, raise_alert(lab, cause="third"))] == ["sound"]
    with lab.database.read() as session:
        assert (session.get(ChannelRow, 1).url, session.get(ChannelRow, 1).secret) == ("", None)


@only_sqlite
def test_a_message_is_given_up_after_about_a_day_and_the_next_one_follows(lab):
    assert timedelta(hours=22) < timedelta(seconds=sum(outbox.PAUSES_S)) < timedelta(hours=26)
    attempts = len(outbox.PAUSES_S) + 1
    with http_receiver(*[500] * attempts) as receiver:
        add_hook(lab, receiver)
        alert = raise_alert(lab)
        resolve(lab)
        for _ in range(attempts):
            let_time_pass(lab)
            outbox.flush(lab)
    found = [(each.state, each.attempts) for each in deliveries(lab, alert)]
    assert found == [("failed", attempts), ("delivered", 1)]


@only_sqlite
def test_a_webhook_follows_no_redirect_and_is_bounded_in_time_and_size(lab, monkeypatch):
    with http_receiver(307, "flood", "trickle") as receiver:
        add_hook(lab, receiver)
        assert "Redirects are not followed" in channels.send_test(lab, PROJECT, "hook").error
        assert channels.send_test(lab, PROJECT, "hook").delivered
        assert len(receiver.received) == 2
        with monkeypatch.context() as patch:
            patch.setattr(sending, "LIMIT_S", 0.4)
            assert "within 0.4 s" in channels.send_test(lab, PROJECT, "hook").error
        receiver.shutdown()
        receiver.socket.shutdown(2)
        assert "did not accept the connection" in channels.send_test(lab, PROJECT, "hook").error
