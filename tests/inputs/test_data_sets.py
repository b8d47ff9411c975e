"""Data sets as people have them: stacks, tables, texts, and folders of images or sounds."""

import json
import sys
import tracemalloc

import numpy as np
import pyarrow.parquet
import pytest
import soundfile
from PIL import Image

from onnxlab.errors import InputError
from onnxlab.inputs.samples.finding import SamplePaths, found_samples
from onnxlab.inputs.samples.loading import load_samples
from onnxlab.schema.preprocessing import parse_preprocessing
from onnxlab.schema.spec import parse_spec
from tests import graphs

ROWS = "g (float[batch,3] x) => (float[batch,3] y) { y = Relu(x) }"
IMAGE = "g (float[batch,3,4,4] x) => (float[batch,3,4,4] y) { y = Relu(x) }"
TOKENS = """g (int64[b,n] input_ids, int64[b,n] attention_mask)
    => (int64[b,n] y) { y = Mul(input_ids, attention_mask) }"""
X = (np.arange(90).reshape(30, 3) / 4).astype(np.float32)
Y = np.arange(30) % 3


@pytest.fixture
def read(tmp_path):
    """Returns the loaded samples, and every call's inputs."""

    def read(model, *inputs, labels=None, preprocess=None, tokenizer=None, **spec):
        files = (each and tmp_path / each for each in (labels, tokenizer))
        steps = parse_preprocessing(preprocess)
        with found_samples(
            SamplePaths([tmp_path / each for each in inputs], (), *files, steps)
        ) as found:
            loaded = load_samples(found, graphs.build(model), parse_spec(spec))
            calls = loaded.data.calls(range(loaded.data.source.count))
            return loaded, [each.sample.inputs for each in calls]

    return read


def as_csv(rows, delimiter=",", end="\n"):
    return "".join(delimiter.join(map(str, row)) + end for row in rows)


def with_labels():
    return [[*row.tolist(), label] for row, label in zip(X, Y.tolist(), strict=True)]


def write_form(folder, form):
    """Writes X and Y, and returns the names of their files."""
    np.save(folder / "y.npy", Y)
    table = [["a", "b", "c", "label"], *with_labels()]
    match form:
        case "npy" | "by column" | "float64" | "extra axis":
            arrays = {
                "by column": np.asfortranarray(X),
                "float64": X.astype(float),
                "extra axis": X[:, None],
            }
            np.save(folder / "x.npy", arrays.get(form, X))
            return "x.npy", "y.npy"
        case "compressed npz":
            np.savez_compressed(folder / "data.npz", features=X, y=Y)
            return "data.npz", None
        case "a file each":
            (folder / "many").mkdir()
            for number, row in enumerate(X):
                np.save(folder / "many" / f"{number}.npy", row[None])
            return "many", "y.npy"
        case "parquet":
            columns = dict(zip(table[0], zip(*table[1:], strict=True), strict=True))
            pyarrow.parquet.write_table(pyarrow.table(columns), folder / "t.parquet")
            return "t.parquet", None
        case "json lines":
            records = (json.dumps({"x": row[:3], "label": row[3]}) for row in table[1:])
            (folder / "t.jsonl").write_text("\n".join(records))
            return "t.jsonl", None
    text = {
        "csv": as_csv(table),
        "csv from Excel": "\ufeff" + as_csv(table, ";", "\r\n").replace(".", ",") + ";;;\r\n",
        "csv from pandas": as_csv(
            [n, *row] for n, row in zip(["", *range(30)], table, strict=True)
        ),
        "csv with spaces": as_csv(table, ", ") + "\n\n",
        "csv with no header": as_csv(X.tolist()),
    }[form]
    (folder / "t.csv").write_bytes(text.encode())
    return "t.csv", "y.npy" if form == "csv with no header" else None


@pytest.mark.parametrize(
    "form",
    [
        *("npy", "by column", "float64", "extra axis", "compressed npz", "a file each", "parquet"),
        *("json lines", "csv", "csv from Excel", "csv from pandas", "csv with spaces"),
        "csv with no header",
    ],
)
def test_every_form_gives_the_same_samples_and_labels(tmp_path, read, form):
    inputs, labels = write_form(tmp_path, form)
    loaded, calls = read(ROWS, inputs, labels=labels)
    assert np.array_equal(np.concatenate([each["x"] for each in calls]), X)
    assert {(each["x"].shape, each["x"].dtype.name) for each in calls} == {((1, 3), "float32")}
    assert np.array_equal(loaded.data.labels.values, Y)
    timed = (30, None) if form == "a file each" else (8, 30)
    assert (len(loaded.samples), loaded.summary.total) == timed


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("y.txt", as_csv(Y[:, None], end="\r\n") + "\r\n"),
        ("y.csv", as_csv([["label"], *Y[:, None]])),
        ("y.csv", as_csv(Y[:, None])),
        ("y.csv", as_csv([["", "0"], *enumerate(Y)])),
        ("y.csv", as_csv([["id", "target"], *enumerate(Y)])),
        ("y.json", json.dumps(Y.tolist())),
    ],
)
def test_labels_are_read_as_people_save_them(tmp_path, read, name, text):
    np.save(tmp_path / "x.npy", X)
    (tmp_path / name).write_bytes(text.encode())
    assert np.array_equal(read(ROWS, "x.npy", labels=name)[0].data.labels.values, Y)


def test_an_array_that_fits_the_model_stays_one_call_unless_quality_is_asked_for(tmp_path, read):
    np.save(tmp_path / "x.npy", X)
    loaded, calls = read(ROWS, "x.npy")
    assert ([each["x"].shape for each in calls], loaded.data.item_count) == ([(30, 3)], 30)
    assert len(read(ROWS, "x.npy", max_loss="1%")[1]) == 30
    in_time = ROWS.replace("batch", "steps")
    assert len(read(in_time, "x.npy", max_loss="1%")[1]) == 1


@pytest.mark.parametrize(
    ("model", "spec"), [(ROWS.replace("batch", "4"), {}), (ROWS, {"dims": {"batch": 4}})]
)
def test_a_stack_is_fed_in_the_batch_that_is_fixed_or_asked_for(tmp_path, read, model, spec):
    loaded, calls = read(model, write_form(tmp_path, "npy")[0], labels="y.npy", **spec)
    assert [each["x"].shape for each in calls] == [(4, 3)] * 8
    *_, last = loaded.data.calls(range(30))
    assert (last.rows, last.items) == (4, [28, 29])


def test_calibration_search_and_confirmation_share_no_sample(tmp_path, read):
    np.save(tmp_path / "x.npy", np.zeros((600, 3), np.float32))
    data = read(ROWS, "x.npy", max_loss=0.01)[0].data
    assert (len(data.calibration), len(data.search)) == (60, 270)
    assert not {*data.calibration} & {*data.search}
    assert max(data.calibration) - min(data.calibration) > 500  # Sorted classes are all in it.


def test_a_large_stack_is_read_in_little_memory(tmp_path):
    np.save(tmp_path / "x.npy", np.zeros((20_000, 512), np.float32))
    model = graphs.build(ROWS.replace("3", "512"))
    with found_samples(SamplePaths([tmp_path / "x.npy"])) as found:
        tracemalloc.start()
        data = load_samples(found, model, parse_spec({"metric": "cosine"})).data
        count, peak = sum(1 for _ in data.calls(range(20_000))), tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert (count, peak < 2**21) == (20_000, True)


@pytest.mark.parametrize(
    ("labels", "said"),
    [
        (Y[:29], "y.npy has 29 labels, for 30 samples"),
        (Y + 1, "Sample 3 has the label 3 in y.npy, and the model's 3 classes are numbered from 0"),
        (-Y, "Sample 2 has the label -1"),
        (np.where(Y, Y, np.nan), "sample 1 in y.npy is not a finite"),
    ],
)
def test_labels_that_do_not_fit_are_refused_before_anything_runs(tmp_path, read, labels, said):
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "y.npy", labels)
    with pytest.raises(InputError, match=said):
        read(ROWS, "x.npy", labels="y.npy")


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"a,b,c\n1,2,3\n1,2\n", "Row 2 of .*t.csv has 2 cells, and not 3"),
        (b"a,b,c,kind\n1,2,3,4\n", "has 4 values in a row.*declares .batch, 3."),
        (b"a,b,c\n1,2,x\n", "In row 1 of .*t.csv, c is 'x', and not a number"),
        (b"a,b,c\n", "has no rows"),
        ("a,b,c\n1,2,3\n".encode("utf-16"), "not text in UTF-8"),
    ],
)
def test_a_bad_table_is_refused_with_its_place(tmp_path, read, content, said):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(InputError, match=said):
        read(ROWS, "t.csv")


def test_columns_go_to_the_inputs_of_their_names(tmp_path, read):
    (tmp_path / "t.csv").write_text('id,port,age,survived\n7,"Cork, IE",,1\n')
    model = "g (float[n,1] age, string[n,1] port) => (float[n,1] y) { y = Relu(age) }"
    loaded, (call,) = read(model, "t.csv", preprocess="label_column=survived")
    assert (np.isnan(call["age"]).tolist(), call["port"].tolist()) == ([[True]], [["Cork, IE"]])
    assert loaded.data.labels.values.tolist() == [1]


@pytest.fixture
def pets(tmp_path):
    for name, colour in {
        "dog/10.png": (255, 0, 0),
        "dog/9.PNG": (0, 255, 0),
        "cat/1.png": (0, 0, 255),
    }.items():
        (path := tmp_path / "pets" / name).parent.mkdir(parents=True, exist_ok=True)
        image = Image.new("RGB", (40, 8), "black")
        image.paste(colour, (14, 0, 26, 8))
        image.save(path, "PNG")
    (tmp_path / "pets/cat/._1.png").write_text("what macOS leaves")
    (tmp_path / "pets/notes.txt").write_text("no image")
    return "pets"


def test_a_folder_of_images_by_class_is_one_file_and_is_preprocessed_as_stated(read, pets):
    loaded, calls = read(IMAGE, pets, preprocess="imagenet")
    assert [each.name for each in loaded.summary.files.inputs] == ["pets.zip"]
    assert loaded.summary.files == read(IMAGE, pets, preprocess="imagenet")[0].summary.files
    assert loaded.data.labels.values == ["cat", "dog", "dog"]
    green = (np.array([0, 1, 0]) - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    assert np.allclose(calls[1]["x"], green[:, None, None], atol=1e-6)  # The black is cropped away.
    last = "g (uint8[1,4,4,3] x) => (uint8[1,4,4,3] y) { y = Identity(x) }"
    _, calls = read(last, pets, preprocess="crop=1 channels=bgr")
    assert calls[0]["x"][0, 2, 2].tolist() == [255, 0, 0]


def test_images_need_stated_preprocessing_and_a_damaged_one_is_named(tmp_path, read, pets):
    with pytest.raises(InputError, match="does not say how its images are scaled"):
        read(IMAGE, pets)
    with pytest.raises(InputError, match=r"unknown key 'men'.*Did you mean 'mean'"):
        read(IMAGE, pets, preprocess="men=0.5")
    (tmp_path / "pets/cat/2.png").write_text("not an image")
    with pytest.raises(InputError, match=r"cat/2\.png is damaged"):
        read(IMAGE, pets, preprocess="unit")


def test_sounds_are_mixed_resampled_and_labelled_by_their_files_names(tmp_path, read):
    (tmp_path / "clips").mkdir()
    soundfile.write(tmp_path / "clips/a.wav", np.full((800, 2), [0.25, 0.75]), 8000)
    soundfile.write(tmp_path / "clips/b.wav", np.zeros(400), 16_000)
    (tmp_path / "said.csv").write_text("file,label\nb.wav,good night\na.wav,good day\n")
    model = "g (float[1,n] x) => (float[1,n] y) { y = Relu(x) }"
    with pytest.raises(InputError, match="several rates"):
        read(model, "clips")
    loaded, calls = read(model, "clips", labels="said.csv", preprocess="sample_rate=16000")
    assert [each["x"].shape for each in calls] == [(1, 1600), (1, 400)]
    assert calls[0]["x"][0, 800] == pytest.approx(0.5, abs=0.01)
    assert loaded.data.labels.values == ["good day", "good night"]


def test_texts_are_tokenized_and_padded_only_within_a_batch(tmp_path, read):
    vocabulary = {"[UNK]": 0, "[PAD]": 1, "good": 2, "bad": 3, "film": 4}
    padding = {"strategy": {"Fixed": 9}, "direction": "Right", "pad_to_multiple_of": None}
    settings = {
        "version": "1.0",
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "[UNK]"},
        "padding": padding | {"pad_id": 1, "pad_type_id": 0, "pad_token": "[PAD]"},
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(settings))
    (tmp_path / "t.tsv").write_text("idx\tsentence\tlabel\n0\tgood film indeed\t1\n1\tbad\t0\n")
    with pytest.raises(InputError, match="there is no tokenizer"):
        read(TOKENS, "t.tsv")
    loaded, calls = read(TOKENS, "t.tsv", tokenizer="tokenizer.json")
    assert [each["input_ids"].tolist() for each in calls] == [[[2, 4, 0]], [[3]]]
    assert loaded.data.labels.values.tolist() == [1, 0]
    keys = {"tokenizer": "tokenizer.json", "dims": {"b": 2}, "preprocess": "max_tokens=2"}
    _, (call,) = read(TOKENS, "t.tsv", **keys)
    assert [each.tolist() for each in call.values()] == [[[2, 4], [3, 1]], [[1, 1], [1, 0]]]


def test_a_comma_that_may_mark_thousands_is_refused_unless_semicolons_show_it_decimal(
    tmp_path, read
):
    (tmp_path / "x.csv").write_text('a,b,c\n1,"1,400",3\n')
    with pytest.raises(InputError, match="1,400 may mark thousands or decimals"):
        read(ROWS, "x.csv")
    (tmp_path / "x.csv").write_text("a;b;c\n1;1,400;3\n")
    assert read(ROWS, "x.csv")[1][0]["x"][0, 1] == pytest.approx(1.4)


def test_parquet_without_pyarrow_names_that_package(tmp_path, read, monkeypatch):
    inputs, _ = write_form(tmp_path, "parquet")
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(InputError, match="needs pyarrow") as raised:
        read(ROWS, inputs)
    assert "`pip install pyarrow`" in raised.value.hint
