"""Turns the files and folders that a user names into a list of sample files."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from onnxlab.errors import InputError, listing
from onnxlab.model.bundle import Bundle
from onnxlab.schema.manifest import file_ref
from onnxlab.schema.samples import (
    MAX_SAMPLE_FILES,
    NUMBERED,
    LocalSamples,
    SampleFile,
    SampleFiles,
    check_bytes,
    too_much,
)
from onnxlab.schema.spec import Spec

KINDS = "Samples are .npz files, .npy files, or test_data_set_N folders of input_K.pb files."
"""The hint that tells which files can be samples."""
_TEST_DATA = re.compile(r"test_data_set_\d+")
_ARRAYS = r"[^.].*\.np[yz]"
_INPUTS = re.compile(rf"{_ARRAYS}|input{NUMBERED}", re.IGNORECASE)
_OUTPUTS = re.compile(rf"{_ARRAYS}|output{NUMBERED}", re.IGNORECASE)
_BOTH = re.compile(rf"{_ARRAYS}|(in|out)put{NUMBERED}", re.IGNORECASE)


def _in_order(paths: Iterable[Path]) -> list[Path]:
    """Sort by name, with numbers as numbers: 10 comes after 9."""

    def key(path: Path) -> list[str | int]:
        parts = re.split(r"(\d+)", path.name)
        return [int(part) if odd % 2 else part for odd, part in enumerate(parts)]

    return sorted(paths, key=key)


def _data_sets_in(folder: Path) -> list[Path]:
    return _in_order(p for p in folder.iterdir() if _TEST_DATA.fullmatch(p.name) and p.is_dir())


def data_beside(bundle: Bundle, spec: Spec, inputs: Sequence[Path]) -> list[Path]:
    """Return the folders of test data beside a model, unless its inputs were set in another way."""
    chosen = inputs or spec.dims or spec.shapes or spec.values
    return _data_sets_in(bundle.origin) if bundle.origin and not chosen else []


def _check_names(folder: Path, side: str) -> None:
    """Refuse a folder of test data in which no file is named as an input, or as an output."""
    names = [path.name for path in _in_order(folder.iterdir())]
    misnamed = [n for n in names if n.lower().endswith(".pb") and not _BOTH.fullmatch(n)]
    if misnamed and not any(map((_INPUTS if side == "input" else _OUTPUTS).fullmatch, names)):
        message = (
            f"{folder} holds {listing(misnamed, most=4)}, but a file is read by its name: call the "
            f"first {side} {side}_0.pb, the second {side}_1.pb, and so on."
        )
        raise InputError("no_samples", message, KINDS)


def _files(source: Path, wanted: re.Pattern[str]) -> list[tuple[str, Path]]:
    """Return the wanted files of a source, each with the name under which it is uploaded."""

    def within(folders: Iterable[Path]) -> list[Path]:
        return [p for f in folders for p in _in_order(f.iterdir()) if wanted.fullmatch(p.name)]

    if not source.is_dir():
        # The folder's name tells one sample's ids.npy and mask.npy from another's.
        return [("/".join(source.parts[-2:]).lstrip("/"), source)]
    folders = _data_sets_in(source) or [source]
    if not (found := within(folders)):
        folders = [source, *(path for path in _in_order(source.iterdir()) if path.is_dir())]
        found = within(folders)
    for folder in (each for each in folders if not found or _TEST_DATA.fullmatch(each.name)):
        _check_names(folder, "output" if wanted is _OUTPUTS else "input")
    if not found:
        held = listing((path.name for path in _in_order(source.iterdir())), most=4)
        raise InputError(
            "no_samples", f"There are no samples in {source}. It holds: {held}.", KINDS
        )
    return [(f"{path.absolute().parent.name}/{path.name}", path) for path in found]


def find_samples(
    inputs: Sequence[Path], expected: Sequence[Path] = (), *, beside_model: bool = False
) -> LocalSamples:
    """List and hash the sample files, without reading what they hold.

    Unless `expected` is given, the `output_K.pb` files beside the inputs are the expected outputs.
    """
    try:
        fed = [file for path in inputs for file in _files(path, _INPUTS if expected else _BOTH)]
        named = [*fed, *(file for path in expected for file in _files(path, _OUTPUTS))]
        if len(named) > MAX_SAMPLE_FILES:
            raise too_much(f"{MAX_SAMPLE_FILES} files")
        check_bytes(sum(path.stat().st_size for _, path in named))
        files = [SampleFile(name=name, **dict(file_ref(path))) for name, path in named]
    except OSError as error:
        message = f"Cannot read {error.filename}: {error.strerror}."
        raise InputError("unreadable_file", message, KINDS) from error
    return LocalSamples(
        SampleFiles(
            inputs=files[: len(fed)], expected=files[len(fed) :], beside_model=beside_model
        ),
        {file.sha256: path for file, (_, path) in zip(files, named, strict=True)},
    )
