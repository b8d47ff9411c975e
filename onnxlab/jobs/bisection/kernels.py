"""Names the kernels that a release made slower, from the profiles behind a comparison's causes."""

from onnxlab.explain.kernel_groups import ComparedKernel, KernelGroup, total_ms
from onnxlab.jobs.bisection.comparing import Pair, comparison_of, share_of
from onnxlab.jobs.explaining import Explainer, ProfiledChange
from onnxlab.jobs.profiling import ProfiledModel
from onnxlab.schema.bisection import Slowdown, SlowerKernel, Step
from onnxlab.timing.model_under_test import ModelUnderTest
from onnxlab.timing.progress import Observer
from onnxlab.timing.summary import measurement_of

_MOST_KERNELS = 10
_MOST_NODES = 5
_LEAST_SHARE = 0.01
"""A kernel with less than this share of the slowdown is not named."""


def slowed_groups(groups: list[KernelGroup], step: Step) -> list[KernelGroup]:
    """Return the groups of kernels that account for a slowdown, the largest change first.

    Every kernel's time wavers. One that is behind the slowdown has lost, for its size, about as
    much as the whole model or more.
    """
    least_factor = 1 + share_of(step, 0.5, step.threshold_pct) / 100

    def has_slowed(group: KernelGroup) -> bool:
        before_ms, after_ms = total_ms(group.base) or 0, total_ms(group.candidate) or 0
        large = (group.change_ms or 0) > _LEAST_SHARE * step.change_ms
        return large and after_ms > before_ms * least_factor

    return sorted(filter(has_slowed, groups), key=lambda group: -(group.change_ms or 0))


def _slowest_first(kernels: list[ComparedKernel]) -> list[ComparedKernel]:
    return sorted(kernels, key=lambda kernel: -(kernel.ms or 0))


def _described(group: KernelGroup) -> SlowerKernel:
    before, after = _slowest_first(group.base), _slowest_first(group.candidate)
    return SlowerKernel(
        nodes=[node.label for node in group.keys[:_MOST_NODES]],
        before=[kernel.recorded.operator for kernel in before],
        after=[kernel.recorded.operator for kernel in after],
        input_shapes=[[*each.shape] for each in next(iter(after[0].recorded.timed.calls)).inputs],
        before_ms=total_ms(before) or 0,
        after_ms=total_ms(after) or 0,
    )


def explain(
    slowdown: Slowdown, pair: Pair, model: ModelUnderTest, observer: Observer
) -> ProfiledChange | None:
    """Add its causes and kernels to a slowdown, and return the profiles if they could be taken."""
    results = {cell: model.result(cell) for cell in pair}
    comparison = comparison_of(pair, slowdown.step.threshold_pct)
    comparison.against = "base"
    measurement = measurement_of(model.context.host, model.feeds.plan, results, [comparison])
    subjects = {cell: ProfiledModel(model.context, model.bundle) for cell in pair}
    explainer = Explainer(measurement, results, subjects, observer)
    explainer.explain(comparison)
    slowdown.causes = comparison.causes
    slowdown.notes += [*comparison.notes, *comparison.warnings]
    if profiled := explainer.profiled.get(comparison.candidate):
        slowed = slowed_groups(profiled.groups, slowdown.step)
        slowdown.kernels = [*map(_described, slowed[:_MOST_KERNELS])]
    return profiled
