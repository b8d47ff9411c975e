import pytest

from onnxlab.errors import InputError
from onnxlab.inputs.overrides import sweep
from onnxlab.schema.signature import Declared

SIGNATURE = [
    Declared("ids", "int64", ["batch", "sequence"]),
    Declared("image", "float32", ["batch", 3, None, None]),
]


def test_dims_multiply_and_shapes_go_in_step():
    points = sweep(SIGNATURE, {"sequence": [8, 16]}, {"image": [(1, 3, 8, 8), (4, 3, 8, 8)]})
    assert [(p.dims["sequence"], p.dims["batch"]) for p in points] == [
        (8, 1),
        (16, 1),
        (8, 4),
        (16, 4),
    ]
    assert points[0].label == "sequence=8 image=1x3x8x8"


@pytest.mark.parametrize(
    ("dims", "shapes", "words"),
    [
        ({"bacth": [1]}, {}, "Did you mean 'batch'? The named free axes are: batch, sequence."),
        ({}, {"input": [(1,)]}, "The inputs are: ids, image."),
        ({}, {"image": [(1, 1, 8, 8)]}, "declares [batch, 3, ?, ?]"),
        ({}, {"ids": [(1,)]}, "cannot have the shape 1"),
        ({"batch": [2]}, {"ids": [(1, 8)]}, "given as 2, but is 1"),
    ],
)
def test_a_size_that_does_not_fit_is_refused_with_what_would(dims, shapes, words):
    with pytest.raises(InputError) as caught:
        sweep(SIGNATURE, dims, shapes)
    assert words in f"{caught.value.message} {caught.value.hint}"
