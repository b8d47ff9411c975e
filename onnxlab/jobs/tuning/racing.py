"""A race: configurations take turns, and each plays only for as long as it could still be best."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from onnxlab.jobs.tuning.contenders import Contender
from onnxlab.schema.results import Progress
from onnxlab.timing.context import JobContext
from onnxlab.timing.progress import Observer, Tracker
from onnxlab.timing.rounds import Round, note_fit

_CONFIDENCE = 0.8
"""It only steers the search: no claim rests on it."""
_FIRST_DOUBT = 0.15
"""How far one round's ratio of times is taken to be off."""
_FIRST_MEMORY_DOUBT = 0.02
_LEAST_DOUBT = 0.004


class _Named(Observer):
    """A search does not know its length, so it tells where it is and gives no fraction."""

    def __init__(self, observer: Observer, name: str) -> None:
        self._observer, self._name = observer, name

    def progress(self, progress: Progress) -> None:
        self._observer.progress(Progress(stage=f"{self._name}, {progress.stage}"))


def _plausible(contender: Contender, anchor: Contender) -> tuple[float, float]:
    """The range of its cost over the anchor's."""
    ratio, rounds = contender.score_over(anchor, _CONFIDENCE)
    first = _FIRST_MEMORY_DOUBT if contender.goal.objective == "memory" else _FIRST_DOUBT
    reach = first if ratio.high is None else math.log(ratio.high / ratio.value)
    reach = max(_LEAST_DOUBT, min(reach, first / math.sqrt(rounds)))
    value = ratio.value * contender.penalty / anchor.penalty
    return value * math.exp(-reach), value * math.exp(reach)


def _running(contenders: Sequence[Contender]) -> list[Contender]:
    return [each for each in contenders if not each.cell.error]


@dataclass(frozen=True)
class Course:
    context: JobContext
    observer: Observer
    rounds: int
    """The most that one race has."""
    least_gain: float
    """As a share. A smaller one is not worth a change."""
    after_round: Callable[[], None]

    def _round(self, name: str, players: list[Contender], number: int) -> None:
        self.observer.intermission()
        tracker = Tracker(_Named(self.observer, name), total_s=1)
        note_fit(cells := [each.cell for each in players])
        Round(self.context, tracker, number, self.rounds).play(cells)
        for each in _running(players) if not players[0].cell.error else ():
            each.rounds += 1
            each.place_beside(players[0])
        self.after_round()

    def race(self, name: str, anchor: Contender, challengers: Sequence[Contender]) -> Contender:
        """The best of the challengers if it seems to beat the anchor, and else the anchor."""
        for each in (anchor, *challengers):
            each.cell.rounds = []
        playing, bar = _running(challengers), 1 - self.least_gain
        for number in range(self.rounds):
            self._round(name, [anchor, *playing], number)
            if anchor.cell.error:
                others = _running(challengers)
                return self.race(name, others[0], others[1:]) if others else anchor
            # One that fell behind a lucky leader comes back once that luck has ended.
            ranges = {each: _plausible(each, anchor) for each in _running(challengers)}
            best = min([bar, *(high for _, high in ranges.values())])
            playing = [each for each, (low, _) in ranges.items() if low <= best]
            if not playing or (best < bar and not playing[1:]):
                break
        ahead = [each for each in playing if ranges[each][1] < 1 and each.cost < bar * anchor.cost]
        return min(ahead, key=lambda each: each.cost, default=anchor)
