"""Lines up two sequences with the fewest insertions, removals and replacements."""

from collections.abc import Hashable, Sequence

import numpy as np

_MAX_CELLS = 50_000_000
_SLACK = 250
"""How far the sequences may run apart, beyond the difference of their lengths."""
_FAR = 2**30
_BOTH, _FIRST_ONLY, _SECOND_ONLY = range(3)


def line_up(first: Sequence[Hashable], second: Sequence[Hashable]) -> list[tuple[int, int]]:
    """Return the positions that face each other, equal or replaced, or none if it would take long.

    This is Levenshtein's table, in a band around its diagonal. difflib takes the longest common
    block first, which in a repetitive sequence is rarely the one at the same place.
    """
    numbers: dict[Hashable, int] = {}
    ours, theirs = (
        np.array([numbers.setdefault(item, len(numbers)) for item in side], np.int32)
        for side in (first, second)
    )
    longer = len(theirs) - len(ours)
    lowest = max(min(0, longer) - _SLACK, -len(ours))
    width = min(max(0, longer) + _SLACK, len(theirs)) - lowest + 1
    if len(ours) * width > _MAX_CELLS:
        return []
    # Column k of row i stands for the first i of ours and the first i + lowest + k of theirs.
    columns = np.arange(width)
    padded = np.pad(theirs, (-lowest, len(ours) + width), constant_values=-1)
    costs = np.where(columns + lowest < 0, _FAR, columns + lowest)
    moves = np.empty((len(ours), width), np.uint8)
    for row, item in enumerate(ours):
        facing = costs + (padded[row : row + width] != item)
        best = np.minimum(facing, np.append(costs[1:], _FAR) + 1)
        costs = np.minimum.accumulate(best - columns) + columns
        moves[row] = np.where(costs == facing, _BOTH, _FIRST_ONLY + (costs < best))
    pairs, row, other = [], len(ours), len(theirs)
    while row and other:
        move = int(moves[row - 1, other - row - lowest])
        row, other = row - (move != _SECOND_ONLY), other - (move != _FIRST_ONLY)
        if move == _BOTH:
            pairs.append((row, other))
    return pairs[::-1]
