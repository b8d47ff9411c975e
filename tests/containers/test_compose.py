"""docker-compose.yml under a real Docker engine."""

import json

import pytest

from tests.containers import machines
from tests.containers.lab import ADDRESS, HOSTS, MODEL, PATIENCE_S, URL, manual
from tests.processes import eventually

SERVICES = ("postgres", "redis", "server", "worker")


def inspect(lab, service):
    return json.loads(lab.server.run(f"docker inspect $(docker compose ps -aq {service})"))[0]


def await_health(lab):
    for service in SERVICES:
        eventually(
            lambda name=service: inspect(lab, name)["State"]["Health"]["Status"] == "healthy",
            PATIENCE_S,
        )


def test_every_service_is_healthy_and_has_no_privilege(lab):
    await_health(lab)
    for service in SERVICES:
        status = lab.server.run(f"docker compose exec {service} cat /proc/1/status")
        fields = {line.split()[0]: line.split()[1:] for line in status.splitlines()}
        assert "0" not in fields["Uid:"]
        assert (fields["CapBnd:"], fields["NoNewPrivs:"]) == (["0" * 16], ["1"])
        assert inspect(lab, service)["RestartCount"] == 0


def test_only_tls_is_published_and_a_token_is_needed(lab):
    ports = lab.server.run("docker compose ps --format '{{.Ports}}'").replace(",", " ").split()
    published = {each for each in ports if "->" in each}
    assert published == {"0.0.0.0:8000->8000/tcp", "0.0.0.0:6379->6379/tcp"}
    status = "curl -s -o /dev/null -w '%{http_code}'"
    assert lab.host.run(f"{status} --cacert ca.pem {URL}/api/v1/runs") == "401"
    assert lab.host.run(f"{status} http://{ADDRESS}:8000/healthz") == "400"

    ping = f"exec 3<>/dev/tcp/{ADDRESS}/6379; echo PING >&3; head -1 <&3"
    assert "NOAUTH" not in lab.host.attempt(ping).stdout
    secure = f"openssl s_client -quiet -verify_return_error -CAfile ca.pem {ADDRESS}:6379"
    assert "NOAUTH" in lab.host.attempt(secure, "PING\r\nQUIT\r\n").stdout


@pytest.mark.parametrize("host", HOSTS)
def test_each_host_measures(lab, host):
    assert lab.measures(host)


def test_a_worker_has_neither_the_database_nor_a_key(lab):
    (network,) = inspect(lab, "postgres")["NetworkSettings"]["Networks"].values()
    reach = f"timeout 10 bash -c ': </dev/tcp/{network['IPAddress']}/5432'"
    find_keys = "grep -rls 'PRIVATE KEY' /var/lib/onnxlab/keys /var/lib/tls"
    for command in (reach, f'sh -c "{find_keys} | grep ."'):
        assert lab.server.attempt(f"docker compose exec server {command}").returncode == 0
        assert lab.server.attempt(f"docker compose exec worker {command}").returncode in (1, 124)


def test_the_worker_shares_the_host_lock_with_its_machine(lab):
    inside = "docker compose exec worker flock -nE 9 /var/lib/host-lock true"
    eventually(lambda: lab.server.attempt(inside).returncode == 0, PATIENCE_S)
    assert lab.server.attempt(f"flock /tmp/onnxlab-host.lock {inside}").returncode == 9


def kept(lab, run):
    """Check that the model's file is whole, and return the data that must outlast any event."""
    model = run["model"]["id"]
    (file,) = lab.get(f"models/{model}/manifest")["files"].values()
    download = lab.curl(f"models/{model}/files/{file['sha256']}")
    assert lab.host.run(f"{download} | sha256sum") == lab.host.run(f"sha256sum < {MODEL}")
    return {
        "run": lab.get(f"runs/{run['id']}"),
        "samples": lab.get(f"results/{run['results'][0]['id']}/samples"),
        "hosts": {name: (host["id"], host["pool"]) for name, host in lab.hosts().items()},
        "tokens": {token["id"] for token in lab.get("tokens")["tokens"]},
        "ca": lab.server.run("docker compose exec -T server onnxlab ca"),
    }


def restart(lab):
    lab.server.run("docker compose restart")


def make_anew(lab):
    lab.server.run("docker compose down && docker compose up -d")


def cut_power(lab):
    """Docker then starts the containers by itself, in no order."""
    lab.server.cut_power()
    lab.server.boot()
    machines.connect(lab.server, lab.host)


@pytest.mark.parametrize("event", [restart, make_anew, cut_power])
def test_the_data_is_whole_and_both_hosts_measure_after(lab, event):
    run = lab.bench("lab-cpu")
    before = kept(lab, run)
    with lab.rejoining("lab-cpu"):
        event(lab)
    lab.await_answer()
    assert kept(lab, run) == before
    assert all(map(lab.measures, HOSTS))
    await_health(lab)


def test_a_backup_and_the_keys_restore_into_new_volumes(lab):
    lab.server.run("echo ONNXLAB_CHANNEL_NETWORKS=10.77.0.2 >> .env && docker compose up -d")
    lab.await_answer()
    lab.command("channels add hook http://10.77.0.2:9/hook")
    run = lab.bench("lab-cpu")
    before = kept(lab, run)
    lab.server.run(manual("onnxlab backup"))
    assert lab.server.run("stat -c %a ~/keys.tar ~/lab.tar").split() == ["600", "600"]
    with lab.rejoining("lab-cpu"):
        lab.server.run("docker compose rm --stop --force server postgres redis worker certificates")
        lab.server.run("docker volume rm onnxlab_{server,database,ca,redis-tls}")
        lab.server.run(manual("onnxlab restore"))
    assert kept(lab, run) == before
    (channel,) = lab.get("channels")["channels"]
    assert (channel["name"], channel["error"]) == ("hook", None)
    assert all(map(lab.measures, HOSTS))
