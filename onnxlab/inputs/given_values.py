"""Reads what the user gave as an input's values, in the input's own type."""

import math
from collections.abc import Sequence

from onnxlab.errors import InputError
from onnxlab.schema.input_plan import Item, Values
from onnxlab.schema.signature import Declared, integer_range

_TRUTHS = {"true": True, "1": True, "false": False, "0": False}
_HOW = "Give a value (16000), several to fill the input with (480,640) or a range (0..99)."


def _refusal(declared: Declared, problem: str) -> InputError:
    message = f"The values for {declared.name!r}, which holds {declared.dtype}, {problem}."
    return InputError("invalid_values", message, _HOW)


def _typed(item: Item, declared: Declared) -> Item:
    if declared.dtype == "string":
        return str(item)
    whole = integer_range(declared.dtype)
    try:
        if declared.dtype == "bool":
            return _TRUTHS[str(item).lower()]
        number = int(str(item)) if whole else float(str(item))
    except (KeyError, ValueError):
        raise _refusal(declared, f"cannot include {item!r}") from None
    if not (number in whole if whole else math.isfinite(number)):
        raise _refusal(declared, f"cannot include {item!r}")
    return number


def read_values(items: Sequence[Item], declared: Declared) -> Values:
    first, dots, last = str(items[0]).partition("..")
    if dots and len(items) == 1 and declared.dtype not in ("string", "bool"):
        low, high = (_typed(end, declared) for end in (first, last))
        assert not isinstance(low, str)
        assert not isinstance(high, str)
        if not 0 <= high - low < 2**62:
            raise _refusal(declared, f"cannot run from {low} to {high}")
        return Values(kind="integers" if "int" in declared.dtype else "uniform", low=low, high=high)
    sizes = [dim for dim in declared.shape or () if isinstance(dim, int)]
    if declared.kind != "map" and sizes == declared.shape and math.prod(sizes) % len(items):
        raise _refusal(declared, f"number {len(items)}, but it has {math.prod(sizes)} elements")
    return Values(kind="constant", items=[_typed(item, declared) for item in items])
