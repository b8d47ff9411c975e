"""The final: the search's favourites and the defaults, in fresh processes. Nothing that the search
timed counts here, so a configuration that was only lucky there cannot win."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from onnxlab.gate.budgets import hold
from onnxlab.jobs.tuning.contenders import Contender
from onnxlab.jobs.tuning.front import pareto_front
from onnxlab.schema.metrics import Estimate
from onnxlab.schema.results import ComparedMetric, Comparison, Result
from onnxlab.schema.tuning import RULED_OUT, Fitness, TuningOutcome
from onnxlab.stats import figures
from onnxlab.stats.sequential import is_settled
from onnxlab.stats.verdicts import compare_pairs, judge
from onnxlab.timing.context import JobContext, unfailed
from onnxlab.timing.pace import ContestBudget, pace_for
from onnxlab.timing.progress import Observer, Tracker
from onnxlab.timing.rounds import Round, note_fit, round_estimate_s

_MOST_FAVOURITES = 3
_MOST_OF_FRONT = 4
_CLOSE = 1.1
_LEAST_MEMORY_PCT = 5


def pick_finalists(
    defaults: Contender, bests: Sequence[Contender], everyone: Sequence[Contender]
) -> list[Contender]:
    """The defaults, the favourites, the search's front, and each variant at its best."""
    ranked = sorted((each for each in everyone if each.figures), key=lambda each: each.cost)
    ranked = [each for each in ranked if each.fitness not in RULED_OUT]
    close = [each for each in ranked if each.cost <= _CLOSE * ranked[0].cost]
    close.sort(key=lambda each: each not in bests)
    favourites = close[:_MOST_FAVOURITES]
    front = [each for each in pareto_front([*favourites, *ranked]) if each not in favourites]
    if len(front) > _MOST_OF_FRONT:  # The next best, and the two ends.
        ends = [min(front, key=lambda c: c.memory_mb), min(front, key=lambda c: c.p50_ms)]
        front = [*front[: _MOST_OF_FRONT - len(ends)], *ends]
    chosen = [defaults, *favourites, *front]
    for each in ranked:
        if all(each.choice.variant != other.choice.variant for other in chosen):
            chosen.append(each)
    return [*dict.fromkeys(chosen)]


def fitness_of(contender: Contender, result: Result) -> tuple[Fitness, str]:
    """By the final's own figures, with their intervals."""
    if result.error:
        return "failed", result.error.message
    if contender.fitness == "wrong":
        return "wrong", "its outputs are wrong"
    held = [hold(result, key, limit) for key, limit in contender.limits().items()]
    over = [text for state, text in held if state == "over"]
    if reasons := [*filter(None, [contender.inexact]), *over]:
        return "over_budget", "; ".join(reasons)
    unsure = [text for state, text in held if state == "open"]
    return ("unsure", "; ".join(unsure)) if unsure else ("fit", "")


def _preference(each: Contender) -> tuple[bool, float]:
    """Among equals in memory the fastest, and among equals in time the simplest."""
    thrifty = each.goal.objective == "memory"
    return bool(each.choice.variant), each.p50_ms if thrifty else len(each.choice.turns)


@dataclass(frozen=True)
class Final:
    finalists: list[Contender]
    """The defaults first."""
    result_of: Callable[[Contender], Result]
    confidence: float
    threshold_pct: float

    @property
    def running(self) -> list[Contender]:
        return [each for each in self.finalists if not each.cell.error]

    def _eligible(self) -> list[Contender]:
        fitness = {each: fitness_of(each, self.result_of(each))[0] for each in self.finalists}
        fit, unsure = ([c for c in fitness if fitness[c] == s] for s in ("fit", "unsure"))
        return fit or unsure

    def _over(self, contender: Contender, base: Contender) -> Estimate:
        return contender.score_over(base, self.confidence)[0]

    def decide(self) -> tuple[Contender | None, TuningOutcome]:
        defaults, eligible = self.finalists[0], self._eligible()
        if not eligible:
            return None, "none"
        outcome: TuningOutcome = "better" if defaults in eligible else "needed"
        if outcome == "better":
            verdicts = {c: judge(self._over(c, defaults), self.threshold_pct) for c in eligible}
            eligible = [each for each in eligible if verdicts[each] == "faster"]
            if not eligible:
                return defaults, "defaults"
        best = min(eligible, key=lambda each: each.score)
        alike = (c for c in eligible if c.score <= best.score * (1 + self.threshold_pct / 200))
        return min(alike, key=_preference), outcome

    def _still_open(self) -> list[Contender]:
        """Those whose further rounds could change the answer."""
        if not (eligible := self._eligible()):
            return []
        leader, base = min(eligible, key=lambda each: each.score), self.running[0]
        margin = 1 - self.threshold_pct / 100
        rivals = [c for c in eligible if (self._over(c, leader).low or 0) < margin]
        proven = leader is base or is_settled(self._over(leader, base), self.threshold_pct)
        if proven and not rivals:
            return []
        return [each for each in self.running if each in (base, leader, *rivals)]

    def play(self, context: JobContext, budget: ContestBudget, observer: Observer) -> None:
        for each in self.running:
            cell, old = each.cell, each.cell.pace
            pace = pace_for(each.p50_ms / 1e3, old.load_s, budget, cell.feeds)
            cell.rounds, cell.pace = [], replace(pace, warm_ups=old.warm_ups)
        cells, played, spent_s = [each.cell for each in self.running], 0, 0.0
        note_fit(cells)
        tracker = Tracker(observer, budget.looks[0] * round_estimate_s(cells))
        for look in budget.looks:
            if played:
                cells = [each.cell for each in self._still_open()]
                tracker.extend((look - played) * round_estimate_s(cells))
            while played < look and (cells := unfailed(cells)):
                if played >= budget.assured_rounds and spent_s > budget.seconds:
                    break
                with tracker.paused():
                    observer.intermission()
                start = time.monotonic()
                Round(context, tracker, played, look).play(cells)
                played, spent_s = played + 1, spent_s + time.monotonic() - start
                for cell in cells if played == budget.rounds else ():
                    cell.pace = replace(cell.pace, tail_passes=0)
            self._place()
            if played < look:
                return

    def _place(self) -> None:
        for each in (running := self.running):
            each.p50_ms = figures.latency(each.cell.rounds).p50
            each.place_beside(running[0])

    def _metrics(self, each: Contender, base: Contender) -> Iterator[ComparedMetric]:
        if each.batch == base.batch:
            yield "latency_p50"
        if each.goal.objective in ("throughput", "cost"):
            yield "time_per_item"
        yield "peak_memory"

    def comparisons(self) -> Iterator[Comparison]:
        """With the defaults, if those ran."""
        base = self.finalists[0]
        for each in self.running[1:] if not base.cell.error else ():
            for metric in self._metrics(each, base):
                incidental = metric == "peak_memory" and each.goal.objective != "memory"
                least_pct = max(self.threshold_pct, _LEAST_MEMORY_PCT * incidental)
                ids = base.cell.id, each.cell.id
                found = compare_pairs(*ids, each.pairs(base, metric), self.confidence, least_pct)
                yield found.model_copy(update={"metric": metric})
