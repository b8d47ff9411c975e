"""Batch sizes, which count only where the objective is items in a given time."""

from collections.abc import Mapping

from onnxlab.inputs.batches import BatchAxes
from onnxlab.schema.input_plan import InputPlan, Scenario
from onnxlab.schema.job_request import Order

LARGEST = 256
LONGEST_S = 2.0
"""A batch that would take longer than this, if its items cost what one does, is not tried."""
_ALWAYS_UP_TO = 4
_MOST_ELEMENTS = 2**25


def are_given(batch: BatchAxes, order: Order) -> bool:
    return any(axis.input in order.shapes or axis.dim in order.dims for axis in batch.axes)


def ladder(batch: BatchAxes, order: Order, scenario: Scenario, latency_s: float) -> Order:
    """The order with a scenario for each batch size that is worth a try."""
    first = batch.size(scenario)
    most = min(LONGEST_S / latency_s, _MOST_ELEMENTS / max(1, scenario.elements)) * first
    most = min(LARGEST, max(_ALWAYS_UP_TO, most))
    sizes = [first, *(2**power for power in range(9) if first < 2**power <= most)]
    name, *others = {axis.dim for axis in batch.axes}
    fed = {axis.input for axis in batch.axes}
    by_name = [each for each in scenario.inputs for a in each.free_axes if a.name == name]
    if isinstance(name, str) and not others and len(by_name) == len(batch.axes):
        return order.model_copy(update={"dims": order.dims | {name: sizes}})
    shapes = {each: [tuple(batch.resized(scenario, n)[each]) for n in sizes] for each in fed}
    return order.model_copy(update={"shapes": order.shapes | dict(sorted(shapes.items()))})


def sizes(batch: BatchAxes, plan: InputPlan, first: Scenario) -> Mapping[int, int]:
    """By number, of the scenarios that ran and differ from `first` in nothing else."""
    found = {
        number: batch.size(each)
        for number, each in enumerate(plan.scenarios)
        if each is first
        or (
            not each.failure
            and each.shapes.keys() == first.shapes.keys()
            and [*map(len, each.shapes.values())] == [*map(len, first.shapes.values())]
            and each.shapes == batch.resized(first, batch.size(each))
        )
    }
    return dict(sorted(found.items(), key=lambda each: each[1]))
