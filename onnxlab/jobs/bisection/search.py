"""Chooses which releases to compare. It measures nothing itself.

Each step holds a release against both of those that enclose a slowdown, and goes on in every half
that is slower. So a release is named only once it has lost against its own predecessor, and a
slowdown that came in several steps is found at each of them.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from onnxlab.schema.bisection import Step

Compare = Callable[[str, str, str], tuple[Step, Step] | None]
"""Takes three releases in their order, and returns the steps to the middle one and from it. None
means that the middle one cannot be measured."""
_TRIES_IN_A_RANGE = 2
"""A range is split at so many places before it is given up, if neither half is slower."""


@dataclass
class Search:
    """Narrows slowdowns down among releases, which are given by their names and in order."""

    releases: list[str]
    compare: Compare
    comparisons: list[list[Step]] = field(default_factory=list)
    slower: list[Step] = field(default_factory=list)
    """The narrowest ranges that were measured to be slower."""
    undecided: list[Step] = field(default_factory=list)
    """The ranges that were left although they may be slower, since their other half is."""
    _skipped: set[str] = field(default_factory=set)

    def between(self, step: Step) -> list[str]:
        first, last = self.releases.index(step.before), self.releases.index(step.after)
        return self.releases[first + 1 : last]

    def narrow(self, step: Step) -> None:
        """Search a range that is known to be slower."""
        left = [each for each in self.between(step) if each not in self._skipped]
        tries = 0
        while left and tries < _TRIES_IN_A_RANGE:
            middle = left.pop(len(left) // 2)
            if (halves := self.compare(step.before, middle, step.after)) is None:
                self._skipped.add(middle)
                continue
            tries += 1
            self.comparisons.append([*halves])
            if slower := [half for half in halves if half.verdict == "slower"]:
                self.undecided += [half for half in halves if half.verdict == "inconclusive"]
                for half in slower:
                    self.narrow(half)
                return
        self.slower.append(step)
