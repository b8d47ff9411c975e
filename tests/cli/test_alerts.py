"""From a slow commit to a delivered webhook, with real commands and real measuring."""

import json

from tests import graphs
from tests.processes import onnxlab
from tests.receivers import LOOPBACK, http_receiver


def chain(path, length):
    steps = "  ".join(f"m{i} = MatMul(t{i}, w)  t{i + 1} = Tanh(m{i})" for i in range(length))
    text = f"g (float[64,128] t0) => (float[64,128] t{length}) {{ {steps} }}"
    return graphs.write(path, text, w=(128, 128))


def test_a_slow_commit_reaches_a_webhook_before_its_check_exits(tmp_path):
    def run(*arguments):
        variables = {
            "ONNXLAB_PUBLIC_URL": "https://lab.example/",
            "ONNXLAB_CHANNEL_NETWORKS": LOOPBACK,
        }
        return onnxlab(tmp_path / "home", *arguments, **variables)

    def check(length, commit, *flags):
        model = chain(tmp_path / f"{commit}.onnx", length)
        origin = "--name", "net", "--branch", "main", "--commit", commit
        return run("check", model, *origin, "--provider", "cpu", "--threads", 1, *flags)

    with http_receiver() as receiver:
        secret = run("channels", "add", "hook", f"http://{receiver.address}/in").stdout.strip()
        assert check(1, "fast", "--effort", "quick").returncode == 0
        assert receiver.received == []
        assert check(4, "slow").returncode == 1
        (request,) = receiver.received
        alert = request.json["data"]
        assert request.is_signed_with(secret)
        assert (request.json["type"], alert["commit"]) == ("alert.opened", "slow")
        assert request.json["url"] == f"https://lab.example/alerts/{alert['id']}"
        assert 2 < alert["change_low_pct"] < alert["change_pct"] < alert["change_high_pct"]
        assert alert["hardware"] in request.json["text"]

        shown = json.loads(run("alerts", "--format", "json", "show", alert["id"]).stdout)
        assert [each["state"] for each in shown["deliveries"]] == ["delivered"]
