"""Configurations while they are tried: whether each may win, and what is known of its figures."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from onnxlab.jobs.tuning.space import Choice, Space
from onnxlab.schema.metrics import Estimate
from onnxlab.schema.results import ComparedMetric, Drift
from onnxlab.schema.spec import VariantKind, tightest
from onnxlab.schema.tuning import Fitness, Goal
from onnxlab.stats import figures
from onnxlab.timing.context import Cell
from onnxlab.timing.drift import drift_between
from onnxlab.timing.model_under_test import ModelUnderTest
from onnxlab.timing.pace import TimeBudget
from onnxlab.timing.progress import Observer

_TAIL = 0.95
"""The search has too few samples for p99, and leaves the rest to the final."""
_SEVERITY: dict[Fitness, float] = {"over_budget": 1e4, "wrong": 1e20, "failed": math.inf}
_STEEPNESS = 8
"""Among those over a budget, getting nearer to it matters far more than the objective."""


@dataclass(eq=False)
class Contender:
    choice: Choice
    cell: Cell
    goal: Goal
    batch: int
    drift: Drift | None = None
    inexact: str = ""
    """Why its outputs are too far from the original's."""
    rounds: int = 0
    p50_ms: float = math.inf
    """Through ratios, on the scale of the search's first rounds."""
    figures: dict[str, float] = field(default_factory=dict)
    """By the keys of a budget."""

    def limits(self) -> dict[str, float]:
        provider, scenario = self.cell.config.provider, self.cell.scenario.name
        return tightest(each for each in self.goal.budgets if each.covers_cell(provider, scenario))

    def memories(self) -> dict[int, int]:
        """Bytes by round, those on the GPU included."""
        on_gpu = self.cell.gpu_bytes or 0
        return {each.round: each.peak_memory_bytes + on_gpu for each in self.cell.rounds}

    def place_beside(self, anchor: "Contender") -> None:
        """Takes its figures from the rounds that it has just played with the anchor."""
        rounds = self.cell.rounds
        own_ms = figures.latency(rounds).p50
        if self is not anchor:
            self.p50_ms = anchor.p50_ms * figures.ratio(anchor.cell.rounds, rounds)[0].value
        elif self.p50_ms == math.inf:
            self.p50_ms = own_ms
        blocks = [block for each in rounds for block in each.blocks]
        timings = sorted(ns for block in blocks for ns in block.latencies_ns)
        self.figures = {
            "p50_ms": self.p50_ms,
            "p99_ms": self.p50_ms * timings[int(_TAIL * (len(timings) - 1))] / 1e6 / own_ms,
            "memory_mb": max(each.peak_memory_bytes for each in rounds) / 2**20,
            "load_ms": statistics.median(each.load_ns for each in rounds) / 1e6,
        }

    @property
    def memory_mb(self) -> float:
        return self.figures["memory_mb"] + (self.cell.gpu_bytes or 0) / 2**20

    @property
    def excess(self) -> float:
        """The worst of its figures, as a multiple of the budget for it."""
        shares = (self.figures.get(key, 0) / limit for key, limit in self.limits().items())
        return max(shares, default=0)

    @property
    def fitness(self) -> Fitness:
        if self.cell.error:
            return "failed"
        if self.cell.outputs.verdict == "mismatch":
            return "wrong"
        return "over_budget" if self.inexact or self.excess > 1 else "fit"

    @property
    def penalty(self) -> float:
        severity = _SEVERITY.get(self.fitness, 1) * (1e8 if self.inexact else 1)
        return severity * max(1, self.excess) ** _STEEPNESS

    @property
    def score(self) -> float:
        """Of the objective alone. Lower is better."""
        return self.memory_mb if self.goal.objective == "memory" else self.p50_ms / self.batch

    @property
    def cost(self) -> float:
        """Whatever may win comes before whatever may not."""
        return self.score * self.penalty if self.figures else math.inf

    def pairs(self, base: "Contender", metric: ComparedMetric) -> list[tuple[float, float]]:
        """The base's figure and its own, in ms or MiB, for each round that the two share."""
        if metric == "peak_memory":
            ours, theirs = self.memories(), base.memories()
            return [(theirs[n] / 2**20, ours[n] / 2**20) for n in ours.keys() & theirs.keys()]
        pairs = figures.pairs_ms(base.cell.rounds, self.cell.rounds)
        if metric == "time_per_item":
            return [(theirs / base.batch, ours / self.batch) for theirs, ours in pairs]
        return pairs

    def score_over(self, base: "Contender", confidence: float) -> tuple[Estimate, int]:
        """From the rounds that the two share, and how many those are."""
        thrifty = self.goal.objective == "memory"
        pairs = self.pairs(base, "peak_memory" if thrifty else "time_per_item")
        return figures.ratio_of_pairs(pairs, confidence), len(pairs)


def _inexactness(drift: Drift | None, allowed: float, *, budgeted: bool) -> str:
    if drift is None:
        return "its outputs cannot be compared with the original's"
    if drift.error is None:
        return f"its output {drift.output} differs: {drift.note}"
    if drift.error <= allowed:
        return ""
    moved = f"its output {drift.output} moves by {drift.error:.2g}"
    return (
        f"{moved}, over the --max-drift of {allowed:g}"
        if budgeted
        else f"{moved}, which needs --max-drift"
    )


@dataclass
class Field:
    """Pilots each configuration once, when it is first asked for."""

    space: Space
    entrants: Mapping[VariantKind | None, ModelUnderTest]
    budget: TimeBudget
    observer: Observer
    known: dict[Choice, Contender] = field(default_factory=dict)
    _originals: dict[int, Cell] = field(default_factory=dict)

    def enter(self, choices: Iterable[Choice]) -> list[Contender]:
        space, choices = self.space, [*dict.fromkeys(choices)]
        new = defaultdict(list)
        for choice in choices:
            if choice not in self.known:
                new[choice.variant, space.scenario(choice)].append(choice)
        for (variant, scenario), group in new.items():
            settings = [*map(space.config, group)]
            cells = self.entrants[variant].enter(scenario, settings, self.budget, self.observer)
            for choice, cell in zip(group, cells, strict=True):
                self.known[choice] = Contender(choice, cell, space.goal, space.batches[scenario])
                if not cell.error and (variant or space.goal.max_drift is not None):
                    self._hold_to_original(self.known[choice], self._original(scenario))
        return [self.known[choice] for choice in choices]

    def _original(self, scenario: int) -> Cell:
        """The original model, unoptimized on the CPU."""
        if scenario not in self._originals:
            entrant = self.entrants[None]
            config = entrant.feeds.context.reference_config
            cells = entrant.enter(scenario, [config], self.budget, self.observer)
            self._originals[scenario] = cells[0]
        return self._originals[scenario]

    def _hold_to_original(self, contender: Contender, original: Cell) -> None:
        allowed = self.space.goal.max_drift
        if not original.error:
            contender.drift = drift_between(original, contender.cell)
        if contender.drift or contender.choice.variant:
            rounding = 0 if original.error else original.outputs.tolerance or 0
            limit, budgeted = (rounding, False) if allowed is None else (allowed, True)
            contender.inexact = _inexactness(contender.drift, limit, budgeted=budgeted)
