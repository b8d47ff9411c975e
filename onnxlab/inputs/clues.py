"""The sizes that an error message suggests for an axis."""

import itertools
import math
import re
from collections.abc import Iterator

_SHAPE = re.compile(r"[{\[(]\s*-?\d+(?:\s*,\s*-?\d+)+\s*[}\])]")
_NUMBER = re.compile(r"(?<![\w.])\d+(?![\w]|\.\d)")
_MOST_QUANTITIES = 6
_LEAST = 4
"""Smaller numbers in a message are mostly ranks and axes, and such sizes mean little."""
_MOST = 2**22


def quantities(message: str) -> list[int]:
    """The numbers in a message, and how many elements its shapes hold; the largest first."""
    found = {int(number) for number in _NUMBER.findall(message) if len(number) < 12}
    for shape in _SHAPE.findall(message):
        if not re.search(rf"range\W*{re.escape(shape)}", message):
            found.add(math.prod(int(size) for size in re.findall(r"(?<![-\d])[1-9]\d*", shape)))
    return sorted((each for each in found if each > 1), reverse=True)[:_MOST_QUANTITIES]


def _derived(size: int, numbers: list[int], axes: int) -> Iterator[float]:
    pairs = list(itertools.permutations(numbers, 2))
    pairs.sort(key=lambda pair: pair[0] != size)
    if size in numbers or axes == 1:
        yield from numbers
    for have, want in pairs:
        yield size * (want / have) ** (1 / axes)
    for have, want in pairs:
        if axes > 1:  # Patches and one class token.
            yield size * ((want - 1) / (have - 1)) ** (1 / axes)
        yield size + want - have
    yield from (want * math.ceil(size / want) for want in numbers)
    yield from (number - 1 for number in numbers if number < size)


def suggested_sizes(size: int, numbers: list[int], axes: int) -> list[int]:
    """For `axes` sides of one input that change together and are now `size` long."""
    whole = (
        round(each) for each in _derived(size, numbers, axes) if abs(each - round(each)) < 1e-6
    )
    return [each for each in dict.fromkeys(whole) if _LEAST <= each <= _MOST and each != size]
