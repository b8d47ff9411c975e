"""Renders the Helm chart, and runs its pods as plain processes, since CI has no cluster.

Each has only its own volumes and variables, so commands, settings, paths and probes are used letter
for letter. This machine's programs stand in for the images, and the Service's name is loopback.
"""

import contextlib
import json
import os
import subprocess
from pathlib import Path

import httpx
import yaml

from tests.deployment.programs import ROOT, program
from tests.lab.cluster import Program
from tests.lab.compose import own_mounts
from tests.processes import ONNXLAB, PATIENT

CHART = ROOT / "deploy/chart"
RELEASE = "onnxlab"


def helm(folder, command, *values):
    """Run `helm lint --strict` or `helm template` with these files of values."""
    arguments = ["lint", "--strict", CHART] if command == "lint" else [command, RELEASE, CHART]
    for number, each in enumerate(values):
        (path := folder / f"values-{number}.json").write_text(json.dumps(each))
        arguments += ["--values", path]
    run = {"env": {"HOME": str(folder)}, "capture_output": True, "text": True}
    return subprocess.run([program("helm"), *arguments], **run)


def render(folder, *values):
    """Return the chart's objects, by their kind and name."""
    done = helm(folder, "template", *values)
    assert done.returncode == 0, done.stderr
    objects = filter(None, yaml.safe_load_all(done.stdout))
    return {(each["kind"], each["metadata"]["name"]): each for each in objects}


def variables(container, name, secrets):
    """Return a container's environment, as a kubelet makes it."""
    found = {}
    for source in container["envFrom"]:
        found |= secrets[source["secretRef"]["name"]]
    for each in container["env"]:
        match each.get("valueFrom"):
            case {"secretKeyRef": reference}:
                found[each["name"]] = secrets[reference["name"]][reference["key"]]
            case {"fieldRef": {"fieldPath": "metadata.name"}}:
                found[each["name"]] = name
            case _:
                found[each["name"]] = each["value"].replace("$$", "$")
    return found


class Pod:
    """A pod of a Deployment or a StatefulSet. `secrets` has each Secret's keys and their text."""

    def __init__(self, folder, name, workload, secrets):
        spec = workload["spec"]["template"]["spec"]
        (self.container,) = spec["containers"]
        self._folder, self._name, self.volumes = folder, name, folder / "volumes" / name
        for volume in spec["volumes"]:
            (source := self.volumes / volume["name"]).mkdir(parents=True)
            if "secret" in volume:
                for key, text in secrets[volume["secret"]["secretName"]].items():
                    (source / key).write_text(text)
        mounts = [
            {"source": f"{name}/{each['name']}", "target": path, "read_only": each.get("readOnly")}
            for each in self.container["volumeMounts"]
            if (path := each["mountPath"]) != "/tmp"  # The tests' own files are there.
        ]
        given = variables(self.container, name, secrets) | {
            "PATH": os.pathsep.join([str(Path(ONNXLAB).parent), os.environ["PATH"]]),
            "ONNXLAB_HOST_LOCK": str(self.volumes / "tmp/lock"),
        }
        self._inside = ["unshare", "--map-root-user", *own_mounts(folder, name, [RELEASE], mounts)]
        self._inside += ["env", "-i", *(f"{key}={text}" for key, text in given.items())]

    def __enter__(self):
        self.program = Program(
            self._folder / self._name, self.container["command"], {}, self._inside
        )
        return self

    def __exit__(self, *_):
        self.program.stop()

    def exec(self, *command):
        return subprocess.run([*self._inside, *command], capture_output=True, text=True)

    def url(self, port_name):
        ports = {each["name"]: each["containerPort"] for each in self.container["ports"]}
        return f"https://127.0.0.1:{ports[port_name]}"

    def passes(self, probe_name):
        self.program.running()
        probe = self.container[probe_name]
        if "exec" in probe:
            return self.exec(*probe["exec"]["command"]).returncode == 0
        asked = probe["httpGet"]
        assert asked["scheme"] == "HTTPS"
        with contextlib.suppress(httpx.TransportError):  # A kubelet checks no certificate either.
            url = self.url(asked["port"]) + asked["path"]
            return httpx.get(url, verify=False, **PATIENT).is_success
        return False
