import pytest

from onnxlab.errors import InputError
from onnxlab.schema.spec import Spec, parse_spec


def test_lists_are_taken_as_people_type_them():
    spec = parse_spec(
        {
            "providers": "CPU, cudaexecutionprovider,TensorrtExecutionProvider,cpu",
            "levels": ["ALL", "basic,disable"],
            "threads": 2,
            "dims": {"batch": "1,8"},
            "shapes": {"a": "1x3X8", "b": [1, 2], "c": [[1], [2]], "d": "1x2,3x4", "e": ["1", 2.0]},
            "threshold_pct": "0.5%",
        }
    )
    assert spec.providers == ["cpu", "cuda", "tensorrt"]
    assert spec.levels == ["all", "basic", "disable"]
    assert (spec.threads, spec.dims, spec.threshold_pct) == ([2], {"batch": [1, 8]}, 0.5)
    assert spec.shapes == {
        "a": [(1, 3, 8)],
        "b": [(1, 2)],
        "e": [(1, 2)],
        "c": [(1,), (2,)],
        "d": [(1, 2), (3, 4)],
    }
    assert Spec.model_validate_json(spec.model_dump_json()) == spec
    assert Spec.model_validate(spec.model_dump()) == spec


def test_a_provider_unknown_to_onnxlab_passes_under_its_full_name():
    assert parse_spec({"providers": "AcmeExecutionProvider"}).providers == ["AcmeExecutionProvider"]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ({"level": "all"}, "Did you mean 'levels'"),
        ({"limits": {"timeout": 1}}, "Did you mean 'timeout_s'"),
        ({"providers": "cudda"}, "Did you mean 'cuda'"),
        ({"levels": "max"}, "'extended'"),
        ({"levels": []}, "at least 1"),
        ({"threads": 0}, "greater than or equal to 1"),
        ({"threads": True}, "not true or false"),
        ({"dims": {"batch": -1}}, "dims.batch"),
        ({"shapes": {"x": "1,3,8,8"}}, "1x3x224x224"),
        ({"shapes": {"x": "1x1,2x1", "y": "1x1,2x1,3x1"}}, "equally many"),
        ({"dims": {"a": list(range(20)), "b": list(range(20))}}, "400 cells"),
        ({"threshold_pct": "nan"}, "threshold_pct"),
    ],
)
def test_a_bad_spec_says_what_is_wrong(data, words):
    with pytest.raises(InputError, match=words):
        parse_spec(data)
