"""The search: from each promising start, turn one knob at a time for as long as that helps."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

from onnxlab.jobs.tuning.contenders import Contender, Field
from onnxlab.jobs.tuning.knobs import Turn
from onnxlab.jobs.tuning.racing import Course
from onnxlab.jobs.tuning.space import Choice
from onnxlab.runtimes.probe_process import UnavailableError
from onnxlab.schema.tuning import RULED_OUT

_REACH = 3
"""A start that costs this many times the best one's is not tuned."""
_MOST_STARTS = 4
_MOST_PASSES = 6
_HOPELESS = 1.15
"""A turn that cost this much more is not tried again from another place."""
_INTERACTING = ("threads", "batch", "execution_mode")
"""Except of these knobs, whose best position depends on the others'."""


@dataclass(frozen=True)
class Search:
    field: Field
    course: Course
    is_possible: Callable[[Choice], bool]

    def _footing(self, start: Contender) -> Contender:
        """One that runs. A level can break a model that loads at a lower one."""
        error = start.cell.error
        if not error or isinstance(error, UnavailableError) or error.code == "timeout":
            return start
        lower = self.field.enter(self.field.space.other_levels(start.choice))
        return next((each for each in lower if not each.cell.error), start)

    def _starts(self) -> list[Contender]:
        space = self.field.space
        pairs = itertools.product(self.field.entrants, range(len(space.starts)))
        choices = (space.beginning(start, variant) for variant, start in pairs)
        starts = map(self._footing, self.field.enter(filter(self.is_possible, choices)))
        running = [each for each in starts if not each.cell.error]
        if not running[1:]:
            return running
        self.course.race("comparing providers and variants", running[0], running[1:])
        # Budgets of time and memory are left out of this, since tuning may yet meet them.
        hopeful = [each for each in running if each.figures and not each.inexact]
        hopeful.sort(key=lambda each: each.score)
        return [each for each in hopeful if each.score < _REACH * hopeful[0].score][:_MOST_STARTS]

    def _combined(self, anchor: Contender, tried: list[Contender]) -> Choice:
        """Every turn that helped, all at once."""
        helpful = [each for each in tried if each.cost < (1 - self.course.least_gain) * anchor.cost]
        helpful.sort(key=lambda each: -each.cost)
        turns = (turn for each in helpful for turn in each.choice.turns - anchor.choice.turns)
        return self.field.space.plain(anchor.choice.turned(*turns))

    def _climb(self, anchor: Contender) -> Contender:
        space, hopeless, extra = self.field.space, set[Turn](), list[Choice]()
        provider = anchor.cell.config.provider
        for number in range(_MOST_PASSES):
            choices = [*space.neighbours(anchor.choice, wide=not number), *extra]
            untried = (each for each in choices if each not in self.field.known)
            worthy = (each for each in untried if hopeless.isdisjoint(each.turns))
            tried = self.field.enter(filter(self.is_possible, worthy))
            correct = [each for each in tried if each.fitness not in RULED_OUT]
            if number and not correct:
                break
            best = self.course.race(f"tuning {provider}, pass {number + 1}", anchor, correct)
            if best is anchor:
                break
            for each in tried:
                turns = each.choice.turns - anchor.choice.turns
                if each.cost > _HOPELESS * anchor.cost and len(turns) == 1:
                    hopeless |= {turn for turn in turns if turn.knob not in _INTERACTING}
            anchor, extra = best, [self._combined(anchor, correct)]
        return anchor

    def run(self) -> list[Contender]:
        """The best from each start that was tuned."""
        return [self._climb(start) for start in self._starts()]
