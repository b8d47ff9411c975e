"""Profiles, causes and calibration through a real lab and its worker."""

import csv
import json

import httpx
import onnx
import psutil
import pytest

from tests import graphs
from tests.processes import PATIENT, QUICK, eventually, onnxlab, probes, server

LAYERS = "g (float[128,64] x) => (float[128,64] y) { a = MatMul(x, v)  [wide] y = MatMul(a, w) }"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    home = tmp_path_factory.mktemp("explaining")
    with server(home, ONNXLAB_CALIBRATE_ON_JOINING="1", ONNXLAB_LEASE_S="8") as process:
        process.home = home
        with httpx.Client(base_url=f"{process.url}/api/v1", **PATIENT) as process.api:
            yield process


def command(lab, *arguments, status=0):
    done = onnxlab(lab.home, *arguments)
    assert done.returncode == status, done.stderr
    return done


def host_of(lab):
    return eventually(lambda: lab.api.get("/hosts").json()["hosts"])[0]


def calibrated_at(lab):
    return [each["at"] for each in host_of(lab)["survey"]["calibrations"]]


def layers(path, width):
    return graphs.write(path, LAYERS, v=(64, width), w=(width, 64))


def test_a_job_interrupts_the_survey_of_a_new_host_and_waits_for_a_calibration_it_needs(
    lab, tmp_path
):
    host_of(lab)
    surveying = eventually(lambda: probes(lab.pid))
    run = json.loads(
        command(
            lab, "bench", layers(tmp_path / "m.onnx", 64), *QUICK, "--profile", "--format", "json"
        ).stdout
    )
    assert not any(map(psutil.Process.is_running, surveying))
    (result,) = run["results"]
    assert result["profile"]["peaks"]["fp32_gmacs"] > 0
    (calibration,) = host_of(lab)["survey"]["calibrations"]
    assert calibration["peaks"][0]["int8_gmacs"] > 0
    assert calibration["noise_pct"] is not None

    shown = command(lab, "profile", run["id"], "--format", "csv", "--save", tmp_path / "saved")
    assert {row["nodes"] for row in csv.DictReader(shown.stdout.splitlines())} == {
        "MatMul#0",
        "wide",
    }
    assert onnx.load(tmp_path / "saved/optimized.onnx").graph.node[1].name == "wide"
    assert json.loads((tmp_path / "saved/trace.json").read_text())["traceEvents"]
    assert (
        "Its profiles are"
        in command(lab, "profile", run["id"], "--level", "basic", status=2).stderr
    )


def test_a_slow_commit_has_its_cause_in_the_terminal_the_alert_and_the_diff(lab, tmp_path):
    old, new = layers(tmp_path / "old.onnx", 64), layers(tmp_path / "new.onnx", 2048)
    check = "check", "--name", "net", "--branch", "main", "--threads", "1"
    command(lab, *check, old, "--effort", "quick", "--commit", "a")
    cause = "(MatMul) grew: its weights went from"
    assert cause in command(lab, *check, new, "--commit", "b", status=1).stdout
    (alert,) = lab.api.get("/alerts").json()["alerts"]
    assert (alert["causes"][0]["kind"], "wide" in alert["causes"][0]["nodes"]) == ("grew", True)
    assert cause in command(lab, "alerts", "show", alert["id"]).stdout

    local = json.loads(command(lab, "diff", old, new, "--format", "json").stdout)
    served = lab.api.get(f"/models/{local['candidate']}/diff", params={"base": local["base"]})
    assert served.json() == local
    assert local["change_macs"] == 2 * 128 * 64 * (2048 - 64)


def test_a_host_runs_the_suite_when_idle_and_calibrates_again_on_demand(lab):
    suite = eventually(lambda: host_of(lab)["survey"]["suite"])
    assert 0 < suite[0]["p50_low_ms"] < suite[0]["p50_ms"] < suite[0]["p50_high_ms"]
    before = calibrated_at(lab)
    command(lab, "hosts", "calibrate", host_of(lab)["name"])
    eventually(lambda: calibrated_at(lab) != before)
    assert "convolution" in command(lab, "hosts", "compare").stdout
    checkup = json.loads(command(lab, "doctor", "--no-calibrate", "--format", "json").stdout)
    assert [each["at"] for each in checkup["survey"]["calibrations"]] == calibrated_at(lab)
    assert checkup["profile"] == host_of(lab)["profile"]
