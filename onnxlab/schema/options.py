"""Checks a spec's provider and session options, and spells them as onnxruntime reads them.

Whoever submits a run must not reach the host's files, libraries or memory through an option, and
onnxruntime ignores many a misspelt key. So where the keys are known, only those pass.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator

from onnxlab.errors import choices_hint
from onnxlab.providers.names import short_name
from onnxlab.providers.option_keys import PROFILE_KEYS, PROVIDERS, SESSION, SET_ELSEWHERE, Keys

_MOST_OPTIONS = 64
_MOST_DOTS = 8
_LONGEST_VALUE = 2000
_SWITCH = {"1": 1, "true": 1, "0": 0, "false": 0}
_REACHES_HOST = re.compile(
    r"path|dir|(?<!pro)file|folder|root|lib|package|plugin|cache|dump|save|load"
    r"|config|json|xclbin|table|log_|profil(?!e_m|e_opt)|context(?!_priority)|external|compute_stream"
    r"|bytestream|handle|ptr|pointer|instance|webgpudevice|decrypt|weight_stripped|partitioning",
    re.IGNORECASE,
)
_PLAIN_KEY = re.compile(r"\w{1,100}", re.ASCII)
_PLAIN_VALUE = re.compile(r"[\w:,+-]+|-?\d+\.\d+", re.ASCII)


def is_on(value: str | None) -> bool:
    return bool(_SWITCH.get((value or "").lower()))


def _flattened(table: Any, prefix: str = "") -> Iterator[tuple[str, str]]:
    """TOML reads a key with dots as tables within tables."""
    if not isinstance(table, Mapping) or len(table) > _MOST_OPTIONS:
        raise ValueError(f"expected keys with values, and at most {_MOST_OPTIONS}")
    for name, value in table.items():
        key = f"{prefix}{str(name).strip()}"[:200]
        if isinstance(value, Mapping) and key.count(".") < _MOST_DOTS:
            yield from _flattened(value, f"{key}.")
        elif isinstance(value, bool | int | float | str):
            text = str(int(value) if isinstance(value, bool) else value).strip()
            if not 0 < len(text) <= _LONGEST_VALUE or "\0" in text:
                raise ValueError(f"{key} needs a value of 1 to {_LONGEST_VALUE} characters")
            yield key, text
        elif value is not None:
            raise ValueError(f"{key} takes one value, not several")


def _refuse_reserved(key: str) -> None:
    if key in SET_ELSEWHERE:
        raise ValueError(f"{key} cannot be set: {SET_ELSEWHERE[key]}")
    if _REACHES_HOST.search(key):
        raise ValueError(f"{key} is refused: it can reach files, libraries or memory on the host")


def _known(key: str, value: str, keys: Keys, whose: str) -> str:
    if key not in keys.all:
        _refuse_reserved(key)
        hint = choices_hint(key, keys.all, "options")
        raise ValueError(f"{key!r} is not an option of {whose} that onnxlab knows. {hint}")
    if key in keys.switches:
        if value.lower() not in _SWITCH:
            raise ValueError(f"{key} is true or false (1 or 0), not {value!r}")
        return keys.spelt[_SWITCH[value.lower()]]
    if key in keys.numbers and not re.fullmatch(r"[0-9]{1,18}|-1", value):
        raise ValueError(f"{key} is a whole number, not {value!r}")
    return value


def _unknown(key: str, value: str) -> str:
    """Of a provider whose keys onnxlab does not know: nothing that looks like a file's name."""
    _refuse_reserved(key)
    if not (_PLAIN_KEY.fullmatch(key) and _PLAIN_VALUE.fullmatch(value)):
        raise ValueError(f"{key} is refused: only plain words and numbers cannot name a file")
    return value


def _provider_options(tables: Any) -> dict[str, dict[str, str]]:
    found: dict[str, dict[str, str]] = {}
    for dotted, value in _flattened(tables):
        name, dot, key = dotted.partition(".")
        if not dot:
            raise ValueError(f"say whose option {name} is, as in cuda.use_tf32")
        provider = short_name(name)
        keys = PROVIDERS.get(provider)
        if key == "device_id" and not re.fullmatch(r"[0-9]{1,3}", value):
            raise ValueError(f"device_id counts the devices from 0, and cannot be {value!r}")
        checked = _unknown(key, value) if keys is None else _known(key, value, keys, provider)
        if provider == "openvino" and key in ("device_type", "precision"):
            checked = checked.upper()
        found.setdefault(provider, {})[key] = checked
    if 0 < len(found.get("tensorrt", {}).keys() & PROFILE_KEYS) < len(PROFILE_KEYS):
        raise ValueError(f"give all of {', '.join(PROFILE_KEYS)}, or none")
    return found


def _session_options(table: Any) -> dict[str, str]:
    found = {key: _known(key, value, SESSION, "a session") for key, value in _flattened(table)}
    if mode := found.get("execution_mode"):
        found["execution_mode"] = mode.lower().removeprefix("ort_")
        if found["execution_mode"] not in ("sequential", "parallel"):
            raise ValueError(f"execution_mode is sequential or parallel, not {mode!r}")
    if not 0 <= int(found.get("inter_op_num_threads", 1)) <= 1024:
        raise ValueError("inter_op_num_threads is from 0 to 1024")
    return found


ProviderOptions = Annotated[dict[str, dict[str, str]], BeforeValidator(_provider_options)]
SessionOptions = Annotated[dict[str, str], BeforeValidator(_session_options)]
