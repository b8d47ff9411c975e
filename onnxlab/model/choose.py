"""Finds the one model among the files of a folder, an archive or a form."""

import contextlib
import os
import zipfile
from collections.abc import Sequence
from pathlib import Path

from onnxlab.errors import InputError, TooLargeError, listing
from onnxlab.installation import has_onnx
from onnxlab.model import other_formats
from onnxlab.model.recognition import starts_like_a_model
from onnxlab.schema.model_paths import PIPELINE_FILE, is_litter

MODEL_SUFFIXES = (".onnx", ".ort", ".onnx.txt", ".onnxtxt", ".onnxtext", ".onnxjson")
MAX_FOLDER_ENTRIES = 100_000

NamedFile = tuple[str, Path]
"""What the user calls a file, and where it lies."""


def files_in(folder: Path, name: str) -> list[NamedFile]:
    """List the files under a folder, which errors call `name`.

    Hidden folders are passed over, since .git, .venv and .cache hold other people's models.
    """
    found: list[NamedFile] = []
    entries = 0
    for parent, folders, files in os.walk(folder):
        if (entries := entries + len(folders) + len(files)) > MAX_FOLDER_ENTRIES:
            message = f"{name} has more than the {MAX_FOLDER_ENTRIES:,} entries that are searched."
            raise TooLargeError("too_many_files", message, "Give the path of the model's file.")
        folders[:] = [each for each in folders if not each.startswith(".")]
        inner = Path(parent).relative_to(folder)
        found += [((inner / file).as_posix(), Path(parent, file)) for file in files]
    return sorted(found)


def _other_format(path: Path) -> other_formats.OtherFormat | None:
    head = other_formats.read_head(path)
    if head.startswith(b"PK") and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return other_formats.by_members(archive.namelist())
    return other_formats.by_magic(head) or other_formats.other_protobuf(head)


def _no_model(files: Sequence[NamedFile], place: str) -> InputError:
    """Say what the files are instead. The largest are the likeliest to be what the user meant."""
    for name, path in sorted(files, key=lambda file: -file[1].stat().st_size)[:20]:
        with contextlib.suppress(zipfile.BadZipFile):
            if (other := _other_format(path)) and other.code in ("other_format", "lfs_pointer"):
                return other.refusal(f"{place} holds no ONNX model: {name}")
    message = f"{place} holds no ONNX model. Its files: {listing(name for name, _ in files)}."
    return InputError("no_model", message, "Give an .onnx or .ort file, or what holds one.")


def _suggested_pipeline(models: Sequence[NamedFile]) -> str | None:
    if not has_onnx():
        return None
    from onnxlab.model.pipelines import suggest_pipeline  # The sandbox seldom needs pydantic.

    return suggest_pipeline(models)


def choose_model(files: Sequence[NamedFile], place: str, hint: str) -> NamedFile:
    """Return the one model among some files, by its suffix or else by its contents.

    `place` is what an error calls the files together, and `hint` says what to do if several are
    models.
    """
    files = [file for file in files if not is_litter(file[0])]
    models = [file for file in files if file[0].lower().endswith(MODEL_SUFFIXES)]
    if not models:
        files = [file for file in files if file[1].is_file()]
        models = [file for file in files if starts_like_a_model(other_formats.read_head(file[1]))]
    if not models:
        raise _no_model(files, place)
    if len(models) > 1:
        if suggested := _suggested_pipeline(models):
            hint += f" To time them in a row, save this beside them as {PIPELINE_FILE}, and check "
            hint += f"its order and its feeds, which are guesses: {suggested}"
        message = f"{place} holds {len(models)} models: {listing(name for name, _ in models)}."
        raise InputError("several_models", message, hint)
    return models[0]
