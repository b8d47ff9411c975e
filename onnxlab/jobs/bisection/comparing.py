"""Times the cells of a bisection interleaved, and by the rules of a comparison."""

import copy
import math
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from onnxlab.schema.bisection import Step
from onnxlab.schema.document import Notice
from onnxlab.schema.results import Comparison
from onnxlab.schema.spec import Effort
from onnxlab.stats import figures
from onnxlab.stats.sequential import confidence_for, is_settled, running_ratio
from onnxlab.stats.verdicts import compare_pairs
from onnxlab.timing.context import Cell, JobContext, unfailed
from onnxlab.timing.pace import COMPARISON_BUDGETS, SequentialBudget
from onnxlab.timing.progress import Observer
from onnxlab.timing.rounds import run_rounds
from onnxlab.timing.stopping import Groups, UntilDecided

BUDGETS: dict[Effort, SequentialBudget] = COMPARISON_BUDGETS | {
    # A quick comparison has one round and so no verdict, which a search cannot do without.
    "quick": replace(COMPARISON_BUDGETS["quick"], rounds=4, most_rounds=12, assured_rounds=12)
}
_VERDICTS_IN_A_SEARCH = 10
"""About how many verdicts share a bisection's risk of a false one: enough for 30 releases."""
CONFIDENCE = confidence_for(_VERDICTS_IN_A_SEARCH)

Pair = tuple[Cell, Cell]


def share_of(step: Step, share: float, least_pct: float) -> float:
    """Return the change in percent that is a share of a slowdown, and at least `least_pct`."""
    return max(least_pct, 100 * math.expm1(share * math.log1p(step.change_pct / 100)))


def afresh(cell: Cell, *, tails: bool = False) -> Cell:
    """Return a piloted cell without its rounds, since only shared rounds can be compared."""
    new = copy.copy(cell)
    new.id, new.rounds = uuid.uuid4().hex, []
    new.pace = cell.pace if tails else replace(cell.pace, tail_passes=0)
    return new


def comparison_of(pair: Pair, threshold_pct: float) -> Comparison:
    base, candidate = pair
    pairs = figures.pairs_ms(base.rounds, candidate.rounds)
    return compare_pairs(base.id, candidate.id, pairs, CONFIDENCE, threshold_pct)


def step_of(names: Sequence[str], pair: Pair, threshold_pct: float) -> Step:
    """Return the change between two cells that shared their rounds, under their releases' names."""
    found = comparison_of(pair, threshold_pct)
    times = {"before_ms": found.base_value, "after_ms": found.candidate_value}
    return Step.model_validate(dict(found) | times | {"before": names[0], "after": names[1]})


@dataclass
class Comparer:
    """Runs one comparison after the other, and gathers what disturbed them."""

    context: JobContext
    budget: SequentialBudget
    observer: Observer
    disturbances: dict[str, Notice] = field(default_factory=dict)

    def until_decided(
        self, stage: str, groups: Iterable[Sequence[Pair]], threshold_pct: float
    ) -> None:
        """Add rounds to the pairs until each has a verdict. The pairs of a group take turns."""
        by_cells = {(*dict.fromkeys(c for pair in pairs for c in pair),): pairs for pairs in groups}

        def is_decided(pair: Pair) -> bool:
            if len(unfailed(pair)) < len(pair):
                return True
            ratio = running_ratio(figures.pairs_ms(pair[0].rounds, pair[1].rounds), CONFIDENCE)
            return is_settled(ratio, threshold_pct)

        def undecided() -> Groups:
            return [
                [*cells] for cells, pairs in by_cells.items() if not all(map(is_decided, pairs))
            ]

        allowed_s = self.budget.seconds * len(by_cells)
        rule = UntilDecided([[*cells] for cells in by_cells], undecided, self.budget, allowed_s)
        found = run_rounds(self.context, rule, self.observer, paired=True, step=stage)
        self.disturbances |= {each.code: each for each in found}
