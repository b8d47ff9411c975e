"""Follows the tutorial as a reader does: every command, in order, in one shell.

Only the lab's address and ports are replaced. pip really builds and installs onnxlab, but finds its
dependencies in the tests' environment, so that nothing is downloaded."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.manual.pages import PAGES, ROOT, blocks
from tests.processes import eventually
from tests.servers import free_port

OFFLINE_PIP = {
    "PIP_NO_INDEX": "1",
    "PIP_NO_BUILD_ISOLATION": "0",  # pip reads this one inverted: 0 turns the isolation off.
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
}


class Reader:
    """Types the tutorial's commands into one bash, and keeps what each of them prints."""

    def __init__(self, bash, folder):
        self.bash, self.folder, self.outputs = bash, folder, []
        text = "".join(blocks(PAGES["tutorial.md"], "sh")).replace("lab.example.com", "localhost")
        for port in ("8000", "6380"):
            text = re.sub(rf"(?<=[ :]){port}\b", str(free_port()), text)
        self.unread = re.findall(r"[^\n]*<<'END'\n.*?\nEND|[^\n]+", text, re.DOTALL)

    def run(self, command):
        """Run a command, and return the file of its output, to which a background job adds."""
        self.outputs.append(output := self.folder / f"output-{len(self.outputs)}")
        print(f"{{ {command}\n}} >{output} 2>&1 </dev/null; echo $?", file=self.bash.stdin)
        self.bash.stdin.flush()
        expected = 1 if command.endswith("# exits with 1") else 0
        assert int(self.bash.stdout.readline()) == expected, f"{command}\n{output.read_text()}"
        return output

    def continue_to(self, words):
        """Run the next commands, up to and including the one that has these words."""
        while True:
            output = self.run(command := self.unread.pop(0))
            if words in command:
                return output


@pytest.fixture
def reader(tmp_path):
    clone = tmp_path / "clone"
    for folder in ("onnxlab", "api", "cli", "dashboards", "db", "workers"):
        shutil.copytree(ROOT / folder, clone / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, clone)
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    variables = os.environ | OFFLINE_PIP | {"HOME": str(tmp_path), "PATH": path}
    # onnxlab would otherwise take the tests' own pull request for the reader's.
    variables = {k: v for k, v in variables.items() if not re.match("GITHUB_|GITLAB_|CI_", k)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen("bash", cwd=clone, env=variables, process_group=0, **pipes) as bash:
        try:
            yield Reader(bash, tmp_path)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(bash.pid, signal.SIGKILL)


def test_the_tutorial_does_what_it_says(reader, tmp_path):
    reader.continue_to("-m venv")
    (packages,) = tmp_path.glob("clone/.venv/lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    reader.continue_to("export ONNXLAB_HOME")
    installed = reader.run("python -c 'import onnxlab; print(onnxlab.__file__)'").read_text()
    assert installed.startswith(str(packages))

    report = reader.continue_to("onnxlab bench").read_text()
    assert all(words in report for words in ("p50", "95% interval", "match")), report

    reader.continue_to("onnxlab check v1.onnx")
    report = reader.continue_to("onnxlab check v2.onnx").read_text()
    check = json.loads((tmp_path / "onnxlab-tutorial/check.json").read_text())
    assert [reason["code"] for reason in check["gate"]["reasons"]] == ["slower"]
    assert "added" in [cause["kind"] for each in check["comparisons"] for cause in each["causes"]]
    assert check["id"] in report
    assert check["id"] in reader.continue_to("onnxlab names show").read_text()

    assert re.search(r"int8-dynamic on cpu +accuracy +98", reader.continue_to("tune").read_text())
    assert "at fault: MatMul#4" in reader.continue_to("onnxlab compare").read_text()

    log = reader.continue_to("onnxlab up")
    eventually(lambda: "https://" in log.read_text())
    reader.continue_to("export ONNXLAB_URL")
    eventually(lambda: "second" in reader.run("onnxlab hosts").read_text())
    assert "second" in reader.continue_to("--on second").read_text()

    reader.continue_to("unset")
    reader.run("wait")
    assert reader.unread == []
    assert "dense" in reader.run("onnxlab names").read_text()
