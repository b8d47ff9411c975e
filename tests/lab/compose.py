"""Runs what `docker compose config` prints as plain processes, since CI has no Docker engine.

They share a network namespace that has only loopback, and each sees its own volumes, so commands,
settings, ports, paths and health checks are used letter for letter. This machine's programs stand
in for the images.
"""

import contextlib
import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path

from tests.lab.cluster import Program
from tests.processes import ONNXLAB, eventually
from tests.servers import program

ROOT = Path(__file__).parents[2]
ADDRESS, NICKNAME = "lab.test", "nickname.test"
# What the image's entry point does first. With no locale here, the database is SQL_ASCII.
_POSTGRES_ENTRY = """export PGDATA=/var/lib/postgresql/data
echo "$POSTGRES_PASSWORD" | initdb -U "$POSTGRES_USER" --pwfile /dev/stdin -A scram-sha-256 -N
echo "CREATE DATABASE $POSTGRES_USER" | postgres --single postgres
exec "$@" -k '' -F"""


def config(folder, *options):
    """Run `docker compose config` on the files and `.env` in `folder`, and return the process."""
    plugin = subprocess.run("docker compose version", shell=True, capture_output=True)
    compose = ["docker-compose"] if plugin.returncode else ["docker", "compose"]
    assert shutil.which(compose[0]), "Docker Compose 2.24 or newer is missing; see .ci/run"
    command = [*compose, *options, "config", "--format", "json"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def checkout(folder):
    for name in ("docker-compose.yml", "Makefile"):
        shutil.copy(ROOT / name, folder)


def make_env(folder):
    command = ["make", ".env", f"LAB_ADDRESS={ADDRESS}"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


def own_mounts(folder, name, known_names, volumes):
    """Return a prefix that turns a user namespace's root into a plain user, who resolves only those
    names and has only those of the volumes in `folder`."""
    hosts = folder / f"{name}.hosts"
    if not hosts.exists():  # Writing it again would empty it under a running program.
        hosts.write_text(f"127.0.0.1 localhost {' '.join(known_names)}\n")
    steps = [
        ["mount", "--bind", hosts, "/etc/hosts"],
        ["mount", "-t", "tmpfs", "-", "/var/lib"],
    ]
    for volume in volumes:
        source, target = folder / "volumes" / volume["source"], Path(volume["target"])
        if source.is_file():
            steps += [["mkdir", "-p", target.parent], ["touch", target]]
        else:
            steps.append(["mkdir", "-p", "-m", "700", source, target])
        access = "ro" if volume.get("read_only") else "rw"
        steps.append(["mount", "--bind", "-o", access, source, target])
    script = "".join(f"{shlex.join(map(str, step))}; " for step in steps)
    script += 'exec unshare --map-user=65534 --map-group=65534 "$@"'
    return ["unshare", "--mount", "sh", "-ec", script, "-"]


class Stack(contextlib.ExitStack):
    def __init__(self, folder, *options):
        super().__init__()
        printed = config(folder, *options)
        assert printed.returncode == 0, printed.stderr
        self.services = json.loads(printed.stdout.replace("$$", "$"))["services"]
        self.programs, self._folder = {}, folder
        script = "ip link set lo up && echo up && exec cat"
        holder = ["unshare", "--map-root-user", "--net", "sh", "-c", script]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._network = self.enter_context(subprocess.Popen(holder, **pipes))
        assert self._network.stdout.readline(), "this needs iproute2, and user namespaces"

    def _entrance(self, name, known_names, volumes=()):
        """Return a prefix that runs a command as a plain user who resolves only those names."""
        join = ["nsenter", f"-t{self._network.pid}", "-U", "-n", "--preserve-credentials"]
        return [*join, *own_mounts(self._folder, name, known_names, volumes)]

    def _inside(self, name):
        service = self.services[name]
        folders = (Path(ONNXLAB).parent, Path(program("postgres")).parent, os.environ["PATH"])
        settings = {"PATH": os.pathsep.join(map(str, folders)), **service["environment"]}
        settings["ONNXLAB_CALIBRATE_ON_JOINING"] = settings["ONNXLAB_REPEAT_DISTURBED"] = "0"
        settings["PYTHONPATH"] = os.environ.get("PYTHONPATH", "")
        entrance = self._entrance(name, self.services, service.get("volumes", ()))
        return [*entrance, "env", "-i", *(f"{key}={text}" for key, text in settings.items())]

    def outside(self):
        """Return `onnxlab` as on another machine, which knows the lab by two names."""
        return [*self._entrance("outside", [ADDRESS, NICKNAME]), ONNXLAB]

    def exec(self, name, *command):
        return subprocess.run([*self._inside(name), *command], capture_output=True, text=True)

    def healthy(self, name):
        kind, check = self.services[name]["healthcheck"]["test"]
        assert kind == "CMD-SHELL"
        return self.exec(name, "sh", "-c", check).returncode == 0

    def up(self, name):
        if name in self.programs:
            return
        for other in self.services[name].get("depends_on", ()):
            self.up(other)
        if self.services[name]["restart"] == "no":
            ended = self.programs[name] = self.exec(name, *self.services[name]["command"])
            assert ended.returncode == 0, ended.stderr
            return
        assert not self.healthy(name)
        entry = ["sh", "-ec", _POSTGRES_ENTRY, "-"] if name == "postgres" else []
        command, way_in = self.services[name]["command"], [*self._inside(name), *entry]
        started = self.programs[name] = Program(self._folder / name, command, {}, way_in)
        self.callback(started.stop)
        eventually(lambda: started.running() and self.healthy(name))
