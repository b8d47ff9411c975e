"""A candidate's cell with the same cell of each rival, and what their rounds say."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from onnxlab.measure.cells import Contest
from onnxlab.measure.drift import drift_between
from onnxlab.measure.rig import Cell, unfailed
from onnxlab.results import Comparison, Metric, RivalSide, RoundSamples, Verdict
from onnxlab.stats import figures
from onnxlab.stats.intervals import geometric_mean
from onnxlab.stats.sequential import is_settled
from onnxlab.stats.verdicts import comparison_of

_COSTS: dict[Metric, tuple[Callable[[RoundSamples], int], float]] = {
    "load_time": (lambda each: each.load_ns, 10),
    "peak_memory": (lambda each: each.peak_memory_bytes, 5),
}
"""Each with the least threshold that suits it, in percent."""


@dataclass(frozen=True)
class Match:
    candidate: Cell
    rivals: dict[RivalSide, Cell]
    """Those that are fed the same."""
    strangers: dict[RivalSide, Cell]
    """Those that are measured alone, by the first of their cells with this setting."""
    contest: Contest
    allowed_pct: float | None

    @property
    def cells(self) -> list[Cell]:
        return unfailed([self.candidate, *self.rivals.values()])

    @property
    def deciding(self) -> dict[RivalSide, Cell]:
        if self.candidate.error:
            return {}
        terms = self.contest.rivals
        return {s: cell for s, cell in self.rivals.items() if terms[s].decides and not cell.error}

    def is_settled(self, confidence: float) -> bool:
        return all(
            is_settled(
                figures.ratio(cell.rounds, self.candidate.rounds, confidence)[0],
                self.contest.rivals[side].threshold_pct,
                self.allowed_pct,
            )
            for side, cell in self.deciding.items()
        )

    def comparisons(self, confidence: float, threshold_pct: float) -> Iterator[Comparison]:
        if self.candidate.error:
            return
        if not self.contest.rivals:
            yield self._unmeasured("no_baseline", "base", None, threshold_pct)
        for side, terms in self.contest.rivals.items():
            if side in self.strangers:
                yield self._unmeasured("incomparable", side, self.strangers[side], threshold_pct)
            elif not (rival := self.rivals[side]).error:
                for each in self._measured(rival, confidence, terms.threshold_pct):
                    yield each.model_copy(update={"against": side})

    def _measured(
        self, rival: Cell, confidence: float, threshold_pct: float
    ) -> Iterator[Comparison]:
        ours, theirs = self.candidate.rounds, rival.rounds
        ratio, rounds = figures.ratio(theirs, ours, confidence)
        latency = comparison_of(
            rival.id, self.candidate.id, ratio, rounds, confidence, threshold_pct
        )
        yield latency.model_copy(update={"drift": drift_between(rival, self.candidate)})
        for metric, (read, least_pct) in _COSTS.items():
            ratios = [read(a) / read(b) for a, b in zip(ours, theirs, strict=True)]
            ratio, least_pct = geometric_mean(ratios, confidence), max(threshold_pct, least_pct)
            cost = comparison_of(
                rival.id, self.candidate.id, ratio, len(ratios), confidence, least_pct
            )
            yield cost.model_copy(update={"metric": metric})

    def _unmeasured(
        self, verdict: Verdict, side: RivalSide, rival: Cell | None, threshold_pct: float
    ) -> Comparison:
        return Comparison(
            base=rival.id if rival else None,
            candidate=self.candidate.id,
            against=side,
            threshold_pct=threshold_pct,
            confidence=figures.RATIO_CONFIDENCE,
            rounds=0,
            verdict=verdict,
            change_pct=None,
            change_low_pct=None,
            change_high_pct=None,
        )
