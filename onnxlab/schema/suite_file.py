"""Reads a suite's file: its models, each with a name, a path and the keys of a spec."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from onnxlab.errors import InputError, TooLargeError, choices_hint
from onnxlab.schema.load_spec import Load
from onnxlab.schema.names import checked_name
from onnxlab.schema.preprocessing import Preprocessing, parse_preprocessing
from onnxlab.schema.spec import Spec, overridden, parse_spec
from onnxlab.schema.spec_file import read_spec
from onnxlab.schema.suites import MAX_SUITE_MODELS, require_distinct

_EXAMPLE = (
    'Give each model a [[models]] table, with name = "encoder" and path = "build/encoder.onnx". '
    "Keys above the first table are for all models."
)
_FILE_KEYS = ("inputs", "expected", "labels", "tokenizer")
_SAMPLE_KEYS = (*_FILE_KEYS, "preprocess")


@dataclass(frozen=True)
class ListedModel:
    """A model as its suite's file lists it. Its paths are relative to that file."""

    name: str
    path: str
    spec: Spec
    sample_paths: Mapping[str, list[str]]
    """By the keys `inputs`, `expected`, `labels` and `tokenizer`, as far as they were given."""
    preprocess: Preprocessing | None


def _invalid(message: str, hint: str = _EXAMPLE) -> InputError:
    return InputError("invalid_suite", message, hint)


def _require_known(table: Mapping[str, Any], own: tuple[str, ...]) -> None:
    known = [*own, *_SAMPLE_KEYS, *Spec.model_fields]
    for key in table:
        if key not in known and key not in Load.model_fields:  # A spec says where those belong.
            guess = choices_hint(str(key), known, "keys").partition("The keys are")[0]
            hint = f"{guess}{_EXAMPLE} docs/suites.md lists the other keys."
            raise _invalid(f"There is no key {key!r}.", hint)


def _text(table: Mapping[str, Any], key: str) -> str:
    if key not in table:
        raise _invalid(f"It has no {key}.")
    if not (isinstance(value := table[key], str) and value.strip()):
        raise _invalid(f"Its {key} must be text in quotes, and not empty.")
    return value


def _paths(key: str, value: Any) -> list[str]:
    several = key in ("inputs", "expected")
    paths = value if isinstance(value, list) and several else [value]
    if not all(isinstance(each, str) and each.strip() for each in paths):
        raise _invalid(f"Its {key} must be a path in quotes{', or a list of paths' * several}.", "")
    return paths


def _spec_keys(table: Mapping[str, Any], own: tuple[str, ...]) -> dict[str, Any]:
    """Return the keys of a spec that a table has, in the one form that can be laid over another."""
    _require_known(table, own)
    keys = {key: value for key, value in table.items() if key not in (*own, *_SAMPLE_KEYS)}
    return parse_spec(keys).model_dump(mode="json", exclude_unset=True)


def _model(
    table: Mapping[str, Any], shared: Mapping[str, Any], under: dict[str, Any], over: dict[str, Any]
) -> ListedModel:
    keys = overridden(overridden(under, _spec_keys(table, ("name", "path"))), over)
    try:
        name = checked_name(_text(table, "name"))
    except ValueError as error:
        raise _invalid(f"That cannot be a name: {error}.", "For example: resnet50-int8") from error
    both = {**shared, **table}
    return ListedModel(
        name=name,
        path=_text(table, "path"),
        spec=parse_spec(keys),
        sample_paths={key: _paths(key, both[key]) for key in _FILE_KEYS if key in both},
        preprocess=parse_preprocessing(both.get("preprocess")),
    )


def _tables(found: Mapping[str, Any]) -> list[dict[str, Any]]:
    tables = found.get("models")
    if not tables:
        raise _invalid("It lists no models.")
    if not (isinstance(tables, list) and all(isinstance(each, dict) for each in tables)):
        raise _invalid("Its models must be a list of tables, each under [[models]].")
    if len(tables) > MAX_SUITE_MODELS:
        message = f"It lists {len(tables):,} models, and the limit is {MAX_SUITE_MODELS}."
        raise TooLargeError("suite_too_large", message, "Divide them among several suites.")
    return tables


def parse_suite(data: bytes, file_name: str, flags: Spec | None = None) -> list[ListedModel]:
    """Return the models that a suite's file lists. `flags` override every model's keys."""
    try:
        found = read_spec(data, file_name)
    except InputError as error:
        error.hint = error.hint if "UTF-8" in error.hint else _EXAMPLE
        raise
    over = (flags or Spec()).model_dump(mode="json", exclude_unset=True)
    models, place = [], file_name
    try:
        under = _spec_keys(found, ("models",))
        for number, table in enumerate(_tables(found), 1):
            place = f"{file_name}, model {number}"
            place += f" ({str(table['name'])[:100]})" if "name" in table else ""
            models.append(_model(table, found, under, over))
    except InputError as error:
        raise type(error)(error.code, f"{place}: {error.message}", error.hint) from error
    try:
        require_distinct(each.name for each in models)
    except ValueError as error:
        hint = "Each needs a name of its own, since a name has one baseline. Case does not matter."
        raise _invalid(f"In {file_name}, {error}.", hint) from error
    return models
