"""The Grafana dashboard's queries, run by a real Prometheus that scrapes a lab as two replicas."""

import contextlib
import json
import re
import string

import httpx
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.deployment.programs import ROOT, program
from tests.processes import PATIENT, eventually
from tests.servers import Server

DASHBOARD = json.loads((ROOT / "deploy/grafana.json").read_text())
VARIABLES = [each for each in DASHBOARD["templating"]["list"] if each["type"] == "query"]
TARGETS = [target for panel in DASHBOARD["panels"] for target in panel["targets"]]


class Prometheus(Server):
    kill_signal = "SIGKILL"

    def __init__(self, address):
        super().__init__()
        replicas = [{"targets": [address], "labels": {"pod": pod}} for pod in "ab"]
        job = {"job_name": "lab", "scrape_interval": "2s", "static_configs": replicas}
        (self.folder / "prometheus.yml").write_text(yaml.safe_dump({"scrape_configs": [job]}))

    def command(self):
        return [program("prometheus"), f"--web.listen-address=127.0.0.1:{self.port}"]

    def _get(self, path, **query):
        return httpx.get(f"http://127.0.0.1:{self.port}{path}", params=query, **PATIENT)

    def _ready(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        with contextlib.suppress(httpx.TransportError):
            return self._get("/-/ready").is_success
        return False

    def query(self, expression):
        """Run a panel's query with the variables as they are when the dashboard opens."""
        chosen = {each["name"]: each.get("allValue", "lab") for each in VARIABLES}
        reply = self._get("/api/v1/query", query=string.Template(expression).substitute(chosen))
        assert reply.is_success, reply.text
        return reply.json()["data"]["result"]


@pytest.fixture
def settings(new_settings):
    return new_settings("home", {})


@pytest.fixture
def exported(api, new_worker, bench, submit):
    """The labels of each metric, in a lab with one host, two results and one queued job."""
    bench(new_worker(), all=2.0, disable=3.0)
    submit().raise_for_status()
    families = text_string_to_metric_families(api.get(api.base_url.join("/metrics")).text)
    return {family.name: set(family.samples[0].labels) for family in families}


def test_each_query_uses_only_what_a_lab_exports(exported):
    used = set()
    for text in [each["expr"] for each in TARGETS] + [each["query"] for each in VARIABLES]:
        (metric,) = re.findall(r"onnxlab_\w+", text)
        listed = re.findall(r"by \((.*?)\)", text) + re.findall(r"^label_values.*, (\w+)\)$", text)
        labels = set(re.findall(r"\w+", " ".join(listed))) | set(re.findall(r'(\w+)=~?"', text))
        assert labels <= exported[metric] | {"job"}, text
        if metric.startswith("onnxlab_latency") and "label_values" not in text:
            assert labels >= exported[metric], f"This would mix configurations: {text}"
        used.add(metric)
    assert used == exported.keys()
    for target in TARGETS:
        kept = re.search(r"by \((.*?)\)|$", target["expr"])[1] or ""
        assert set(re.findall(r"{{(\w+)}}", target.get("legendFormat", ""))) <= {*kept.split(", ")}


@pytest.mark.usefixtures("exported")
def test_each_panel_has_the_labs_figures_once(api):
    with Prometheus(api.base_url.netloc.decode()) as prometheus:
        eventually(lambda: len(prometheus.query("onnxlab_latency_p50_seconds")) == 4)
        shown = {
            (panel["title"], target["refId"]): sorted(
                float(each["value"][1]) for each in prometheus.query(target["expr"])
            )
            for panel in DASHBOARD["panels"]
            for target in panel["targets"]
        }
    assert [key for key, values in shown.items() if not values] == []
    counts = {"Queued jobs": 1, "Running jobs": 0, "Offline hosts": 0, "Open alerts": 0}
    for title, count in (counts | {"Open jobs": 1, "Hosts": 1, "Each host": 1}).items():
        assert sum(shown[title, "A"]) == count, title
    for title in ("Median latency", "Latest results"):
        for target, factor in zip("ABC", (1, 0.98, 1.02), strict=True):
            assert shown[title, target] == pytest.approx([0.002 * factor, 0.003 * factor])
