"""What `onnxlab export` does before it needs PyTorch. tests/export has the rest."""

import pytest

from onnxlab.errors import InputError
from onnxlab.export.axes import locate, parse_axes
from onnxlab_cli.main import app
from tests.processes import onnxlab


def test_without_torch_the_error_says_how_to_get_it(tmp_path):
    done = onnxlab(tmp_path, "export", "nets:make", "--output", tmp_path / "m.onnx")
    assert (done.returncode, done.stdout) == (2, "")
    assert "pip install '.[torch]'" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ("weights.pth", "bad_source"),
        ("absent.pt2", "unreadable_file"),
        ("absent.py:make", "unreadable_file"),
        ("nets:make --dynamic batch", "invalid_flag"),
        ("nets:make --output folder", "invalid_flag"),
        ("nets:taken", "file_exists"),
    ],
)
def test_bad_arguments_are_refused_at_once(tmp_path, monkeypatch, arguments, code):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "taken.onnx").touch()
    with pytest.raises(InputError) as refusal:
        app(["export", *arguments.split()], standalone_mode=False)
    assert refusal.value.code == code


def test_an_axis_is_of_one_input_or_of_all_that_have_it():
    ranks = {"a:b": 3, "row": 1, "scalar": 0}
    axes = parse_axes(["row:0=rows", "0=batch, a:b:-1=width"])
    assert locate(axes, ranks) == {("a:b", 0): "batch", ("a:b", 2): "width", ("row", 0): "rows"}
    with pytest.raises(InputError, match="no axis 1 in row"):
        locate(parse_axes(["row:1=n"]), ranks)
