"""Turns what a script passes into what a job takes: bundles, sample files and a spec."""

import copy
import os
import sys
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Union

from onnxlab.errors import InputError, OnnxlabError
from onnxlab.inputs.samples.finding import SamplePaths
from onnxlab.installation import not_installed
from onnxlab.model.bundle import Bundle
from onnxlab.model.sources import open_model
from onnxlab.schema.preprocessing import parse_preprocessing
from onnxlab.schema.quality import QUALITY_METRICS
from onnxlab.schema.results import Progress
from onnxlab.schema.spec import Spec, laid_over, parse_spec
from onnxlab.schema.spec_file import read_spec_file

if TYPE_CHECKING:
    import numpy as np
    import onnx

    from onnxlab.verify.quality.scorers import OwnMetric

PathLike = str | os.PathLike[str]
Model = Union[PathLike, "onnx.ModelProto"]
GivenSample = Union[PathLike, Mapping[str, Any], "np.ndarray"]
GivenSamples = GivenSample | Sequence[GivenSample] | None
Report = Callable[[Progress], object]

_SAMPLE_HINT = "Give a path, a dict of arrays by name, an array, or a list of those."


@contextmanager
def showing_hints() -> Iterator[None]:
    """Add an error's hint to its traceback, which would show only the message."""
    try:
        try:
            yield
        except ModuleNotFoundError as error:
            if explained := not_installed(error):
                raise explained from error
            raise
    except OnnxlabError as error:
        if error.hint and error.hint not in getattr(error, "__notes__", ()):
            error.add_note(error.hint)
        raise


def _save(model: "onnx.ModelProto", path: Path) -> None:
    import onnx

    from onnxlab.model.external_data import is_large

    large = is_large(model)
    # Saving external data takes the weights out of the caller's model.
    model = copy.deepcopy(model) if large else model
    onnx.save(model, path, save_as_external_data=large, location=f"{path.name}.data")


@contextmanager
def opened(
    model: Model, name: str = "model", pipeline: PathLike | None = None, *, whole: bool = True
) -> Iterator[Bundle]:
    """Open a model as a bundle of files. `name` is what reports call one that has no file."""
    if isinstance(model, str | os.PathLike):
        stages = Path(pipeline).expanduser() if pipeline else None
        with open_model(os.path.expanduser(model), stages, whole=whole) as bundle:  # noqa: PTH111
            yield bundle
    elif "onnx" in sys.modules and isinstance(model, sys.modules["onnx"].ModelProto):
        with TemporaryDirectory(prefix="onnxlab-") as folder:
            _save(model, path := Path(folder) / f"{name}.onnx")
            with open_model(str(path), Path(pipeline) if pipeline else None) as bundle:
                yield replace(bundle, origin=None)
    else:
        hint = "Give a path, hf://OWNER/REPO/FILE or an onnx.ModelProto. From PyTorch, "
        hint += "`onnxlab export` makes one."
        raise InputError("not_a_model", f"A {type(model).__name__} is not an ONNX model.", hint)


def _array(name: str, value: Any) -> "np.ndarray":
    import numpy as np

    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError("bad_sample", f"{name!r} is not an array: {error}", _SAMPLE_HINT) from None
    if not array.dtype.hasobject:
        return array
    if all(isinstance(item, str) for item in array.flat):
        return array.astype(str)
    message = f"{name!r} is not an array of numbers or texts."
    raise InputError("bad_sample", message, "Sequences and maps go in input_K.pb files.")


def _sample_path(sample: Any, stem: Path) -> Path:
    """Return the path of a sample, after writing it to an .npz file if it is in memory."""
    if isinstance(sample, str | os.PathLike):
        return Path(sample).expanduser()
    import numpy as np

    if not isinstance(sample, Mapping):
        if not hasattr(sample, "__array__"):
            message = f"A {type(sample).__name__} is not a sample."
            raise InputError("bad_sample", message, _SAMPLE_HINT)
        sample = {"arr_0": sample}
    stem.parent.mkdir(exist_ok=True)
    # Not np.savez, which takes an input named `file` for its own argument.
    with zipfile.ZipFile(path := stem.with_suffix(".npz"), "w") as archive:
        for name, value in sample.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array(file, _array(name, value))
    return path


def sample_paths(samples: GivenSamples, folder: Path) -> list[Path]:
    """Return a path for each sample. Those that are arrays are written to `folder`."""
    if samples is None:
        return []
    several = samples if isinstance(samples, list | tuple) else [samples]
    if not several:
        message = f"The list of {folder.name} is empty."
        raise InputError("no_samples", message, "Put a sample in it, or leave it out.")
    return [_sample_path(each, folder / str(number)) for number, each in enumerate(several)]


def _labels_path(labels: Any, folder: Path) -> Path | None:
    if labels is None or isinstance(labels, str | os.PathLike):
        return None if labels is None else Path(labels).expanduser()
    import numpy as np

    np.save(path := folder / "labels.npy", _array("labels", labels))
    return path


@dataclass(frozen=True)
class SampleArguments:
    """What a call says about its samples."""

    inputs: GivenSamples
    expected: GivenSamples
    labels: Any
    tokenizer: PathLike | None
    preprocess: str | Mapping[str, Any] | None

    def paths(self, scratch: Path) -> SamplePaths:
        """Return them as files. What is in memory is written to `scratch`."""
        return SamplePaths(
            sample_paths(self.inputs, scratch / "inputs"),
            sample_paths(self.expected, scratch / "expected"),
            _labels_path(self.labels, scratch),
            Path(self.tokenizer).expanduser() if self.tokenizer else None,
            parse_preprocessing(plain(self.preprocess)),
        )


def split_metrics(keys: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, "OwnMetric"]]:
    """Return a call's keys without the functions among its `metric`, and those by their names."""
    given = keys.get("metric")
    every = [*given] if isinstance(given, list | tuple) else [given]
    own: dict[str, Any] = {}
    for number, function in enumerate(filter(callable, every), 1):
        name = getattr(function, "__name__", "").strip("<>") or "metric"
        own[f"{name}_{number}" if name in own or name in QUALITY_METRICS else name] = function
    if not own:
        return dict(keys), {}
    return {**keys, "metric": [each for each in every if not callable(each)]}, own


def plain(value: Any) -> Any:
    """Convert arrays, tuples and ranges to the lists and numbers that a spec file would have."""
    if isinstance(value, Mapping):
        return {key: plain(each) for key, each in value.items()}
    if hasattr(value, "tolist"):  # As numpy's arrays and numbers, and pandas' series have.
        return value.tolist()
    return [*map(plain, value)] if isinstance(value, list | tuple | range) else value


def spec_of(file: PathLike | None, keys: Mapping[str, Any]) -> Spec:
    """Return the spec of a file, with a call's keyword arguments laid over it."""
    under = read_spec_file(Path(file).expanduser()) if file else {}
    return parse_spec(laid_over(under, plain(keys)))
