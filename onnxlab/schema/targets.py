"""Targets, which select hosts: `pi-1`, `arch=aarch64`, `gpu=4090,rack=b`."""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated

from pydantic import AfterValidator

from onnxlab.errors import InputError
from onnxlab.schema.host_profile import HostProfile

_ALIASES = {"arm64": "aarch64", "amd64": "x86_64", "x64": "x86_64", "x86-64": "x86_64"}
_PARTLY_MATCHED = ("cpu", "gpu")
BUILT_IN = ("name", "arch", "cpu", "gpu", "pool")
_LABEL = re.compile(r"[\w.-]{1,64}")


def _conditions(target: str) -> list[tuple[str, str]]:
    parts = (part.rpartition("=") for part in target.split(","))
    return [
        ((key if sign else "name").strip().lower(), value.strip()) for key, sign, value in parts
    ]


def _checked_target(target: str) -> str:
    if len(target) > 500 or not all(key and value for key, value in _conditions(target)):
        raise ValueError(f"{target[:80]!r} is no target; write a host's name, or KEY=VALUE")
    return target.strip()


def _checked_labels(labels: dict[str, str]) -> dict[str, str]:
    if len(labels) > 64:
        raise ValueError("a host may have at most 64 labels")
    for key, value in labels.items():
        if not (_LABEL.fullmatch(key) and _LABEL.fullmatch(value)):
            raise ValueError(f"write the label {key!r} as KEY=VALUE in letters, digits and ._-")
        if key.lower() in BUILT_IN:
            raise ValueError(f"{key!r} cannot be a label, since every host has that already")
    return {key.lower(): value for key, value in labels.items()}


Target = Annotated[str, AfterValidator(_checked_target)]
Labels = Annotated[dict[str, str], AfterValidator(_checked_labels)]


def parse_labels(texts: Iterable[str]) -> dict[str, str]:
    """Each text is `KEY=VALUE`, or several of those with commas between."""
    parts = (part.partition("=") for text in texts for part in text.split(",") if part.strip())
    try:
        return _checked_labels({key.strip(): value.strip() for key, _, value in parts})
    except ValueError as error:
        message = f"The labels are not valid: {error}."
        raise InputError("invalid_label", message, "For example: --label rack=b") from error


def traits(name: str, profile: HostProfile, labels: Mapping[str, str]) -> dict[str, str]:
    """All that a target can ask of a host."""
    own = {"name": name, "arch": profile.arch, "cpu": profile.cpu, "pool": profile.pool}
    return {**labels, **own, "gpu": "; ".join(gpu.name for gpu in profile.gpus)}


def matches(target: str, host_traits: Mapping[str, str]) -> bool:
    """Every condition must hold, in any letter case. For `cpu` and `gpu`, a part of the model's
    name is enough, and `any` stands for every model."""

    def holds(key: str, wanted: str) -> bool:
        has = host_traits.get(key, "").lower()
        if key in _PARTLY_MATCHED:
            return bool(has) and (wanted in has or wanted == "any")
        return has == (_ALIASES.get(wanted, wanted) if key == "arch" else wanted)

    return all(holds(key, value.lower()) for key, value in _conditions(target))
