"""A candidate's cell with the same cell of each rival, and what their rounds say."""

from collections.abc import Iterator
from dataclasses import dataclass

from onnxlab.schema.job_request import Contest
from onnxlab.schema.metrics import COMPARED_METRICS
from onnxlab.schema.results import Comparison, Drift, RivalSide
from onnxlab.stats import figures
from onnxlab.stats.sequential import is_settled
from onnxlab.stats.verdicts import compare_pairs
from onnxlab.timing.context import Cell, unfailed
from onnxlab.timing.drift import drift_between, output_names


@dataclass(frozen=True)
class Match:
    candidate: Cell
    rivals: dict[RivalSide, Cell]
    inputs_differ: dict[RivalSide, str]
    """For the rivals that are timed on inputs of their own: how the candidate's differ."""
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
            yield self._without_baseline(threshold_pct)
        for side, rival in self.rivals.items():
            if not rival.error:
                about = {"against": side, "inputs_differ": self.inputs_differ.get(side)}
                for each in self._measured(side, confidence):
                    yield each.model_copy(update=about)

    def renamed_outputs(self, side: RivalSide) -> dict[str, str]:
        """The candidate's name for each of that rival's outputs, as far as their values show."""
        rival = self.rivals[side]
        if self.candidate.error or rival.error or side in self.inputs_differ:
            return {}
        return output_names(rival, self.candidate)

    def _drift(self, side: RivalSide) -> Drift | None:
        if side not in self.inputs_differ:
            return drift_between(self.rivals[side], self.candidate)
        first = self.candidate.outputs.details[0].name
        return Drift(output=first, error=None, note="cannot be compared, since the inputs differ")

    def _measured(self, side: RivalSide, confidence: float) -> Iterator[Comparison]:
        rival, threshold_pct = self.rivals[side], self.contest.rivals[side].threshold_pct
        ours, theirs = self.candidate.rounds, rival.rounds
        ids = rival.id, self.candidate.id
        latency = compare_pairs(*ids, figures.pairs_ms(theirs, ours), confidence, threshold_pct)
        yield latency.model_copy(update={"drift": self._drift(side)})
        for key, metric in COMPARED_METRICS.items():
            if read := metric.of_round:
                pairs = [(read(a), read(b)) for a, b in zip(theirs, ours, strict=True)]
                least_pct = max(threshold_pct, metric.least_threshold_pct)
                compared = compare_pairs(*ids, pairs, confidence, least_pct)
                yield compared.model_copy(update={"metric": key})

    def _without_baseline(self, threshold_pct: float) -> Comparison:
        return Comparison(
            base=None,
            candidate=self.candidate.id,
            against="base",
            threshold_pct=threshold_pct,
            confidence=figures.RATIO_CONFIDENCE,
            rounds=0,
            verdict="no_baseline",
            change_pct=None,
            change_low_pct=None,
            change_high_pct=None,
        )
