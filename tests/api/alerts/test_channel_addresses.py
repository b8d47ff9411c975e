"""The rule is tested as a function. Channels aim only at these tests' own listeners, on loopback.

2130706433 and 2130706434 serve as names: the system turns them into 127.0.0.1 and 127.0.0.2.
"""

import socket
from dataclasses import replace
from ipaddress import ip_address, ip_network

import pytest

from onnxlab.errors import InputError
from onnxlab.schema.alerts import NewChannel
from onnxlab_api.alerts import addresses, channels, failures, outbox
from tests.api.alerting import raise_alert
from tests.api.alerts.test_outbox import PROJECT, deliveries, let_time_pass
from tests.receivers import Certificate, http_receiver, mail_receiver, use_proxy

PUBLIC = (
    "1.1.1.1 172.32.0.1 100.128.0.1 2606:4700::1 ::ffff:1.1.1.1 64:ff9b::101:101 2002:101:101::"
)
PRIVATE = """0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.1 100.100.100.200 127.0.0.1 127.9.9.9 168.63.129.16
    169.254.169.254 172.16.0.1 172.31.255.255 192.0.0.192 192.0.2.1 192.168.1.1 198.18.0.1
    224.0.0.1 240.0.0.1 255.255.255.255 :: ::1 ::10.0.0.1 ::ffff:127.0.0.1 ::ffff:0:10.0.0.1
    64:ff9b::a9fe:a9fe 64:ff9b:1::1 2001::1 2001:db8::1 2002:a00:1:: 3fff::1 fc00::1 fd00:ec2::254
    fe80::1 fe80::1%eth0 fec0::1 ff0e::1"""


def allowed(texts, *networks):
    networks = [ip_network(each) for each in networks]
    return [each for each in texts.split() if addresses.is_allowed(ip_address(each), networks)]


def test_only_public_addresses_are_allowed_by_default():
    assert allowed(f"{PUBLIC} {PRIVATE}") == PUBLIC.split()


def test_the_operator_allows_just_what_is_listed_however_it_is_written():
    assert allowed(PRIVATE, "10.0.0.0/8") == ["10.0.0.1", "2002:a00:1::"]
    assert allowed(PRIVATE, "127.0.0.1", "fc00::/64") == [
        "127.0.0.1",
        "::ffff:127.0.0.1",
        "fc00::1",
    ]
    assert allowed(PUBLIC, "10.0.0.0/8") == PUBLIC.split()
    assert allowed(PRIVATE, "0.0.0.0/0", "::/0") == PRIVATE.split()


def test_a_connection_to_what_has_not_been_looked_up_is_refused():
    with pytest.raises(PermissionError):
        addresses.Guard([]).check("hooks.example")


def test_a_proxy_is_asked_only_for_a_name_whose_every_address_is_allowed(monkeypatch):
    def asked_for(*answers, verified):
        found = [(0, 0, 0, "", (each, 0)) for each in answers]
        monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: found)
        return addresses.Guard([]).host_for_proxy("hooks.example", verified)

    assert asked_for("2606:4700::1", "1.1.1.1", verified=True) == "hooks.example"
    assert asked_for("2606:4700::1", "1.1.1.1", verified=False) == "1.1.1.1"
    everywhere = addresses.Guard([ip_network("0.0.0.0/0"), ip_network("::/0")])
    assert everywhere.host_for_proxy("hooks.example", verified=False) == "hooks.example"
    with pytest.raises(PermissionError):
        asked_for("1.1.1.1", "10.0.0.1", verified=True)


@pytest.fixture
def backend():
    return {}


@pytest.fixture
def lab(lab):
    """It allows 127.0.0.1."""
    yield lab
    lab.close()


@pytest.fixture
def strict(lab):
    """The same lab with the default setting."""
    return replace(lab, channel_networks=[])


def add(lab, url, name="team"):
    channels.add(lab, PROJECT, NewChannel(name=name, url=url))


def error_of_test(lab, name="team"):
    return channels.send_test(lab, PROJECT, name).error


@pytest.mark.parametrize(
    "url",
    [
        "http://127.0.0.1:PORT/hunter2",
        "https://me:hunter2@[::ffff:127.0.0.1]:PORT",
        "http://LocalHost:PORT/hunter2",
        "json://127.0.0.1:PORT/hunter2",
        "mailto://me:hunter2@lab.example:PORT?smtp=127.0.0.1",
    ],
)
def test_a_literal_private_address_is_refused_when_it_is_added(strict, url):
    with http_receiver() as receiver, pytest.raises(InputError) as refusal:
        add(strict, url.replace("PORT", str(receiver.server_port)))
    assert (refusal.value.code, receiver.connections) == ("channel_not_allowed", 0)
    assert "ONNXLAB_CHANNEL_NETWORKS" in refusal.value.message
    assert "hunter2" not in refusal.value.message + refusal.value.hint
    assert channels.list_channels(strict, PROJECT).channels == []


@pytest.mark.parametrize("scheme", ["http", "json"])
@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "2130706433"])
def test_the_address_is_judged_at_each_connection(lab, strict, scheme, host):
    with http_receiver() as receiver:
        add(lab, f"{scheme}://{host}:{receiver.server_port}/in")
        assert (error_of_test(strict), receiver.connections) == (failures.PRIVATE, 0)
        assert (error_of_test(lab), len(receiver.received)) == (None, 1)


def test_so_is_that_of_a_mail_server(lab, strict):
    with mail_receiver() as mail:
        add(lab, f"mailto://{mail.address}?from=lab@lab.example&to=team@lab.example")
        assert (error_of_test(strict), mail.received) == (failures.PRIVATE, [])


def test_a_refused_message_says_why_until_it_is_allowed_or_given_up(lab, strict):
    with http_receiver() as receiver:
        add(lab, f"http://{receiver.address}")
        first = raise_alert(lab)
        for _ in outbox.PAUSES_S:
            outbox.flush(strict)
            let_time_pass(lab)
        second = raise_alert(lab, cause="other")
        outbox.flush(strict)
        found = [(d.state, d.error) for each in (first, second) for d in deliveries(lab, each)]
        assert found == [("failed", failures.PRIVATE), ("waiting", failures.PRIVATE)]
        assert receiver.connections == 0
        let_time_pass(lab)
        outbox.flush(lab)
    assert [each.json["data"]["id"] for each in receiver.received] == [second]


@pytest.fixture
def proxy(tmp_path, monkeypatch):
    """It passes nothing on, so no address that it is asked for is ever dialled."""
    (certificate := Certificate(tmp_path, "2130706433")).trust(monkeypatch)
    with http_receiver(certificate=certificate) as proxy:
        use_proxy(monkeypatch, proxy)
        yield proxy


@pytest.mark.parametrize("scheme", ["http", "json"])
def test_a_private_proxy_is_used_and_is_no_way_round_the_rule(strict, proxy, scheme):
    lab = replace(strict, channel_networks=[ip_network("127.0.0.2")])
    with http_receiver(host="127.0.0.2") as receiver:
        named = f"2130706434:{receiver.server_port}"
        add(lab, f"{scheme}://{named}/in")
        assert (error_of_test(strict), proxy.connections) == (failures.PRIVATE, 0)
        assert (error_of_test(lab), receiver.connections) == (None, 0)
    (request,) = proxy.received
    assert (request.path, request.headers["Host"]) == (f"http://{receiver.address}/in", named)


@pytest.mark.parametrize("scheme", ["https", "jsons"])
def test_a_tunnel_is_asked_for_only_to_an_allowed_address(lab, strict, proxy, scheme, tmp_path):
    add(lab, f"{scheme}://2130706433:{proxy.server_port}/in")
    assert (error_of_test(strict), proxy.connections) == (failures.PRIVATE, 0)
    assert error_of_test(lab) is None
    assert (proxy.tunnels, len(proxy.received)) == ([f"2130706433:{proxy.server_port}"], 1)
    Certificate(tmp_path, "2130706433")  # This one is now trusted instead.
    assert "certificate is not trusted" in error_of_test(lab)


def test_a_tunnel_whose_certificate_goes_unchecked_is_asked_for_by_address(lab, proxy):
    add(lab, f"jsons://2130706433:{proxy.server_port}/in?verify=no")
    assert (error_of_test(lab), proxy.tunnels) == (None, [proxy.address])


@pytest.mark.parametrize("scheme", ["http", "json"])
def test_the_proxy_itself_is_no_allowed_receiver(strict, proxy, scheme, monkeypatch):
    use_proxy(monkeypatch, proxy, but="2130706433")
    add(strict, f"{scheme}://2130706433:{proxy.server_port}/in")
    assert (error_of_test(strict), proxy.connections) == (failures.PRIVATE, 0)
