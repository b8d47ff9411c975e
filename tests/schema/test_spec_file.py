import re

import pytest

from onnxlab.errors import InputError
from onnxlab.schema.spec import parse_spec
from onnxlab.schema.spec_file import MAX_SPEC_BYTES, read_spec
from onnxlab_cli.flags.parsing import build_spec, named_values

FILES = {
    "a.toml": """# Nightly
levels = ["basic", "all"]
threshold_pct = "3%"
[dims]
batch = [1, 8]
no = 10
[shapes]
"input.1" = "0x3"
[values]
text = ["no, thanks"]
[limits]
timeout_s = 60
""",
    "a.yml": """---
levels: basic, all  # Nightly
threshold_pct: 3%
dims:
  batch: [1, 8]
  no: 010
shapes:
  input.1: 0x3
values: {text: ["no, thanks"]}
limits:
  timeout_s: 6e1
threads:
""",
    "a.json": """{"levels": ["basic", "all"], "threshold_pct": 3, "shapes": {"input.1": [0, 3]},
"dims": {"batch": "1,8", "no": 10}, "values": {"text": ["no, thanks"]},
"limits": {"timeout_s": 60}}""",
}
BOMB = "a: &a0 [1, 1]\n" + "".join(f"k{n}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("named", [True, False], ids=["by suffix", "by content"])
@pytest.mark.parametrize(("encoding", "ending"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_the_three_languages_say_the_same(name, named, encoding, ending):
    data = FILES[name].replace("\n", ending).encode(encoding)
    spec = parse_spec(read_spec(data, name) if named else read_spec(data))
    assert spec.model_dump(exclude_defaults=True) == {
        "levels": ["basic", "all"],
        "threshold_pct": 3,
        "dims": {"batch": [1, 8], "no": [10]},
        "shapes": {"input.1": [(0, 3)]},
        "values": {"text": ["no, thanks"]},
        "limits": {"timeout_s": 60},
    }


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('threads = 1\nlevels = all\neffort = "quick"', "TOML.*line 2"),
        ('threads = 1\nlevels = ["all"', "TOML.*line 2"),
        ("threads = 1\nthreads = 2\n", "line 2"),
        ("[shapes]\nx = 0x3", "in quotes"),
        ('[shapes]\ninput.1 = "1x3"', "dot needs quotes"),
        ('{"threads": 1\n"levels": "all"}', "JSON.*line 2"),
        ('{"dims": {"n": 1, "n": 2}}', "'n' is given twice"),
        ("threads: 1\n\tlevels: all", "YAML.*line 2"),
        ("dims:\n  n: 1\n  n: 2", r"'n' is given twice \(line 3\)"),
        ("threads: 1\n---\nthreads: 2", "another document"),
        ("threads: 1\nlevels: \x07", "line 2"),
        ("limits:\n  timeout_s: 1:30", "limits.timeout_s"),
        ("values:\n  sr: 16,000", "a comma separates values"),
        ("level: all", "Did you mean 'levels'"),
        ("bench.toml", "spec=@FILE"),
        ("a: &a [*a]", "nested too deeply"),
        pytest.param(BOMB, "aliases", id="alias bomb"),
        pytest.param('{"a":' + "[" * 100_000, "nested too deeply", id="deep"),
        pytest.param("#" * (MAX_SPEC_BYTES + 1), "128 KiB", id="large"),
    ],
)
def test_a_bad_file_says_what_is_wrong_and_where(text, words):
    with pytest.raises(InputError) as caught:
        parse_spec(read_spec(text.encode()))
    assert re.search(words, f"{caught.value.message} {caught.value.hint}")


def test_flags_override_a_file_key_by_key(tmp_path):
    path = tmp_path / "a.toml"
    path.write_text(FILES["a.toml"])
    spec = build_spec(
        path,
        levels=["disable"],
        threads=None,
        dims=named_values("--dim", "", ["batch=2", "batch=4"]),
        shapes={},
        limits={"timeout_s": None, "memory_mb": 512},
    )
    assert (spec.levels, spec.threshold_pct) == (["disable"], 3)
    assert (spec.dims, spec.shapes) == ({"batch": [2, 4], "no": [10]}, {"input.1": [(0, 3)]})
    assert (spec.limits.timeout_s, spec.limits.memory_mb) == (60, 512)
