"""Names the kernels that a release made slower, from the profiles behind a comparison's causes."""

from onnxlab.explain.kernel_groups import ComparedKernel, KernelGroup, total_ms
from onnxlab.jobs.bisection.comparing import Pair, comparison_of, share_of
from onnxlab.jobs.explaining import Explainer, ProfiledChange
from onnxlab.jobs.profiling import ProfiledModel
from onnxlab.schema.bisection import Slowdown, SlowerKernel, Step
from onnxlab.schema.document import Notice
from onnxlab.timing.model_under_test import ModelUnderTest
from onnxlab.timing.progress import Observer
from onnxlab.timing.summary import measurement_of

_MOST_KERNELS = 10
_MOST_NODES = 5
_MOST_PROFILES = 3
_MOST_EXCESS = 1.3
_LEAST_SHARE_TOGETHER = 0.3
"""If the slowed kernels have less of the slowdown than this, it lies elsewhere."""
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
        return group.change_ms is not None and after_ms > before_ms * least_factor

    lost = {group: group.change_ms or 0 for group in filter(has_slowed, groups)}
    if sum(lost.values()) < _LEAST_SHARE_TOGETHER * step.change_ms:
        return []
    ranked = sorted(lost, key=lambda group: -lost[group])
    return ranked[:1] + [each for each in ranked[1:] if lost[each] > _LEAST_SHARE * step.change_ms]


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


def _overstates(profiled: ProfiledChange, step: Step) -> bool:
    """Return whether the kernels together lost far more time than the model was measured to."""
    return sum(group.change_ms or 0 for group in profiled.groups) > _MOST_EXCESS * step.change_ms


def explain(
    slowdown: Slowdown, pair: Pair, model: ModelUnderTest, observer: Observer
) -> ProfiledChange | None:
    """Add its causes and kernels to a slowdown, and return the profiles if they could be taken."""
    step, results = slowdown.step, {cell: model.result(cell) for cell in pair}
    measurement = measurement_of(model.context.host, model.feeds.plan, results, [])
    subjects = {cell: ProfiledModel(model.context, model.bundle) for cell in pair}
    for _ in range(_MOST_PROFILES):
        comparison = comparison_of(pair, step.threshold_pct).model_copy(update={"against": "base"})
        explainer = Explainer(measurement, results, subjects, observer)
        explainer.explain(comparison)
        profiled = explainer.profiled.get(comparison.candidate)
        if not (overstated := profiled and _overstates(profiled, step)):
            break
    slowdown.causes = comparison.causes
    slowdown.notes += [*comparison.notes, *comparison.warnings]
    if profiled:
        slowdown.kernels = [*map(_described, slowed_groups(profiled.groups, step)[:_MOST_KERNELS])]
    if overstated:
        message = "The kernels' times are withheld: each profile showed more than was measured."
        slowdown.notes.append(Notice(code="kernel_times_withheld", message=message))
        for kernel in slowdown.kernels:
            kernel.before_ms = kernel.after_ms = None
    return profiled
