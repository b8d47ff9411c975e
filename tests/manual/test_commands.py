"""Runs the manual's commands, page by page, on a real lab. Each is given a quick effort."""

import json
import re
import shlex
import shutil
import subprocess
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
import typer

from onnxlab.schema.spec import parse_spec
from onnxlab.schema.spec_file import read_spec
from onnxlab_cli.main import app
from tests import graphs
from tests.contract import surface
from tests.processes import ONNXLAB, environment, eventually, onnxlab, server, started

ROOT = Path(__file__).parents[2]
PAGES = {
    path.name: path.read_text() for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
}
ONLY_PARSED = {
    r"^onnxlab (up|serve|worker|token|restore)|ONNXLAB_\w+=\S+ onnxlab": "It needs its own lab.",
    r"runtime add|ort-1\.28|default next|cuda|hf://|onnxlab export|minilm": "It needs a download.",
    r"onnxlab channels": "It would send to Slack.",
    r"onnxlab alerts (show|ack|accept)|onnxlab accept": "It needs a regression.",
    r"onnxlab doctor|--sustained 300|--max-rate-p99": "It takes minutes.",
    r"onnxlab backup": "It runs beside the server.",
}
"""Other suites run these."""
NET = """g (float[batch,3,sequence,224] image) => (float[batch,8] y) {
    p = GlobalAveragePool(image)  f = Flatten(p)  y = MatMul(f, w) }"""
NODE = "/encoder/layer.0/output/dense/MatMul"
QUICKLY = f"""
onnxlab() {{
    case $1 in
        tune) "{ONNXLAB}" "$@" --effort quick --level all --threads 1 ;;
        bench|compare|check) "{ONNXLAB}" "$@" --effort quick ;;
        *) "{ONNXLAB}" "$@" ;;
    esac
}}
curl() {{ command curl --fail-with-body --silent --noproxy '*' "$@"; }}
"""


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def commands(text):
    for block in blocks(text, "sh"):
        for line in block.replace("\\\n", " ").splitlines():
            if re.match(r"(\w+=\S+ )*(onnxlab|curl|python -c|status=\$\(curl) ", line):
                yield re.sub(r" \[(--[^]]+)]", r" \1", re.sub(r"\s+# .*", "", line))


def is_run(command):
    return not any(re.search(pattern, command) for pattern in ONLY_PARSED)


@pytest.mark.parametrize("page", PAGES)
def test_every_command_flag_spec_and_link_exists(page):
    text = PAGES[page]
    for line in commands(text):
        words = shlex.split(re.sub(r" > .*|\$\(date.*\)", "", line))
        if "onnxlab" not in words:
            continue
        command, words = typer.main.get_command(app), words[words.index("onnxlab") + 1 :]
        while words and words[0] in getattr(command, "commands", {}):
            command = command.commands[words.pop(0)]
        assert command.make_context(line, words).params is not None
    flags = {fact.split()[-1] for fact in surface.other_facts()} | {"--help"}
    for span in re.findall(r"`(onnxlab [^`]+)`", text):
        assert {*re.findall(r"--[\w-]+", span)} <= flags, span
    for block in blocks(text, "toml"):
        assert parse_spec(read_spec(block.encode())).model_fields_set
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        path = (ROOT if page == "README.md" else ROOT / "docs") / (target or page)
        assert path.exists(), target
        titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else ()
        slugs = {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in titles}
        assert anchor in {"", *slugs}, f"{target}#{anchor}"


def lay_out(folder):
    """The files that the manual names."""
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
    for name in ("weights/data.bin", "model.onnx.data"):
        shutil.copy(path, folder / name)
    (folder / "bench.toml").write_text('effort = "quick"')
    (folder / "policy.toml").write_text("threshold_pct = 5")


@pytest.fixture
def lab(tmp_path):
    with (
        server(tmp_path / "home", "serve") as lab,
        started(tmp_path / "host", "worker", "--name", "pi-1", ONNXLAB_URL=lab.url),
    ):
        lab.run = lambda *words: onnxlab(tmp_path / "client", *words, ONNXLAB_URL=lab.url)
        eventually(lambda: "pi-1" in lab.run("hosts").stdout)
        yield lab


@pytest.mark.parametrize(
    "page", [name for name in PAGES if any(map(is_run, commands(PAGES[name])))]
)
def test_the_commands_of_a_page_run(page, lab, tmp_path):
    lay_out(tmp_path)
    quick = (tmp_path / "model.onnx", "--effort", "quick", "--branch", "main", "--format", "json")
    for name in ("detector", "encoder"):
        if name in PAGES[page] or name == "detector":
            run = json.loads(lab.run("check", *quick, "--name", name).stdout)
    ids = dict.fromkeys(("MODEL", "MODEL_ID", "OLD_ID", "NEW_ID"), run["model"]["id"])
    ids |= {
        "ID": run["id"],
        "RUN": run["id"],
        "BRANCH": "topic",
        "COMMIT": "1",
        "PULL_REQUEST": "7",
    }
    variables = environment(tmp_path / "client", ONNXLAB_URL=lab.url, **ids)
    variables["PATH"] = f"{Path(ONNXLAB).parent}:{variables['PATH']}"
    for command in filter(is_run, commands(PAGES[page])):
        script = QUICKLY + re.sub(r"(?<= )RUN\b", variables["RUN"], command)
        options = {"capture_output": True, "text": True, "timeout": 600}
        done = subprocess.run(["bash", "-c", script], cwd=tmp_path, env=variables, **options)
        assert done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"
        variables["RUN"] = (
            re.findall(r"^Run (\w+)$", done.stdout, re.MULTILINE) or [variables["RUN"]]
        )[0]
