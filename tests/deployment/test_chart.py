"""The Helm chart, under real Helm. Its pods also run, as processes that share no disk."""

import contextlib
import json
import re
import ssl
import sys

import httpx
import pytest
import yaml

from onnxlab_cli.server.bucket_access import bucket_access
from onnxlab_cli.settings import Settings
from tests import graphs
from tests.deployment.pods import Pod, helm, render, variables
from tests.deployment.programs import ROOT
from tests.lab.cluster import QUICK
from tests.processes import PATIENCE_S, PATIENT, eventually, onnxlab
from tests.servers import Postgres, Redis, free_port

(DOCUMENTED, *_) = EXAMPLES = [
    yaml.safe_load(block)
    for block in re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/kubernetes.md").read_text(), re.S)
]
EVERYTHING = {
    "images": {"pullSecrets": ["registry"]},
    "store": {"caSecret": "store-ca", "cacheMb": 2_000_000},
    "redis": {"caSecret": "redis-ca"},
    "server": {"homeVolume": {"ephemeral": {"volumeClaimTemplate": {"spec": {}}}}},
    "workers": {"gpu": {"replicas": 2, "runtimeClassName": "nvidia"}, "arm": {"replicas": 1}},
    "ingress": {"enabled": True, "tlsSecret": "lab-tls"},
    "serviceMonitor": {"enabled": True},
}


def pods_of(objects):
    workloads = {key: each for key, each in objects.items() if "template" in each.get("spec", {})}
    return {name: each["spec"]["template"] for (_, name), each in workloads.items()}


def selects(selector, labels):
    return selector.items() <= labels.items()


@pytest.mark.parametrize("more", [*EXAMPLES, EVERYTHING, {"confinement": "bubblewrap"}])
def test_the_chart_is_linted_and_no_pod_has_a_privilege(tmp_path, more):
    linted = helm(tmp_path, "lint", DOCUMENTED, more)
    assert linted.returncode == 0, linted.stdout
    objects = render(tmp_path, DOCUMENTED, more)
    assert "Secret" not in {kind for kind, _ in objects}
    for template in pods_of(objects).values():
        pod, (container,) = template["spec"], template["spec"]["containers"]
        assert (pod["securityContext"]["runAsNonRoot"], pod["enableServiceLinks"]) == (True, False)
        assert not pod["automountServiceAccountToken"]
        profile = "Unconfined" if more.get("confinement") == "bubblewrap" else "RuntimeDefault"
        assert pod["securityContext"]["seccompProfile"] == {"type": profile}
        closed = {"allowPrivilegeEscalation": False, "readOnlyRootFilesystem": True}
        assert selects(closed | {"capabilities": {"drop": ["ALL"]}}, container["securityContext"])
        assert all(len(volume) == 2 and "hostPath" not in volume for volume in pod["volumes"])
        for image in ("api", "workers"):
            user = f"USER {pod['securityContext']['runAsUser']}\n"
            assert user in (ROOT / image / "Dockerfile").read_text()


def test_workers_get_a_node_each_and_none_of_the_servers_secrets(tmp_path):
    objects = render(tmp_path, DOCUMENTED, EVERYTHING)
    server = (workers := pods_of(objects)).pop("onnxlab")
    assert workers.keys() == {"onnxlab-cpu", "onnxlab-gpu", "onnxlab-arm"}
    service = objects["Service", "onnxlab"]
    assert selects(service["spec"]["selector"], server["metadata"]["labels"])
    for name, worker in workers.items():
        labels, pod = worker["metadata"]["labels"], worker["spec"]
        assert not re.search("onnxlab-server|onnxlab-keys", json.dumps(worker))
        assert not selects(service["spec"]["selector"], labels)
        (apart,) = pod["affinity"]["podAntiAffinity"][
            "requiredDuringSchedulingIgnoredDuringExecution"
        ]
        wanted = apart["labelSelector"]["matchLabels"]
        assert all(selects(wanted, other["metadata"]["labels"]) for other in workers.values())
        assert "cpu" not in pod["containers"][0]["resources"].get("limits", {})
        policy = objects["NetworkPolicy", name]["spec"]
        assert selects(policy["podSelector"]["matchLabels"], labels)
        ports = {each["port"] for rule in policy["egress"] for each in rule["ports"]}
        assert ports == {53, 8443, 6379, *[443] * (name == "onnxlab-gpu")}
    monitor = objects["ServiceMonitor", "onnxlab"]["spec"]
    assert selects(monitor["selector"]["matchLabels"], service["metadata"]["labels"])
    ports = {each["name"]: each["port"] for each in service["spec"]["ports"]}
    assert monitor["endpoints"][0]["port"] in ports
    (rule,) = objects["Ingress", "onnxlab"]["spec"]["rules"]
    assert rule["host"] == httpx.URL(DOCUMENTED["publicUrl"]).host
    assert rule["http"]["paths"][0]["backend"]["service"]["port"] == {"number": ports["https"]}


def test_values_arrive_as_the_settings_that_they_stand_for(tmp_path, in_bucket, monkeypatch):
    more = {"ONNXLAB_MAX_UPLOAD_MB": 2_000_000, "ONNXLAB_KEEP_FILES_DAYS": 1.5, "ANY": 'a: "$(b)"'}
    server = {"env": more, "envFrom": [{"secretRef": {"name": "sign-in"}}]}
    store = {"endpoint": in_bucket["ONNXLAB_S3_ENDPOINT"]}
    pods = pods_of(render(tmp_path, DOCUMENTED, {"server": server, "store": store}))
    urls = {"ONNXLAB_DATABASE_URL": "postgresql://db/lab", "ONNXLAB_BROKER_URL": "rediss://redis"}
    secrets = {"onnxlab-server": in_bucket | urls, "sign-in": {"OTHER": "secret"}}
    given = variables(pods["onnxlab"]["spec"]["containers"][0], "pod", secrets)
    assert (given["ANY"], given["OTHER"]) == (more["ANY"], "secret")
    for name, text in given.items():
        monkeypatch.setenv(name, text)
    settings = Settings()
    assert (settings.max_upload_mb, settings.keep_files_days) == (2_000_000, 1.5)
    assert (settings.store, bucket_access(settings).region) == (
        DOCUMENTED["store"]["url"],
        DOCUMENTED["store"]["region"],
    )
    known = (ROOT / "cli/onnxlab_cli/commands/serve.py").read_text()
    for name in filter(lambda each: each.startswith("ONNXLAB_"), given):
        assert name.removeprefix("ONNXLAB_").lower() in Settings.model_fields or name in known


@pytest.mark.parametrize(
    ("wrong", "said"),
    [
        ({"publicUrl": ""}, "Set publicUrl"),
        ({"store": {"url": "/srv/files"}}, "url"),
        ({"workers": {"gpu": {"replica": 1}}}, "replica"),
        ({"ingress": {"enabled": True, "tlsSecret": ""}}, "Set ingress.tlsSecret"),
        ({"server": {"env": {"ONNXLAB_DATABASE_URL": "postgresql://"}}}, "in the Secret"),
    ],
)
def test_wrong_values_are_refused(tmp_path, wrong, said):
    done = helm(tmp_path, "template", DOCUMENTED, wrong)
    assert (done.returncode, said in done.stderr) == (1, True), done.stderr


def test_two_servers_and_a_worker_that_share_no_disk_are_one_lab(
    tmp_path, seaweed, relay, in_bucket, dense
):
    keys, ca_file, for_redis = (tmp_path / name for name in ("keys", "ca.pem", "redis.pem"))
    assert onnxlab(tmp_path, "make-keys", keys).returncode == 0
    onnxlab(tmp_path, "ca", "--output", ca_file, "--redis", for_redis, ONNXLAB_KEYS=str(keys))
    with contextlib.ExitStack() as stack:
        postgres = stack.enter_context(Postgres())
        redis = stack.enter_context(Redis(for_redis, ca_file))
        urls = {"ONNXLAB_DATABASE_URL": postgres.new_database(), "ONNXLAB_BROKER_URL": redis.url}
        secrets = {
            "onnxlab-server": urls | {k: v for k, v in in_bucket.items() if "ACCESS_KEY" in k},
            "onnxlab-keys": {path.name: path.read_text() for path in keys.iterdir()},
            "redis-ca": {"ca.pem": ca_file.read_text()},
        }
        values = {
            "store": {"url": in_bucket["ONNXLAB_STORE"], "endpoint": relay.url},
            "redis": {"caSecret": "redis-ca"},
            "workerDefaults": {"env": {"ONNXLAB_CALIBRATE_ON_JOINING": False}},
            "workers": {"cpu": {"runtimes": ["other"], "labels": {"rack": 7}}},
        }
        servers = []
        for name in ("first", "second"):  # They differ in their ports, as they have one address.
            server = {"port": free_port(), "workerPort": free_port()}
            server["env"] = {"ONNXLAB_REPEAT_DISTURBED": False}
            objects = render(tmp_path, DOCUMENTED, values, {"server": server})
            pod = Pod(tmp_path, name, objects["Deployment", "onnxlab"], secrets)
            servers.append(stack.enter_context(pod))
        first, second = servers  # The worker is given the second.
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            eventually(lambda probe=probe: all(pod.passes(probe) for pod in servers))
        admin, joining = (
            first.exec("onnxlab", "token", "create", "--role", role).stdout
            for role in ("admin", "worker")
        )
        secrets["onnxlab-worker"] = {"ONNXLAB_TOKEN": joining}
        worker = Pod(tmp_path, "onnxlab-cpu-0", objects["StatefulSet", "onnxlab-cpu"], secrets)
        added = worker.exec("onnxlab", "runtime", "add", "other", "--python", sys.executable)
        assert added.returncode == 0, added.stderr  # So the pod has nothing to download.
        stack.enter_context(worker)
        options = PATIENT | {"verify": ssl.create_default_context(cafile=ca_file)}
        options["headers"] = {"Authorization": f"Bearer {admin.strip()}"}
        one, other = (
            stack.enter_context(httpx.Client(base_url=f"{pod.url('web')}/api/v1", **options))
            for pod in servers
        )
        eventually(lambda: worker.passes("readinessProbe"))
        (host,) = other.get("/hosts").json()["hosts"]
        assert (host["name"], host["labels"]) == ("onnxlab-cpu-0", {"group": "cpu", "rack": "7"})
        assert host["profile"]["confinement"]["level"] != "none"

        split = graphs.write_with_external_data(tmp_path / "split/m.onnx", "data.bin")
        form = {"model": ("m.onnx", split.read_bytes())}
        form["data"] = "data.bin", split.with_name("data.bin").read_bytes()
        model = one.post("/inspections", files=form).raise_for_status().json()["model"]
        relay.down = True  # Only the first server has a copy, and the worker asks the second.
        spec = QUICK | {"on": "group=cpu", "profile": True}
        run = other.post("/runs", json={"model": model, "spec": spec}).raise_for_status().json()
        worker.program.await_words("The lab's store is unavailable")
        assert all(pod.passes("readinessProbe") for pod in servers)
        relay.down = False
        run = one.get(f"/runs/{run['id']}", params={"wait": PATIENCE_S / 2}).json()
        assert (run["state"], [each["state"] for each in run["results"]]) == ("done", ["ok"])
        trace = f"/results/{run['results'][0]['id']}/profile/optimized.onnx"
        assert one.get(trace).raise_for_status().content == other.get(trace).content

        lost = first.exec("env", "ONNXLAB_KEYS=/var/lib/onnxlab/keys", "onnxlab", "serve")
        assert (lost.returncode, "lacks the lab's keys" in lost.stderr) == (2, True), lost.stderr
        for pod in (first, second, worker):
            assert not re.search(f"{seaweed.key_id}|{seaweed.password}", pod.program.said())
