"""Runs the manual's commands, page by page, on one real lab and at the least effort."""

import json
import re
import shutil
import subprocess
import tarfile
import zipfile
from pathlib import Path

import httpx
import numpy as np
import pytest
import soundfile

from tests import generative, graphs
from tests.manual.pages import PAGES, blocks, commands
from tests.processes import ONNXLAB, environment, eventually, server, started

ONLY_PARSED = {
    r"^onnxlab (up|serve|worker|token|trust|restore|demo)": "It needs its own lab.",
    r"ONNXLAB_\w+=\S+ onnxlab": "It needs settings of its own.",
    r"runtime add|ort-1\.28|default next|cuda|hf://|onnxlab export": "It needs a download.",
    r"onnxlab bisect|/bisections": "It installs releases of onnxruntime.",
    r"minilm|smollm2": "It needs a real model.",
    r"onnxlab channels": "It would send to Slack.",
    r"onnxlab alerts (show|ack|accept)|onnxlab accept": "It needs a regression.",
    r"onnxlab doctor|--sustained 300|--max-rate-p99": "It takes minutes.",
    r"onnxlab backup": "It runs beside the server.",
}
"""Other suites run these."""
NET = """g (float[batch,3,sequence,224] image) => (float[batch,8] y) {
    p = GlobalAveragePool(image)  f = Flatten(p)  y = MatMul(f, w) }"""
NODE = "/encoder/layer.0/output/dense/MatMul"
QUICK = {"effort": "quick", "levels": ["all"], "threads": [1]}
NOT_TUNED = {
    "session.intra_op.allow_spinning": "1",
    "session.set_denormal_as_zero": "0",
    "session.disable_prepacking": "0",
    "enable_mem_pattern": "1",
    "execution_mode": "sequential",
}
"""A tuning does not vary an option that its spec sets, so these shorten its search."""
CURL = """curl() { command curl --fail-with-body --silent --noproxy '*' "$@"; }; """


def commands_to_run():
    """Return each page's commands. One that an earlier page has too is not run again, unless the
    page may go on to use its run."""
    found, seen = {}, set()
    # hardware.md comes last, since it sets the host to calibrate whenever it is idle.
    for page in sorted(
        PAGES.keys() - {"tutorial.md"}, key=lambda p: (p == "hardware.md", p.lower())
    ):
        own = [each for each in commands(PAGES[page]) if not re.search("|".join(ONLY_PARSED), each)]
        if not any(" RUN" in command for command in own):
            own = [command for command in own if command not in seen]
        if own:
            found[page] = own
            seen.update(own)
    return found


COMMANDS = commands_to_run()


def quickly(command):
    """Return the command with the least effort, and one level and thread count if it names none."""
    if re.match(r"onnxlab (bench|tune|compare|check) ", command):
        command += " --effort quick"
        level = "basic" if "--profile" in command else "all"  # profiles.md goes on to show basic.
        command += f" --level {level}" * ("--level" not in command)
        command += " --threads 1" * ("--threads" not in command)
        command += " --duration 0.2" * bool(re.search("--streams|--changing-shapes", command))
        if command.startswith("onnxlab tune "):
            command += " --dim batch=1,2" * ("throughput" in command)
            command += "".join(f" --session-option {key}={to}" for key, to in NOT_TUNED.items())
    elif spec := re.search(r"'spec=(.*?)'", command):
        options = {"session_options": NOT_TUNED} if "/tunings" in command else {}
        command = command.replace(spec[1], json.dumps(QUICK | options | json.loads(spec[1])))
    elif "/api/v1/checks" in command:
        command = command.replace(" -F ", f" -F 'spec={json.dumps(QUICK)}' -F ", 1)
    return command


def lay_out(folder):
    """Write the files that the manual names."""
    model = graphs.build(NET, w=(3, 8))
    model.graph.node[2].name, model.graph.node[1].name = NODE, "Conv#12"
    for name in ("model", "old", "new", "encoder", "exported/model"):
        (path := folder / f"{name}.onnx").parent.mkdir(exist_ok=True)
        path.write_bytes(model.SerializeToString())
    with zipfile.ZipFile(folder / "artifact.zip", "w") as packed:
        packed.write(path, "model.onnx")
    with tarfile.open(folder / "model.tar.gz", "w:gz") as packed:
        packed.add(path, "model.onnx")
    image, y = np.ones((1, 3, 224, 224), np.float32), np.ones((1, 8), np.float32)
    for name in ("samples", "more-samples", "torch-outputs", "weights"):
        (folder / name).mkdir()
    for name in ("cat", "samples/a", "more-samples/dog"):
        np.savez(folder / name, image=image)
    for name in ("cat-out", "torch-outputs/cat", "torch-outputs/dog"):
        np.savez(folder / name, y=y)
    np.save(folder / "x.npy", np.ones((30, 3, 2, 224), np.float32))
    np.save(folder / "y.npy", np.arange(30) % 8)
    for name in ("weights/data.bin", "model.onnx.data"):
        shutil.copy(path, folder / name)
    generative.write_tokenizer(generative.write_genai(folder / "llm"))
    (folder / "prompts.txt").write_text("the w20 of w31\nw40 had a w17\n")
    generative.write_genai_whisper(folder / "whisper")
    soundfile.write(folder / "speech.wav", np.zeros(8000), 16_000)
    graphs.write(folder / "vad.onnx", generative.STREAM, w=(576, 8))
    shutil.make_archive(folder / "painter", "zip", generative.write_pipeline(folder / "painter"))
    (folder / "bench.toml").write_text('effort = "quick"')
    (folder / "suite.toml").write_text(blocks(PAGES["suites.md"], "toml")[0])
    (folder / "policy.toml").write_text("threshold_pct = 5")


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    """A client of a lab that has the host `pi-1`."""
    folder = tmp_path_factory.mktemp("manual")
    with (
        server(folder / "home", "serve") as lab,
        started(folder / "host", "worker", "--name", "pi-1", ONNXLAB_URL=lab.url),
        httpx.Client(base_url=f"{lab.url}/api/v1", timeout=600, trust_env=False) as api,
    ):
        api.lab_url = lab.url
        eventually(lambda: "pi-1" in api.get("/hosts").text)
        yield api


@pytest.fixture(scope="module")
def placeholders(api, tmp_path_factory):
    """The values of the variables in the manual, once the names in it have their baselines."""
    lay_out(folder := tmp_path_factory.mktemp("files"))
    model = {"model": ("model.onnx", (folder / "model.onnx").read_bytes())}
    for name in ("detector", "encoder"):
        form = {"name": name, "branch": "main", "spec": json.dumps(QUICK)}
        run = api.post("/checks?wait=500", data=form, files=model).raise_for_status().json()
    return {
        **dict.fromkeys(("MODEL", "MODEL_ID", "OLD_ID", "NEW_ID"), run["model"]["id"]),
        **dict.fromkeys(("ID", "RUN"), run["id"]),
        "RESULT_ID": run["results"][0]["id"],
        "BRANCH": "topic",
        "COMMIT": "1",
        "PULL_REQUEST": "7",
    }


def cancel_open_runs(api):
    """Some commands only queue a run, behind which the next command would wait."""
    for run in api.get("/runs?state=open").raise_for_status().json()["runs"]:
        api.post(f"/runs/{run['id']}/cancel")


@pytest.mark.parametrize("page", COMMANDS)
def test_the_commands_of_a_page_run(page, api, placeholders, tmp_path):
    lay_out(tmp_path)
    variables = environment(tmp_path / "client", ONNXLAB_URL=api.lab_url, **placeholders)
    variables["PATH"] = f"{Path(ONNXLAB).parent}:{variables['PATH']}"
    for command in COMMANDS[page]:
        script = CURL + re.sub(r"(?<= )RUN\b", variables["RUN"], quickly(command))
        options = {"capture_output": True, "text": True, "timeout": 600}
        done = subprocess.run(["bash", "-c", script], cwd=tmp_path, env=variables, **options)
        assert done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"
        if run := re.search(r"^Run (\w+)$", done.stdout, re.MULTILINE):
            variables["RUN"] = run[1]
        cancel_open_runs(api)
