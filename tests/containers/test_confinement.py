"""Confinement under Docker's and systemd's own restrictions. A filter on system calls plays the
kernel that has no Landlock."""

import contextlib
import json

import pytest

from tests.containers.lab import HOSTS, INTRUDER, PATIENCE_S, manual
from tests.processes import eventually

RESTART = {"lab-cpu": "docker compose restart worker", "pi-1": "systemctl restart onnxlab-worker"}
DROP_IN = "/etc/systemd/system/onnxlab-worker.service.d/test.conf"
NO_LANDLOCK = "SystemCallFilter=~landlock_create_ruleset:ENOSYS"


@pytest.fixture(scope="module", autouse=True)
def _intruders(lab):
    for host, machine in zip(HOSTS, (lab.server, lab.host), strict=True):
        lab.plant_intruder(host)
        with lab.rejoining(host):
            machine.run(RESTART[host])


@pytest.mark.parametrize("host", HOSTS)
def test_code_that_runs_as_a_session_loads_gets_nowhere(lab, host):
    free = lab.as_worker(host, f"python {INTRUDER}/sitecustomize.py")
    assert free == "The intruder could: read, write, token, connect."
    assert lab.confinement(host) == ("full", "landlock")
    assert lab.intrude(host) == "nothing"


@contextlib.contextmanager
def unit_with(lab, *lines):
    lab.host.run(
        f"mkdir -p $(dirname {DROP_IN}); cat > {DROP_IN}", "\n".join(["[Service]", *lines])
    )
    try:
        yield lambda: lab.host.run(f"systemctl daemon-reload; {RESTART['pi-1']}")
    finally:
        with lab.rejoining("pi-1"):
            lab.host.run(f"rm {DROP_IN}; systemctl daemon-reload; {RESTART['pi-1']}")


def test_without_landlock_the_service_uses_bubblewrap(lab):
    with unit_with(lab, NO_LANDLOCK) as restart:
        with lab.rejoining("pi-1"):
            restart()
        assert lab.confinement("pi-1") == ("full", "bubblewrap")
        assert lab.intrude("pi-1") == "nothing"
        assert lab.measures("pi-1")


def test_with_neither_the_service_says_why_it_takes_no_models(lab):
    log = "journalctl -u onnxlab-worker | grep -q ONNXLAB_ALLOW_UNCONFINED"
    assert lab.host.attempt(log).returncode
    with unit_with(lab, NO_LANDLOCK, "RestrictNamespaces=yes") as restart:
        restart()
        eventually(lambda: lab.host.attempt(log).returncode == 0, PATIENCE_S)


@contextlib.contextmanager
def compose_with(lab, override, *refused):
    """`refused` are system calls, which take the place of an unconfined seccomp profile."""
    rule = {"names": refused, "action": "SCMP_ACT_ERRNO", "errnoRet": 38}
    profile = {"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [rule]}
    lab.server.run("cp .env ../env; cat > /root/profile.json", json.dumps(profile))
    override = override.replace("seccomp=unconfined", "seccomp=/root/profile.json")
    lab.server.run("cat > docker-compose.override.yml", override)
    try:
        yield
    finally:
        with lab.rejoining("lab-cpu"):
            lab.server.run("rm docker-compose.override.yml; mv ../env .env; docker compose up -d")


def test_without_landlock_compose_uses_bubblewrap_with_the_manuals_override(lab):
    with compose_with(lab, manual("systempaths"), "landlock_create_ruleset"):
        with lab.rejoining("lab-cpu"):
            lab.server.run("docker compose up -d")
        assert lab.confinement("lab-cpu") == ("full", "bubblewrap")
        assert lab.intrude("lab-cpu") == "nothing"
        assert lab.measures("lab-cpu")


def test_with_neither_compose_starts_only_if_its_owner_says_so(lab):
    with compose_with(lab, manual("systempaths"), "landlock_create_ruleset", "mount"):
        assert lab.server.attempt("docker compose up -d").returncode
        assert "ONNXLAB_ALLOW_UNCONFINED" in lab.server.run("docker compose logs server")
        with lab.rejoining("lab-cpu"):
            lab.server.run("echo ONNXLAB_ALLOW_UNCONFINED=1 >> .env; docker compose up -d")
        assert lab.confinement("lab-cpu") == ("none", None)
        assert lab.measures("lab-cpu")
