"""`check --suite` and the GitHub Action with it, against a real lab with a real worker."""

import json
import signal
from xml.etree import ElementTree

import numpy as np
import pytest

from onnxlab import Lab
from onnxlab.errors import InputError
from tests import graphs
from tests.cli.runner import github_api, run_action
from tests.cli.test_gate import PULL, command, document, lab  # noqa: F401
from tests.processes import PATIENCE_S, eventually, onnxlab, started


def write_chain(path, blocks, seed):
    nodes = " ".join(f"m{n} = MatMul(x{n}, w) x{n + 1} = Tanh(m{n})" for n in range(blocks))
    text = f"g (float[32,128] x0) => (float[32,128] y) {{ {nodes} y = Identity(x{blocks}) }}"
    weight = np.random.default_rng(seed).normal(0, 0.09, (128, 128)).astype(np.float32)
    graphs.write(path, text, w=weight)


def write_suite(folder, names):
    for seed, name in enumerate(names):
        write_chain(folder / f"ml/{name}.onnx", 4, seed)
    tables = (f'[[models]]\nname = "{name}"\npath = "{name}.onnx"\n' for name in names)
    (folder / "ml/suite.toml").write_text("threads = 1\n" + "".join(tables))
    return folder / "ml/suite.toml"


def test_ten_models_with_one_slower_get_one_failing_comment_that_names_it(lab, tmp_path):  # noqa: F811
    def act(event, args=""):
        inputs = {"url": lab.url, "token": lab.token, "suite": "ml/suite.toml", "comment": "true"}
        return run_action(tmp_path, github.url, event, inputs | {"args": args})

    file = write_suite(tmp_path, [f"vision/m{number}" for number in range(10)])
    with github_api() as github:
        assert (act({}, "--effort quick").status, github.comments) == (0, [])
        before = len(document(lab, "runs")["runs"])

        write_chain(tmp_path / "ml/vision/m6.onnx", 40, 6)
        pull = act(PULL, "--report junit=out.xml")
        assert (pull.status, pull.outputs["outcome"]) == (1, "fail")
        (comment,) = (each["body"] for each in github.comments)
        assert comment == pull.summary
        assert "### Failed: vision/m6 (1 of 10 models in ml/suite.toml)" in comment
        assert (f"[vision/m6]({lab.url}/runs/" in comment, "9 unchanged" in comment) == (1, 1)
        assert "::error title=onnxlab::vision/m6: " in pull.log
        assert len(document(lab, "runs")["runs"]) == before + 1
        cases = ElementTree.parse(tmp_path / "out.xml").findall(".//testcase[@name='outcome']")
        assert [case.find("failure") is not None for case in cases] == [True] + [False] * 9

        suite = pull.outputs["run"]
        accepted = command(lab, "accept", suite, "--reason", "Deeper").stdout
        assert "Accepted afterwards: vision/m6" in accepted
        assert command(lab, "show", suite).stdout == accepted
        with Lab(lab.url, lab.token) as scripted:
            assert not scripted.withdraw_suite(suite).models[0].accepted
            assert scripted.accept_suite(scripted.suite(suite), "Deeper").models[0].accepted
            with pytest.raises(InputError, match="the id of a suite"):
                scripted.accept(suite, "Deeper")

        file.write_text("[[model]]")
        assert act(PULL).status == 2
        (comment,) = (each["body"] for each in github.comments)
        assert "Did you mean 'models'" in comment


def test_with_no_server_a_missing_and_a_broken_file_hide_no_other_model(tmp_path):
    file = write_suite(tmp_path, ["good", "gone", "broken"])
    (tmp_path / "ml/gone.onnx").unlink()
    (tmp_path / "ml/broken.onnx").write_bytes(b"\xff not a model")
    flags = ["--effort", "quick", "--branch", "main", "--format", "json"]
    done = onnxlab(tmp_path / "home", "check", "--suite", file, *flags)
    found = {each["name"]: each["outcome"] for each in json.loads(done.stdout)["models"]}
    assert (done.returncode, found) == (
        2,
        {"broken": "error", "gone": "error", "good": "undecided"},
    )
    assert "gone: " in done.stderr


def test_python_checks_a_suite_with_its_samples_and_then_finds_it_unchanged(lab, tmp_path):  # noqa: F811
    file = write_suite(tmp_path, ["scripted"])
    np.savez(tmp_path / "ml/sample.npz", x0=np.ones((32, 128), np.float32))
    file.write_text(f'{file.read_text()}inputs = "sample.npz"')
    with Lab(lab.url, lab.token) as scripted:
        first = scripted.check_suite(file, branch="main", effort="quick")
        moved = file.parent.rename(tmp_path / "other checkout") / file.name
        again = scripted.check_suite(moved, pull_request=1)
    assert first.models[0].check.real_samples.files.inputs[0].name == "ml/sample.npz"
    assert (again.outcome, again.models[0].unchanged) == ("pass", True)


@pytest.mark.posix
def test_interrupting_the_command_cancels_every_check(lab, tmp_path):  # noqa: F811
    def states():
        return [run["state"] for run in document(lab, "runs", "--search", "waits")["runs"]]

    file = write_suite(tmp_path, ["waits-1", "waits-2"])
    for name in ("waits-1", "waits-2"):
        command(lab, "names", "policy", name, "--on", "absent-host")
    reach = {"ONNXLAB_URL": lab.url, "ONNXLAB_TOKEN": lab.token}
    with started(tmp_path / "home", "check", "--suite", file, **reach) as process:
        eventually(lambda: states() == ["queued"] * 2)
        process.send_signal(signal.SIGTERM)
        assert process.wait(PATIENCE_S) == 130
    assert states() == ["cancelled"] * 2
