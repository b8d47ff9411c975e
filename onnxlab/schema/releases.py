"""The numbers of onnxruntime's releases, as a spec gives them and as a bisection orders them."""

import re
from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import BeforeValidator

RELEASE = re.compile(r"[1-9]\.(0|[1-9][0-9]{0,2})\.(0|[1-9][0-9]?)")
"""The whole number of a release. Nightly builds and candidates have more."""
_OLDEST = (1, 16)


def numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))


def _typed_release(value: Any) -> str:
    """Take `1.24`, `1.24.1` and `v1.24`. Unquoted, 1.30 reaches us as 1.3, which is too old."""
    text = str(value).strip().lower().removeprefix("v")
    text += "0" * (isinstance(value, float) and len(text) == len("1.3"))
    if not (RELEASE.fullmatch(text) or RELEASE.fullmatch(f"{text}.0")):
        raise ValueError(f"{text[:40]!r} is not a release of onnxruntime, such as 1.24 or 1.24.1")
    if numbers(text) < _OLDEST:
        raise ValueError(f"onnxlab runs onnxruntime 1.16 or newer, and {text} is older")
    return text


TypedRelease = Annotated[str, BeforeValidator(_typed_release)]
"""A release. Without its third number, it stands for the newest patch."""


def means(typed: str, version: str) -> bool:
    """Return whether a version is the typed release, or one of its patches."""
    return f"{version}.".startswith(f"{typed}.")


def upper_bound(typed: str) -> tuple[int, ...]:
    """Return the lowest version that is newer than all that a typed release can mean."""
    *others, last = numbers(typed)
    return (*others, last + 1)


def between(good: str, bad: str, versions: Iterable[str]) -> list[str]:
    """Return the releases from the newest that `good` means to the newest that `bad` means.

    If there is none that `good` means, they start at the next one.
    """
    known = sorted(filter(RELEASE.fullmatch, set(versions)), key=numbers)
    within = [each for each in known if numbers(good) <= numbers(each) < upper_bound(bad)]
    return within[max(0, sum(means(good, each) for each in within) - 1) :]
