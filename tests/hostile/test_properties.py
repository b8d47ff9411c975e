"""Whatever is typed or sent either works, or is refused with a cause and a fix."""

import contextlib
import json
import tempfile
from pathlib import Path

import onnx
import pytest
import tomlkit
import yaml
from hypothesis import given
from hypothesis import strategies as st

from onnxlab.errors import InputError
from onnxlab.inputs.overrides import sweep
from onnxlab.inspection.analysis import ModelFiles, analyse
from onnxlab.inspection.summary import summarize
from onnxlab.model.archives import unpack
from onnxlab.model.protos import signature
from onnxlab.model.sources import open_model
from onnxlab.report.models.inspection import model_outline
from onnxlab.schema.config import LEVELS
from onnxlab.schema.input_plan import shape_text
from onnxlab.schema.job_request import resolve_request
from onnxlab.schema.load_spec import Load
from onnxlab.schema.spec import Budget, Limits, Spec, parse_spec
from onnxlab.schema.spec_file import read_spec
from onnxlab.schema.targets import matches, parse_labels
from onnxlab_cli.flags.parsing import budget_keys, build_spec, named_shapes, named_values
from tests import graphs
from tests.files import tarred, zipped


def assert_helpful(error):
    assert error.code
    assert 0 < len(error.message.strip()) < 5000
    assert error.hint.strip(), error.message


@contextlib.contextmanager
def may_be_refused():
    try:
        yield
    except InputError as error:
        assert_helpful(error)


def typed(*pieces):
    return st.lists(st.sampled_from(pieces) | st.text(max_size=2), max_size=8).map("".join)


WORDS = typed(*"01x,=%. ²٣-", "1e9", "nan", "inf", "..", "all", "cpu", "batch", "true", "9" * 30)
KEYS = st.sampled_from([key for kind in (Spec, Budget, Limits, Load) for key in kind.model_fields])
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | WORDS
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS | WORDS, inner, max_size=3),
)
NAMES = st.text(st.characters(exclude_categories=["C", "Z"]), min_size=1, max_size=8)
SIZES = st.lists(st.integers(1, 4096), min_size=1, max_size=4, unique=True)
SOUND_SPECS = st.fixed_dictionaries(
    {},
    optional={
        "levels": st.lists(st.sampled_from(LEVELS), min_size=1, max_size=3),
        "threads": st.integers(1, 64),
        "dims": st.dictionaries(NAMES, SIZES, max_size=2),
        "shapes": st.dictionaries(NAMES, SIZES, max_size=2),
        "threshold_pct": st.floats(0.1, 99),
        "budgets": st.lists(st.fixed_dictionaries({"p99_ms": st.floats(0.01, 1e6)}), max_size=2),
        "load": st.fixed_dictionaries({"rates": SIZES}),
    },
)


@given(st.dictionaries(st.sampled_from([*Spec.model_fields]), VALUES, max_size=2))
def test_a_spec_is_refused_or_outlasts_being_stored(host, data):
    with may_be_refused():
        spec = parse_spec(data)
        assert Spec.model_validate_json(spec.model_dump_json()) == spec
        assert resolve_request(spec, host.profile, host.runtime_infos).settings


@given(SOUND_SPECS, st.sampled_from(["", "\ufeff"]), st.sampled_from(["\n", "\r\n"]))
def test_a_spec_means_the_same_in_every_language_and_however_it_was_saved(data, mark, newline):
    for text in (json.dumps(data, indent=1), yaml.safe_dump(data), tomlkit.dumps(data)):
        saved = (mark + text.replace("\n", newline)).encode()
        assert parse_spec(read_spec(saved)) == parse_spec(data), text


@given(typed(*"=:[]{}\"'-1!?|# \n\t", "levels", "dims", "&a", "*a", "all", "<<"))
def test_any_text_is_a_spec_or_is_refused(text):
    with may_be_refused():
        assert parse_spec(read_spec(text.encode())).format == 1


LABEL = st.from_regex(r"[a-z][a-z0-9._-]{0,8}", fullmatch=True).map("l".__add__)


@given(st.dictionaries(LABEL, LABEL, min_size=1, max_size=3))
def test_a_selector_matches_the_labels_that_it_names_and_no_others(labels):
    text = " , ".join(f"{key}={value}" for key, value in labels.items())
    (target,), traits = parse_spec({"on": text.upper()}).on, parse_labels([text])
    assert matches(target, traits)
    assert not any(matches(target, traits | {key: "other"}) for key in labels)


@given(typed("arch", "gpu", "name", "any", "=", ",", " ", "arm64"))
def test_any_selector_is_refused_or_matches_no_host_without_traits(text):
    with may_be_refused():
        assert not any(matches(target, {}) for target in parse_spec({"on": text}).on)
    with may_be_refused():
        assert all(parse_labels([text]).values())


@given(
    NAMES, st.lists(st.lists(st.integers(0, 10**6), min_size=1, max_size=5), min_size=1, max_size=3)
)
def test_shapes_come_back_from_their_flags(name, shapes):
    flags = [f"{name}={shape_text(shape)}" for shape in shapes]
    found = build_spec(None, shapes=named_shapes(flags)).shapes
    assert found == {name: [*dict.fromkeys(map(tuple, shapes))]}


@given(
    st.sampled_from(["shapes", "dims", "values", "budgets"]), typed("x", "batch", "p50_ms"), WORDS
)
def test_any_size_flag_is_refused_or_fits_the_model(key, name, value):
    texts, inputs = [f"{name}={value}"], signature(graphs.build(graphs.DENSE, w=(16, 8)))
    readers = {"shapes": named_shapes, "budgets": lambda texts: [*map(budget_keys, texts)]}
    with may_be_refused():
        flag = readers.get(key, lambda texts: named_values("--flag", "a=1", texts))(texts)
        spec = build_spec(None, **{key: flag})
        assert sweep(inputs, spec.dims, spec.shapes, spec.values)


BRANCHING = """g (float[batch,3,8,8] x, bool c) => (float[batch,?] y) <int64[2] to = {0, -1}> {
    a = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (x, k)  b = Reshape(a, to)
    y = If(c) <then_branch = t () => (float[?,?] p) { p = MatMul(b, w) },
               else_branch = e () => (float[?,?] q) { q = Softmax <axis = 1> (b) }> }"""
MODEL = graphs.build(BRANCHING, k=(1, 3, 1, 1), w=(25, 1))
FILES = {
    "m.onnx": MODEL.SerializeToString(),
    "m.onnxtxt": onnx.printer.to_text(MODEL).encode(),
    "m.zip": zipped({"a/m.onnx": MODEL.SerializeToString()}),
    "m.tar": tarred({"m.onnx": MODEL.SerializeToString()})[:2048],
    "m.tar.gz": tarred({"m.onnx": MODEL.SerializeToString()}, "gz"),
}


@st.composite
def damaged(draw, data):
    data = bytearray(data)
    for _ in range(draw(st.integers(1, 3))):
        at, length = draw(st.integers(0, len(data))), draw(st.sampled_from([1, 1, 1, 0, 4, 10**6]))
        data[at : at + length] = draw(st.binary(min_size=length == 1, max_size=1))
    return bytes(data)


@pytest.mark.parametrize("name", FILES)
@given(data=st.data())
def test_a_damaged_file_is_inspected_or_refused(name, data):
    with tempfile.TemporaryDirectory() as folder, may_be_refused():
        (path := Path(folder, name)).write_bytes(data.draw(damaged(FILES[name])))
        with open_model(str(path)) as bundle:
            found = summarize(analyse(ModelFiles.of(bundle), Spec()))
        assert found.model_dump_json()
        assert model_outline(found)


MEMBERS = typed("..", "/", "\\", ".", "a", "b", "C:", "m.onnx", "x" * 300).filter(bool)


@given(st.sampled_from([zipped, tarred]), st.lists(MEMBERS, min_size=1, max_size=4))
def test_an_archive_writes_nothing_outside_its_folder(pack, names):
    with tempfile.TemporaryDirectory() as scratch:
        (inside := Path(scratch, "1/2/3/4/5/6/7/8")).parent.mkdir(parents=True)
        (archive := inside.parent / "archive").write_bytes(pack(dict.fromkeys(names, b"data")))
        with may_be_refused():
            unpack(archive, "archive", inside)
        written = {path for path in Path(scratch).rglob("*") if not path.is_dir()} - {archive}
        assert all(path.is_relative_to(inside) for path in written)
