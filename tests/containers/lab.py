"""A lab in Compose on one machine, and a host with the systemd service on another, both set up by
the manual's own commands."""

import contextlib
import json
import re
import shlex
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.containers import machines
from tests.containers.systems import ROOT
from tests.processes import QUICK, eventually

ADDRESS = "lab.example.com"
URL = f"https://{ADDRESS}:8000"
ONNXLAB = "/opt/onnxlab/bin/onnxlab"
HOSTS = ("lab-cpu", "pi-1")
MODEL = "/srv/model.onnx"
INTRUDER = "/var/lib/onnxlab/intruder"
PATIENCE_S = 300


def manual(words, page="docs/operations.md"):
    """Return the one block of code on a page of the docs that has these words."""
    blocks = re.findall(r"(?ms)^```\w+\n(.*?)^```", (ROOT / page).read_text())
    (block,) = (each for each in blocks if words in each)
    return block


def _build_stand_ins(machine):
    """Build the base images' stand-ins, under the names that our own files ask for."""
    texts = [path.read_text() for path in (ROOT / "docker-compose.yml", *ROOT.glob("*/Dockerfile"))]
    machine.run("docker import /mnt/bookworm.tar bookworm")
    for image in set(re.findall(r"(?m)^(?:FROM| +image:) (\S+)", "".join(texts))):
        stage = image.replace(":", "-")
        machine.run(f"docker build --build-context parts=/mnt --target {stage} -t {image} ../bases")


class Lab:
    def __init__(self, server, host):
        self.server, self.host, self.admin = server, host, None

    def set_up(self, model):
        for machine in (self.server, self.host):
            machine.boot()
        machines.connect(self.server, self.host)
        self.host.run("systemctl disable --now docker.socket docker containerd")
        (self.host.root / MODEL.lstrip("/")).write_bytes(model.read_bytes())
        install, _, enable = manual("systemctl enable").partition("\n")
        with self.server.online(), self.host.online(), ThreadPoolExecutor() as pool:
            installing = pool.submit(self.host.run, install, timeout_s=1800)
            _build_stand_ins(self.server)
            self.server.run(manual("docker compose up", "README.md"), timeout_s=1800)
            installing.result()
        self.admin = self.server.run(manual("the first token").splitlines()[-1])
        self.command("ca --output ca.pem")
        token = self.command("token create --role worker --name pi-1")
        self.host.run(enable.replace("ONNXLAB_TOKEN=...", f"ONNXLAB_TOKEN={token}"))
        eventually(lambda: set(self.hosts()) == set(HOSTS), PATIENCE_S)

    def attempt(self, arguments):
        """Run `onnxlab` on the host as an admin, who has the URL and the token but no CA."""
        settings = f"ONNXLAB_URL={URL} ONNXLAB_TOKEN={self.admin}"
        return self.host.attempt(f"{settings} {ONNXLAB} {arguments}")

    def command(self, arguments):
        done = self.attempt(arguments)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    def curl(self, path):
        bearer = shlex.quote(f"Authorization: Bearer {self.admin}")
        return f"curl -fsS --cacert ca.pem -H {bearer} {URL}/api/v1/{path}"

    def get(self, path):
        return json.loads(self.host.run(self.curl(path)))

    def hosts(self):
        return {host["name"]: host for host in self.get("hosts")["hosts"]}

    def confinement(self, name):
        found = self.hosts()[name]["profile"]["confinement"]
        return found["level"], found["method"]

    def await_answer(self):
        eventually(lambda: self.host.attempt(self.curl("hosts")).returncode == 0, PATIENCE_S)

    def bench(self, host, runtime="default"):
        """Benchmark the model on a host, and return the run, which has one result."""
        flags = f"--on {host} --runtime {runtime} {shlex.join(QUICK)} --wait {PATIENCE_S}"
        done = self.attempt(f"bench {MODEL} {flags} --format json")
        assert done.stdout, done.stderr
        run = json.loads(done.stdout)
        assert [result["host"] for result in run["results"]] == [host], run
        return run

    def measures(self, host, runtime="default"):
        (result,) = self.bench(host, runtime)["results"]
        assert result["state"] == "ok", result["error"]
        return result["latency_ms"]["p50"] > 0

    def as_worker(self, host, script, given=""):
        """Run a script, unconfined, as the worker's user and where the worker runs."""
        if host == "lab-cpu":
            machine, way_in = self.server, "docker compose exec -T worker"
        else:
            machine, way_in = self.host, "sudo -u onnxlab env PATH=/opt/onnxlab/bin:/usr/bin"
        script = shlex.quote(f"export ONNXLAB_HOME=/var/lib/onnxlab; {script}")
        return machine.run(f"{way_in} sh -ec {script}", given)

    def plant_intruder(self, host):
        """Gives the host the runtime `intruder`, from its next start on."""
        script = f"""mkdir -p {INTRUDER} && cd {INTRUDER} && cat > sitecustomize.py
            printf '#!/bin/sh\\nPYTHONPATH=%s exec %s "$@"\\n' $PWD $(command -v python) > python
            chmod +x python && onnxlab runtime add intruder --python ./python"""
        self.as_worker(host, script, Path(__file__).with_name("intruder.py").read_text())

    def intrude(self, host):
        """Return what the intruder could do from within a real job."""
        (result,) = self.bench(host, "intruder")["results"]
        return re.search(r"The intruder could: (.*?)\.", result["error"]["message"])[1]

    @contextlib.contextmanager
    def rejoining(self, host):
        """Waits afterwards until the host has joined once more."""

        def joinings():
            if host == "pi-1":
                log = self.host.run("journalctl -u onnxlab-worker -o short-unix")
            else:
                log = self.server.run("docker compose logs worker")
            return {line for line in log.splitlines() if "Joined" in line}

        before = joinings()
        yield
        eventually(lambda: joinings() - before, PATIENCE_S)
