"""The kinds of value that a spec holds, taken as people type them in flags and files."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field

MAX_CELLS = 256
"""The most cells that one job may have."""

T = TypeVar("T")


def as_list(value: Any) -> Any:
    """Take `1,8` and a lone `8` as lists, as they are typed in flags and files."""
    if isinstance(value, Mapping):
        raise ValueError("expected values, not keys; in TOML, a name with a dot needs quotes")
    items = value if isinstance(value, list | tuple) else [value]
    for item in items:
        if isinstance(item, str) and re.search(r"(^|,)\s*\d{1,3},0\d\d\s*(,|$)", item):
            raise ValueError(f"a comma separates values, so write {item!r} without one")
    parts = [item.split(",") if isinstance(item, str) else [item] for item in items]
    flat = [item.strip() if isinstance(item, str) else item for part in parts for item in part]
    return [item for item in flat if item != ""]


def _as_items(value: Any) -> Any:
    """Texts in a list are an input's elements as they stand, commas and all."""
    return value if isinstance(value, list | tuple) else as_list(value)


def _as_shapes(value: Any) -> Any:
    """Take `1x3x8x8`, `[1, 3, 8, 8]` and lists of either."""
    if isinstance(value, list) and all(re.fullmatch(r"-?[\d.]+", str(size)) for size in value):
        return [value]
    if isinstance(value, int):
        # TOML reads the unquoted shape 0x3 as the number 3.
        raise ValueError('write a shape as a list or in quotes, as in [8] or "1x8"')
    if isinstance(value, str) and "," in value and "x" not in value.lower():
        raise ValueError(f"write the shape {value!r} with x between its sizes, as in 1x3x224x224")
    return [s.lower().split("x") if isinstance(s, str) else s for s in as_list(value)]


def unique(items: list[T]) -> list[T]:
    return list(dict.fromkeys(items))


def word(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def not_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number, not true or false")
    return value


def with_decimal_point(value: Any) -> Any:
    """Take `0,36` and `1.250,5` as most of the world means them. `1,250` has two readings."""
    if not isinstance(value, str):
        return not_bool(value)
    text = value.strip()
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        readings = f"{text.replace(',', '')} or {text.replace(',', '.')}"
        raise ValueError(f"{text} could mean {readings}, so write one of those")
    if re.fullmatch(r"(-?\d*|[1-9]\d{0,2}(\.\d{3})+),\d+", text):
        return text.replace(".", "").replace(",", ".")
    return text.replace(",", "") if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+\.\d+", text) else text


def _without_percent_sign(value: Any) -> Any:
    return with_decimal_point(value.strip().removesuffix("%") if isinstance(value, str) else value)


def _as_share(value: Any) -> Any:
    """Take `1%` for 0.01."""
    if isinstance(value, str) and value.strip().endswith("%"):
        number = _without_percent_sign(value)
        try:
            return float(f"{float(number) / 100:.15g}")
        except ValueError:
            raise ValueError("write a number, such as 1% or 0.5%") from None
    return with_decimal_point(value)


def _at_most_all(share: float) -> float:
    if share > 1:
        raise ValueError(f"{share:g} would be {share:.0%}, and the most is 100%; write 5% or 0.05")
    return share


def _plausible_loss(share: float) -> float:
    """Refuse the `1` or `0.5` that was meant as a percentage, and would let anything pass."""
    if share > _MOST_LOSS:
        most = f"the most is {_MOST_LOSS:.0%}"
        raise ValueError(f"{share:g} would be {share:.0%}, and {most}; write 1% or 0.01")
    return share


_MOST_LOSS = 0.25
Size = Annotated[int, Field(ge=0, lt=2**40), BeforeValidator(not_bool)]
Threads = Annotated[int, Field(ge=1, le=1024), BeforeValidator(not_bool)]
Tokens = Annotated[int, Field(ge=1, le=2**20), BeforeValidator(not_bool)]
Several = Annotated[
    list[T],
    Field(min_length=1, max_length=MAX_CELLS),
    BeforeValidator(as_list),
    AfterValidator(unique),
]
Percent = Annotated[float, Field(gt=0, lt=100), BeforeValidator(_without_percent_sign)]
Increase = Annotated[float, Field(ge=0, le=1000), BeforeValidator(_without_percent_sign)]
Share = Annotated[float, Field(ge=0), BeforeValidator(_as_share), AfterValidator(_at_most_all)]
Loss = Annotated[float, Field(ge=0), BeforeValidator(_as_share), AfterValidator(_plausible_loss)]
Amount = Annotated[float, Field(gt=0), BeforeValidator(with_decimal_point)]
Shape = Annotated[tuple[Size, ...], Field(max_length=32)]
Shapes = Annotated[Several[Shape], BeforeValidator(_as_shapes)]


Items = Annotated[
    list[bool | int | float | str], Field(min_length=1, max_length=4096), BeforeValidator(_as_items)
]
