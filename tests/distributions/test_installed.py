import json
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest

from tests import graphs
from tests.lab.cluster import Cluster
from tests.processes import PATIENCE_S, QUICK, environment

HEAVY = {"numpy", "onnx", "onnxruntime", "psutil", "celery"}
OF_THE_SERVER = {"fastapi", "uvicorn", "sqlalchemy", "alembic", "psycopg", "plotly", "netron"}
NOT_FOR_A_CLIENT = (
    *(f"commands/{name}.py" for name in ("backup", "demo", "diff", "doctor", "export", "inspect")),
    *(f"commands/{name}.py" for name in ("keys", "runtime", "serve", "worker")),
    *("commands/ca.py:_own", "administration.py:__init__", "server/", "__init__.py:__getattr__"),
    *("model/", "stats/", "remote/finding.py:_server_on"),
    # For a script that passes arrays or a ModelProto, or asks for a frame.
    *(f"scripting/arguments.py:{name}" for name in ("_save", "_array", "_sample_path", "_labels")),
    "scripting/columns.py:frame_of",
)
IMPORT_ALL_THAT_SUBMITS_AND_REPORTS = """
import importlib, pkgutil
for name in "schema", "client", "remote", "report":
    package = importlib.import_module(f"onnxlab.{name}")
    for module in pkgutil.walk_packages(package.__path__, f"onnxlab.{name}."):
        importlib.import_module(module.name)
"""
LIST_FUNCTIONS_WITH_MISSING_IMPORTS = """
import ast, importlib, pathlib, onnxlab, onnxlab_cli
for package in onnxlab, onnxlab_cli:
    for path in pathlib.Path(*package.__path__).rglob("*.py"):
        nodes = ast.walk(ast.parse(path.read_text()))
        for function in (each for each in nodes if isinstance(each, ast.FunctionDef)):
            for line in ast.walk(function):
                if isinstance(line, ast.Import | ast.ImportFrom):
                    try:
                        exec(ast.unparse(line))
                    except ModuleNotFoundError:
                        print(path.relative_to(*package.__path__), function.name, sep=":")
"""


def run(venv, folder, *arguments, program="onnxlab", **variables):
    return subprocess.run(
        [venv / "bin" / program, *map(str, arguments)],
        cwd=folder,
        env=environment(folder / "home", **variables),
        capture_output=True,
        text=True,
        timeout=2 * PATIENCE_S,
    )


def packages(venv):
    return {path.name for path in venv.glob("lib/*/site-packages/*")}


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_the_client_is_light_and_whole(install, way, tmp_path):
    venv = install("onnxlab-client", way)
    assert packages(venv).isdisjoint(HEAVY | OF_THE_SERVER)
    assert sum(path.stat().st_size for path in venv.glob("lib/**/*") if path.is_file()) < 40e6
    done = run(venv, tmp_path, "-c", IMPORT_ALL_THAT_SUBMITS_AND_REPORTS, program="python")
    assert done.returncode == 0, done.stderr
    assert "check" in run(venv, tmp_path, "--help").stdout


def test_only_what_works_on_this_machine_imports_what_the_client_lacks(install, tmp_path):
    venv = install("onnxlab-client", "wheel")
    done = run(venv, tmp_path, "-c", LIST_FUNCTIONS_WITH_MISSING_IMPORTS, program="python")
    assert "commands/serve.py:run_lab" in done.stdout, done.stderr
    assert [each for each in done.stdout.split() if not each.startswith(NOT_FOR_A_CLIENT)] == []


@pytest.mark.parametrize("way", ["wheel", "git"])
@pytest.mark.parametrize("name", ["onnxlab", "onnxlab-worker"])
def test_the_others_read_a_model_by_themselves(install, name, way, dense, tmp_path):
    venv = install(name, way)
    assert packages(venv) & OF_THE_SERVER == (OF_THE_SERVER if name == "onnxlab" else set())
    done = run(venv, tmp_path, "inspect", dense, "--format", "json")
    assert json.loads(done.stdout)["parameters"] == 16 * 8, done.stderr


def test_the_whole_runs_a_lab_of_its_own(install, dense, tmp_path):
    done = run(install("onnxlab", "wheel"), tmp_path, "bench", dense, *QUICK, "--format", "json")
    assert json.loads(done.stdout)["results"][0]["state"] == "ok", done.stderr


@pytest.mark.parametrize(
    ("name", "command"),
    [
        *(("onnxlab-client", each) for each in ("up", "serve", "demo", "doctor", "runtime list")),
        *(("onnxlab-client", each) for each in ("inspect m.onnx", "diff m.onnx m.onnx", "runs")),
        *(("onnxlab-client", each) for each in ("bench m.onnx", "backup b", "token list", "ca")),
        *(("onnxlab-worker", each) for each in ("up", "bench m.onnx", "token list")),
    ],
)
def test_a_command_that_needs_the_rest_says_what_to_install(install, name, command, tmp_path):
    graphs.write(tmp_path / "m.onnx")
    done = run(install(name, "wheel"), tmp_path, *command.split())
    assert (done.returncode, "Traceback" in done.stderr) == (2, False), done.stderr
    assert "`pip install .`" in " ".join(done.stderr.split())


def test_the_client_asks_for_a_url_and_does_not_deny_that_a_lab_runs(install, tmp_path):
    python = install("onnxlab-client", "wheel") / "bin/python"
    script = [python, "-I", "-c", "import onnxlab; onnxlab.Lab()"]
    home = {"ONNXLAB_HOME": str(tmp_path)}
    done = subprocess.run(script, env=home, capture_output=True, text=True)
    assert "even on this machine, set ONNXLAB_URL" in done.stderr


def test_the_client_gates_a_model_on_a_host_that_has_only_the_worker(install, tmp_path):
    client, worker = install("onnxlab-client", "git"), install("onnxlab-worker", "git")
    model = graphs.write_with_external_data(tmp_path / "m" / "net.onnx")
    np.save(tmp_path / "x.npy", np.ones((4, 16), np.float32))
    with Cluster(tmp_path / "lab") as lab:
        lab.add_worker("board", command=[worker / "bin/onnxlab"])

        def command(*arguments, status=0, **options):
            settings = {"ONNXLAB_URL": lab.url, "ONNXLAB_TOKEN": lab.token}
            done = run(client, tmp_path, *arguments, **settings, **options)
            assert done.returncode == status, done.stderr
            return done.stdout if status == 0 else " ".join(done.stderr.split())

        flags = ("--inputs", "x.npy", "--profile", "--variant", "int8-dynamic", *QUICK)
        found = json.loads(command("bench", model, *flags, "--format", "json"))
        assert {result["state"] for result in found["results"]} == {"ok"}
        for form in ("table", "markdown", "csv"):
            assert "int8-dynamic" in command("show", found["id"], "--format", form)
        assert "MatMul" in command("profile", found["id"])
        assert "<html" in (tmp_path / command("report", found["id"]).strip()).read_text()

        origin = ("--name", "net", "--branch", "main", *QUICK)
        command("check", model, *origin, "--commit", "a" * 40)
        junit = command("check", model, *origin, "--commit", "b" * 40, "--format", "junit")
        assert ElementTree.fromstring(junit).get("failures") == "0"
        assert "net" in command("names")
        command("ca", "--output", "ca.pem")
        assert (tmp_path / "ca.pem").read_text() == lab.ca_file.read_text()
        assert "board" in command("hosts")
        assert "admin" in command("token", "list")

        assert "`pip install ./workers`" in command("worker", status=2)
        assert "pip install huggingface-hub" in command("bench", "hf://a/b/c.onnx", status=2)
        (tmp_path / "m/weights/data.bin").unlink()
        assert "weights/data.bin" in command("check", model, *origin, status=2)
