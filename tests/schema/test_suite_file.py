import pytest

from onnxlab.errors import InputError
from onnxlab.schema.pipeline import parse_pipeline
from onnxlab.schema.spec import Spec
from onnxlab.schema.suite_file import parse_suite
from onnxlab.schema.suites import MAX_SUITE_MODELS
from onnxlab.schema.wording import confidence_text

SUITE = """threshold_pct = "3%"
inputs = "shared.npz"
budgets = [{ memory_mb = 900 }]
dims = { batch = 1, width = 2 }

[[models]]
name = "Vision/Detector"
path = "build/detector.onnx"

[[models]]
name = "encoder"
path = "encoder"
threshold_pct = 5
inputs = ["a.npz", "b.npz"]
budgets = [{ p50_ms = 4 }]
dims.batch = [1, 8]
"""
MODEL = '[[models]]\nname = "a"\npath = "a.onnx"\n'


def test_a_models_keys_lie_over_the_shared_ones_and_flags_over_both():
    first, second = parse_suite(SUITE.encode(), "suite.toml")
    assert (first.name, first.spec.threshold_pct) == ("vision/detector", 3)
    assert first.spec.model_fields_set == {"threshold_pct", "budgets", "dims"}
    assert (second.spec.threshold_pct, second.spec.dims) == (5, {"batch": [1, 8], "width": [2]})
    assert [each.limits for each in second.spec.budgets] == [{"memory_mb": 900}, {"p50_ms": 4}]
    inputs = [each.sample_paths["inputs"] for each in (first, second)]
    assert inputs == [["shared.npz"], ["a.npz", "b.npz"]]
    flagged = parse_suite(SUITE.encode(), "suite.toml", Spec(threshold_pct=9))
    assert [each.spec.threshold_pct for each in flagged] == [9, 9]


@pytest.mark.parametrize("name", ["suite.toml", "suite"])
def test_a_file_from_windows_reads_the_same(name):
    saved = SUITE.replace("\n", "\r\n").encode("utf-8-sig")
    assert parse_suite(saved, name) == parse_suite(SUITE.encode(), name)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "lists no models"),
        (MODEL.replace("[[models]]", "[[model]]"), "Did you mean 'models'"),
        (MODEL.replace("[[models]]", "[models]"), "a list of tables"),
        (MODEL.replace("path", "pth"), r"model 1 \(a\): There is no key 'pth'.*mean 'path'"),
        (MODEL + "treads = 1", "Did you mean 'threads'"),
        (MODEL + "threads = 'many'", r"model 1 \(a\): The spec is not valid: threads"),
        (MODEL + "labels = ['a', 'b']", "labels must be a path"),
        ("[defaults]\nthreads = 1\n" + MODEL, "above the first table are for all models"),
        (MODEL + '[[models]]\npath = "b"', "model 2: It has no name"),
        (MODEL.replace('"a"', '"a b"'), "cannot be a name"),
        (MODEL.replace('"a.onnx"', "7"), "path must be text"),
        (MODEL + MODEL.replace('"a"', '"A"'), "the same name: a"),
        (MODEL + "name =", "line 4"),
        (MODEL * (MAX_SUITE_MODELS + 1), "251 models, and the limit is 250"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_named_with_its_place(text, said):
    with pytest.raises(InputError) as raised:
        parse_suite(text.encode(), "suite.toml")
    raised.value.add_note(raised.value.hint)
    assert raised.match(f"(?s)suite.toml.*{said}")


def test_the_confidence_of_a_large_suite_is_not_rounded_to_certainty():
    found = [confidence_text(1 - 0.01 / shares) for shares in (1, 2, 3, 100, 400)]
    assert found == ["99%", "99.5%", "99.67%", "99.99%", "99.9975%"]
    assert confidence_text(1) == "100%"


def test_a_suite_that_is_given_as_a_model_is_recognized():
    with pytest.raises(InputError) as raised:
        parse_pipeline(SUITE.encode(), "suite.toml")
    assert "--suite" in raised.value.hint
