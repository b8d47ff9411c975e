"""The command with no server running: real processes from end to end."""

import json
import os
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import pytest

from tests import graphs
from tests.processes import QUICK, eventually, gone, onnxlab, probes, server, started


def states(home):
    with closing(sqlite3.connect(home / "onnxlab.db")) as database:
        return [row[0] for row in database.execute("SELECT state FROM runs ORDER BY created_at")]


def wait_until_measuring(process):
    """With four levels, that many probes exist only in a job."""
    eventually(lambda: len(probes(process.pid)) >= 4)
    return psutil.Process(process.pid).children(recursive=True)


def test_bench_prints_a_table_and_the_run_is_there_afterwards(tmp_path):
    model = graphs.write_with_external_data(tmp_path / "models" / "m.onnx")
    done = onnxlab(tmp_path, "bench", model, "--effort", "quick")
    assert done.returncode == 0, done.stderr
    assert all(f"cpu {level} " in done.stdout for level in ("disable", "basic", "extended", "all"))
    assert "Fastest correct" in done.stdout
    assert "Warning" not in done.stderr
    assert onnxlab(tmp_path, "show", done.stdout.split()[-1]).stdout == done.stdout


def test_two_commands_on_one_home_take_turns(tmp_path, dense):
    def bench(_):
        return onnxlab(tmp_path, "bench", dense, *QUICK, "--format", "json")

    with ThreadPoolExecutor() as pool:
        runs = [json.loads(done.stdout) for done in pool.map(bench, range(2))]
    assert [run["results"][0]["state"] for run in runs] == ["ok", "ok"]


def test_ctrl_c_cancels_the_run_and_leaves_no_process(tmp_path, dense):
    with started(tmp_path, "bench", dense, "--effort", "thorough") as process:
        family = wait_until_measuring(process)
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(30) == 130
    assert all(map(gone, family))
    assert states(tmp_path) == ["cancelled"]


def test_a_killed_command_takes_its_children_along_and_its_run_is_cancelled_later(tmp_path, dense):
    with started(tmp_path, "bench", dense, "--effort", "thorough") as process:
        wait_until_measuring(process)
        eventually(lambda: any(p.status() == psutil.STATUS_STOPPED for p in probes(process.pid)))
        family = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    eventually(lambda: all(map(gone, family)))
    assert onnxlab(tmp_path, "bench", dense, *QUICK).returncode == 0
    assert states(tmp_path) == ["cancelled", "done"]


def test_a_killed_worker_is_restarted_and_the_job_measured_again(tmp_path, dense):
    arguments = ("bench", dense, "--effort", "normal", "--format", "json")
    with (
        server(tmp_path, ONNXLAB_CALIBRATE_ON_JOINING="0") as lab,
        started(tmp_path, *arguments) as process,
    ):
        wait_until_measuring(lab)
        psutil.Process(lab.pid).children()[0].kill()
        run = json.load(process.stdout)
    assert (run["state"], run["jobs"][0]["attempts"], len(run["results"])) == ("done", 2, 4)


@pytest.mark.parametrize(
    ("arguments", "variables", "status", "words"),
    [
        (["bench", "absent.onnx"], {}, 2, "absent.onnx"),
        (["bench", "m.onnx", "--dim", "batch"], {}, 2, "--dim batch=1,8"),
        (["bench", "m.onnx", "--provider", "gpu"], {}, 2, "cuda"),
        (["show", "x"], {"ONNXLAB_URL": "lab:8000"}, 2, "ONNXLAB_URL"),
        (["worker"], {}, 2, "ONNXLAB_URL"),
    ],
)
def test_bad_input_gets_a_message_and_no_traceback(tmp_path, arguments, variables, status, words):
    done = onnxlab(tmp_path, *arguments, **variables)
    assert (done.returncode, done.stdout) == (status, "")
    assert words in done.stderr
    assert "Traceback" not in done.stderr


def test_measuring_commands_load_no_web_server_and_no_celery(tmp_path, dense):
    commands = (["bench", dense], ["compare", dense, dense], ["check", dense, "--name", "net"])
    for command in commands:
        done = onnxlab(tmp_path, *command, *QUICK, PYTHONPROFILEIMPORTTIME="1")
        imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
        assert "onnxlab_api.direct" in imported
        assert not imported & {"fastapi", "uvicorn", "celery", "kombu"}
    assert states(tmp_path) == ["done"] * 3


def test_a_worker_that_cannot_start_says_why_and_queues_nothing(tmp_path, dense):
    (tmp_path / "worker").write_text("a file in the folder's place")
    done = onnxlab(tmp_path, "bench", dense, *QUICK)
    assert (done.returncode, done.stdout) == (3, "")
    assert "The worker cannot write to" in done.stderr
    assert json.loads(onnxlab(tmp_path, "runs", "--format", "json").stdout)["runs"] == []
