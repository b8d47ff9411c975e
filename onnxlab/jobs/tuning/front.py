"""The Pareto front: the configurations that no other matches in every respect."""

from collections.abc import Iterable

from onnxlab.jobs.tuning.contenders import Contender
from onnxlab.schema.tuning import RULED_OUT

SLACK = 0.05
"""A smaller advantage does not put a configuration on the front."""
_ROUNDING = 1e-3
"""Nor does a smaller difference in output error."""


def _covers(one: Contender, other: Contender) -> bool:
    def costs(each: Contender) -> tuple[float, ...]:
        error = (1 if each.drift.error is None else each.drift.error) if each.drift else 0
        return each.p50_ms, each.p50_ms / each.batch, each.memory_mb, max(error, _ROUNDING)

    return all(a <= b * (1 + SLACK) for a, b in zip(costs(one), costs(other), strict=True))


def pareto_front(best_first: Iterable[Contender]) -> list[Contender]:
    """Of those that are alike, the first stands for all."""
    kept: list[Contender] = []
    for each in best_first:
        correct = each.figures and each.fitness not in RULED_OUT
        if correct and not any(_covers(other, each) for other in kept):
            kept = [*(other for other in kept if not _covers(each, other)), each]
    return kept
