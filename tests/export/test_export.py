"""Real PyTorch, from the command line to a result."""

import json
import sys
from pathlib import Path

import onnx
import pytest

from onnxlab.errors import InputError
from onnxlab_cli.main import app
from tests.processes import QUICK, onnxlab

pytestmark = pytest.mark.torch

FACTORIES = Path(__file__).with_name("factories.py")


@pytest.fixture
def export(tmp_path, monkeypatch, capfd):
    """In this process, which has paid for importing PyTorch. Gives the status and the output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])

    def export(source, *flags):
        source = source if "." in source else f"{FACTORIES}:{source}"
        status = app(["export", source, *flags], standalone_mode=False)
        text = capfd.readouterr().out
        return status, json.loads(text) if "json" in flags else text

    return export


def shapes(values):
    return {each["name"]: each["shape"] for each in values}


def verdicts(found):
    return [(each["axis"], each["size"], each["outputs"]["verdict"]) for each in found["checks"]]


def test_a_model_goes_from_its_factory_to_a_result(tmp_path, monkeypatch):
    monkeypatch.chdir(FACTORIES.parent)
    path, flags = tmp_path / "new" / "m.onnx", ["--dynamic", "0=batch", "--dynamic", "input:-1=w"]
    flags += ["--opset", 18, "--threads", 1, "--format", "json"]
    done = onnxlab(tmp_path, "export", "factories:conv", "-o", path, *flags, CONV_WIDTH="8")
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert shapes(found["inputs"]) == {"input": ["batch", 3, 16, "w"]}
    assert shapes(found["outputs"]) == {"output": ["batch", 4]}
    assert verdicts(found) == [(None, None, "match"), ("batch", 2, "match"), ("w", 17, "match")]
    assert {check["outputs"]["reference"] for check in found["checks"]} == {"expected"}
    assert found["opset"] == onnx.load(path).opset_import[0].version == 18
    assert [each.name for each in path.parent.iterdir()] == ["m.onnx"]

    compared = found["timing"]["comparison"]
    assert (compared["base"], compared["candidate"]) == ("pytorch", "onnxruntime")
    assert compared["change_low_pct"] < compared["change_pct"] < compared["change_high_pct"]
    for each in found["timing"]["contenders"]:
        assert (each["evidence"]["rounds"], each["evidence"]["interleaved"]) == (6, True)

    done = onnxlab(tmp_path, "bench", path, "--dim", "batch=3", *QUICK, "--format", "json")
    (result,) = json.loads(done.stdout)["results"]
    assert (result["model"], result["state"]) == (found["model"]["id"], "ok")
    assert result["shapes"]["input"][0] == 3


def test_keyword_arguments_and_dicts_name_the_inputs_and_outputs(export):
    status, found = export(
        "text", "--dynamic", "0=batch,1=tokens", "--no-timing", "--format", "json"
    )
    free = ["batch", "tokens"]
    assert (status, found["path"], found["timing"]) == (0, "text.onnx", None)
    assert shapes(found["inputs"]) == {"ids": free, "mask": free}
    assert [*shapes(found["outputs"])] == ["hidden", "mask_output", "pooled"]
    assert verdicts(found)[1:] == [("batch", 2, "match"), ("tokens", 6, "match")]


def test_an_archive_keeps_its_axes_and_only_export_takes_it(export, tmp_path, monkeypatch):
    import torch

    monkeypatch.syspath_prepend(FACTORIES.parent)
    from factories import program

    torch.export.save(program(), tmp_path / "pairs.pt2")
    status, text = export("pairs.pt2", "--effort", "quick")
    assert status == 0
    assert "4x3" in text  # Its range ends at the example's size, and its steps are of two.
    assert (text.count("match"), "exported program" in text, "may be noise" in text) == (2, 1, 1)
    with pytest.raises(InputError, match="Axis 1 of x is fixed at 3"):
        export("pairs.pt2", "--dynamic", "1=width", "--force")

    refused = onnxlab(tmp_path, "bench", tmp_path / "pairs.pt2")
    assert (refused.returncode, "onnxlab export FILE.pt2" in refused.stderr) == (2, True)


def test_wrong_outputs_fail_the_export_and_are_not_timed(export):
    status, text = export("differs")
    assert status == 1
    assert all(said in text for said in ("does NOT do what PyTorch does", "export is at fault"))
    assert "p50" not in text


def test_a_model_that_is_right_only_at_the_examples_size_fails(export):
    status, found = export("differs_at_other_sizes", "--dynamic", "0=n", "--format", "json")
    assert (status, verdicts(found)) == (1, [(None, None, "match"), ("n", 5, "mismatch")])


def test_random_outputs_are_not_called_checked(export):
    status, text = export("random", "--no-timing")
    assert (status, "Not all of it could be checked" in text, "match" in text) == (0, True, False)


def test_a_recurrent_model_keeps_its_length_dynamic(export):
    status, found = export("recurrent", "--dynamic", "1=steps", "--no-timing", "--format", "json")
    assert (status, verdicts(found)) == (0, [(None, None, "match"), ("steps", 6, "match")])


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        ("branches", "export_failed", r"factories\.py:\d+.*data-dependent"),
        ("fixes_its_batch --dynamic 0=n", "export_failed", "static shape of 4"),
        ("double --opset 7", "opset_unreachable", "fell back"),
        ("double --dynamic y:0=n", "unknown_input", "'y'"),
        ("text --dynamic ids:1=a,mask:1=b", "axes_tied", "of one size"),
        ("wrong_example", "bad_example", "cannot be multiplied"),
        ("no_example", "bad_factory", "returned a Linear"),
        ("elsewhere", "not_on_cpu", "meta"),
        ("raises", "bad_factory", r"factories\.py:\d+\. ValueError: no weights here"),
        ("absent", "bad_factory", "no attribute 'absent'"),
        ("no.such.module:make", "bad_factory", "No module named"),
    ],
)
def test_a_refusal_names_its_cause_and_writes_nothing(export, tmp_path, arguments, code, said):
    with pytest.raises(InputError, match=said) as refusal:
        export(*arguments.split())
    assert (refusal.value.code, [*tmp_path.iterdir()]) == (code, [])
