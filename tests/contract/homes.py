"""Data folders as each release wrote them, with what its API said of them.

python -m tests.contract.homes    # writes this version's, which is never changed afterwards
"""

import contextlib
import gzip
import hashlib
import json
import shutil
import sqlite3
import tempfile
from pathlib import Path

import numpy as np
from fastapi.testclient import TestClient

import onnxlab
from benchmarks.common import write_chain
from onnxlab_api.app import create_app
from onnxlab_cli.server.serving import open_lab
from onnxlab_cli.settings import Settings
from onnxlab_dashboards.site import add_pages
from tests import graphs, processes

FOLDER = Path(__file__).with_name("homes")
ANSWERS = "answers.json.gz"


@contextlib.contextmanager
def opened(home, **settings):
    """With no chores running, so that nothing changes however old the folder is."""
    with contextlib.closing(
        open_lab(Settings(home=home, **settings), own_tokens={"admin": "own"})
    ) as lab:
        add_pages(app := create_app(lab, exposed=False))
        yield TestClient(app, "http://localhost/api/v1", headers={"Authorization": "Bearer own"})


def answer(api, route):
    reply = api.get(route).raise_for_status()
    is_json = reply.headers["Content-Type"] == "application/json"
    return reply.json() if is_json else hashlib.sha256(reply.content).hexdigest()


def _routes(api):
    yield from ("/runs", "/names", "/hosts", "/alerts", "/watches", "/tokens", "/channels")
    yield from (f"/alerts/{each['id']}" for each in answer(api, "/alerts")["alerts"])
    for name in (f"/names/{each['name']}" for each in answer(api, "/names")["names"]):
        yield from (f"{name}/versions", f"{name}/series")
        yield from (f"{name}/series/{s['id']}" for s in answer(api, f"{name}/series")["series"])
    for run in (f"/runs/{each['id']}" for each in answer(api, "/runs")["runs"]):
        yield run
        for result in answer(api, run)["results"]:
            yield from (f"/models/{result['model']}{end}" for end in ("", "/download", "/variants"))
            yield from [f"/results/{result['id']}/samples"] * (result["state"] == "ok")
            yield from [f"/results/{result['id']}/profile"] * bool(result["profile"])


def _use(home, work):
    def run(*arguments, status=0):
        done = processes.onnxlab(home, *arguments, ONNXLAB_CALIBRATE_ON_JOINING="0")
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    one = ("--threads", 1, "--level", "all")
    quick, dense = (*one, "--effort", "quick"), graphs.write_with_external_data(work / "dense.onnx")
    np.savez(work / "sample.npz", x=np.ones((2, 16), np.float32))
    run("bench", dense, *quick, "--provider", "cpu,cuda", "--profile", status=3)
    run("bench", dense, *quick, "--inputs", work / "sample.npz", "--variant", "float16")
    run("bench", dense, *quick, "--streams", 2, "--rate", 900, "--offline", "--duration", 0.2)
    run("tune", dense, *quick)
    old, new = (write_chain(work / f"{n}.onnx", n, width=32, rows=4096) for n in (2, 6))
    checked = ("--name", "net", "--branch", "main", "--format", "json")
    run("check", old, *one, *checked, "--commit", "a" * 40)
    slower = json.loads(run("check", new, *one, *checked, "--commit", "b" * 40, status=1))
    run("accept", slower["id"], "--reason", "Größer, and worth it")
    run("names", "policy", "net", "--threshold", "5%")
    run("names", "pin", "net")
    run("watch", "now", "net")
    run("watch", "set", "net", "--every", "90d")
    run("channels", "add", "hook", "https://hooks.example/onnxlab")
    run("token", "create", "--role", "viewer", "--project", "vision")


def _write(target):
    with tempfile.TemporaryDirectory() as scratch:
        _use(home := Path(scratch, "home"), Path(scratch))
        with opened(home) as api:
            answers = {route: answer(api, route) for route in _routes(api)}
        for folder in ("files", "keys"):
            shutil.copytree(home / folder, target / folder)
        with contextlib.closing(sqlite3.connect(home / "onnxlab.db")) as database:
            database.execute("VACUUM INTO ?", [str(target / "onnxlab.db")])
    (target / ANSWERS).write_bytes(gzip.compress(json.dumps(answers).encode(), mtime=0))


if __name__ == "__main__":
    _write(FOLDER / onnxlab.__version__)
