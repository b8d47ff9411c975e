"""No server runs here, so only the tests themselves send what is due."""

import shutil
from contextlib import closing
from dataclasses import replace

import pytest
from sqlalchemy import select, text, update

from onnxlab_api.access.keys import Keys
from onnxlab_api.alerts import channels, encryption, outbox
from onnxlab_cli.server.serving import open_lab
from onnxlab_db.tables.alerts import ChannelRow
from tests.api.alerting import raise_alert
from tests.api.alerts.test_outbox import PROJECT, add_hook, deliveries
from tests.api.conftest import only_sqlite
from tests.processes import onnxlab
from tests.receivers import http_receiver


@pytest.fixture
def lab(lab):
    with closing(lab):
        yield lab


@pytest.fixture
def receiver():
    with http_receiver() as receiver:
        yield receiver


def errors(lab):
    return {each.name: each.error for each in channels.list_channels(lab, PROJECT).channels}


def stored_bytes(lab, settings):
    """All that the database's files hold of the channels, free space included."""
    if not lab.database.shared:
        return b"".join(path.read_bytes() for path in settings.home.glob("onnxlab.db*"))
    with lab.database.read_without_snapshot() as session:
        session.execute(text("CHECKPOINT"))
        return session.scalar(text("SELECT pg_read_binary_file(pg_relation_filepath('channels'))"))


def test_urls_and_secrets_are_stored_encrypted(lab, settings, receiver):
    secret = add_hook(lab, receiver).secret
    stored = stored_bytes(lab, settings)
    (key,) = lab.keys.folder.glob("channels-*")
    assert key.name.encode() in stored
    for hidden in (b"hunter2", secret.encode(), key.read_bytes()):
        assert hidden not in stored
    assert key.stat().st_mode & 0o777 == 0o600


def test_clear_channels_are_encrypted_at_the_start_and_go_on_working(lab, settings, receiver):
    secret = add_hook(lab, receiver).secret
    for padding in (3000, 0):  # The first is left in free space, unless SQLite wipes that.
        with lab.database.write() as session:
            if not lab.database.shared:
                session.execute(text("PRAGMA secure_delete=0"))
            url = f"http://{receiver.address}/hunter2" + "/hunter2" * padding
            session.execute(update(ChannelRow).values(url=url, secret=secret))
    assert b"hunter2" in stored_bytes(lab, settings)
    encryption.reconcile(lab)
    for hidden in (b"hunter2", secret.encode()):
        assert hidden not in stored_bytes(lab, settings)
    encryption.reconcile(lab)
    assert channels.send_test(lab, PROJECT, "hook").delivered
    (request,) = receiver.received
    assert (request.path, request.is_signed_with(secret)) == ("/hunter2", True)


@only_sqlite
def test_a_restore_without_the_key_disables_channels_until_it_is_back(
    lab, settings, receiver, tmp_path, caplog
):
    secret, (key,) = add_hook(lab, receiver, "old").secret, lab.keys.folder.glob("channels-*")
    made = onnxlab(settings.home, "backup", path := tmp_path / "lab.tar")
    assert f"Keep a copy of {lab.keys.folder} apart" in made.stdout
    for hidden in (b"hunter2", secret.encode(), key.read_bytes()):
        assert hidden not in path.read_bytes()
    with_key = onnxlab(tmp_path / "whole", "restore", path, ONNXLAB_KEYS=str(lab.keys.folder))
    assert (with_key.returncode, "Disabled" in with_key.stdout) == (0, False)

    restored = onnxlab(home := tmp_path / "copy", "restore", path)
    said = f"Channel old of the project default: Disabled, since the key {key.name} is missing"
    assert (restored.returncode, said in restored.stdout) == (0, True)
    assert str(home / "keys") in restored.stdout
    with closing(open_lab(settings.model_copy(update={"home": home}))) as copy:
        assert said in caplog.text
        add_hook(copy, receiver, "new")
        why = errors(copy)["old"]
        assert (key.name in why, errors(copy)["new"]) == (True, None)
        assert channels.send_test(copy, PROJECT, "old").error == why
        alert = raise_alert(copy)
        outbox.flush(copy)
        outbox.flush(copy)
        found = [(d.state, d.attempts, d.error) for d in deliveries(copy, alert)]
        assert found == [("waiting", 0, why), ("delivered", 1, None)]
        assert caplog.text.count("An alert waits for the channel old") == 1

        shutil.copytree(lab.keys.folder, copy.keys.folder, dirs_exist_ok=True)
        assert errors(copy) == {"new": None, "old": None}
        outbox.flush(copy)
        assert [d.state for d in deliveries(copy, alert)] == ["delivered"] * 2
        assert receiver.received[-1].is_signed_with(secret)


def test_a_replica_without_the_key_leaves_the_messages_to_the_others(lab, receiver, tmp_path):
    add_hook(lab, receiver)
    replica = replace(lab, keys=Keys(tmp_path / "other keys"))
    encryption.reconcile(replica)
    alert = raise_alert(lab)
    outbox.flush(replica)
    assert (errors(replica)["hook"].startswith("Disabled"), errors(lab)["hook"]) == (True, None)
    assert receiver.connections == 0
    outbox.flush(lab)
    assert [(d.state, d.attempts) for d in deliveries(lab, alert)] == [("delivered", 1)]


@only_sqlite
@pytest.mark.parametrize("content", [b"", b"\xff no key", b"A" * 43 + b"="])
def test_a_damaged_key_disables_its_channels_and_loses_nothing(lab, receiver, content):
    add_hook(lab, receiver, "old")
    (key,) = lab.keys.folder.glob("channels-*")
    whole = key.read_bytes()
    key.write_bytes(content)
    encryption.reconcile(lab)
    add_hook(lab, receiver, "new")
    assert (key.name in errors(lab)["old"], errors(lab)["new"]) == (True, None)
    key.write_bytes(whole)
    assert errors(lab) == {"new": None, "old": None}


@only_sqlite
def test_a_disabled_channel_can_be_removed_and_added_again(lab, receiver):
    add_hook(lab, receiver)
    shutil.rmtree(lab.keys.folder)
    channels.remove(lab, PROJECT, "hook")
    add_hook(lab, receiver)
    assert channels.send_test(lab, PROJECT, "hook").delivered
    with lab.database.read() as session:
        assert session.scalar(select(ChannelRow.url).filter_by(removed=True)) == ""
