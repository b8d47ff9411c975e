"""The load test in which the input shapes change from call to call, in one session."""

import math
import random
import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence

from onnxlab.jobs.load.cell_under_load import CONFIDENCE, CellUnderLoad, LoadTest, Turn, turns_in
from onnxlab.schema.job_request import JobRequest
from onnxlab.schema.load import ChangingShapes
from onnxlab.stats.intervals import geometric_mean
from onnxlab.timing.feeding.feeds import Feeds

_MIN_PASSES = 3
_MAX_CALLS = 4000
"""The list of calls is sent to the probe at once, and must fit in a pipe."""


def with_several_shapes(
    feeds: Feeds, request: JobRequest, replan: Callable[[JobRequest], Feeds]
) -> Feeds:
    """Return feeds in which the largest named axis has three sizes, if the plan had only one.

    The new sizes are smaller if they can be, since a model's tables often limit how large an axis
    may grow.
    """
    first, *others = feeds.plan.scenarios
    axes = [axis for each in first.inputs for axis in each.free_axes if axis.is_named_in(each.name)]
    if others or request.dims or request.shapes or not axes:
        return feeds
    varied = max(axes, key=lambda axis: axis.size)
    size = max(4, varied.size)
    feeds = replan(request.model_copy(update={"dims": {varied.name: [size // 4, size // 2, size]}}))
    feeds.plan.mark_chosen([varied.name], "one of three, so that the shapes change")
    return feeds


def _calls(shapes: int, passes: int) -> list[int]:
    """Return which shapes each call gets.

    Two passes in which every call has other shapes than the last are followed by one that stays on
    each for three calls.
    """
    calls: list[int] = []
    for repeats in (1, 1, 3) * passes:
        order = random.sample(range(shapes), shapes)
        order = order[::-1] if calls[-1:] == order[:1] else order
        calls += (number for number in order for _ in range(repeats))
    return calls


def _turn(tested: CellUnderLoad, calls: list[int], done: float) -> Turn:
    return Turn("sequence", {"numbers": calls}, len(calls) * tested.latency_s, done, settles=False)


def measure_changes(tested: CellUnderLoad, names: Sequence[str]) -> LoadTest[list[ChangingShapes]]:
    """Measure, for each named scenario, how much slower a call is after one with other shapes.

    The cell's sessions must have a feed for each name.
    """
    count, firsts = len(names), defaultdict(list)
    # Each round's median, by the shapes and by whether the call before had the same ones.
    medians: dict[tuple[int, bool], list[float]] = defaultdict(list)
    pass_s = 5 * count * tested.latency_s
    passes = max(_MIN_PASSES, int(min(_MAX_CALLS // (5 * count), tested.round_s / pass_s)))
    turns = turns_in(passes * pass_s, _MIN_PASSES * pass_s)
    for number, fresh in enumerate(tested.rounds("changing shapes", warm=False)):
        yield fresh
        warm, *new = ((number + step) % count for step in range(count))
        opening = yield _turn(tested, [warm] * 3 + new, 0)
        for shape, took in zip(new, opening["latencies_ns"][3:], strict=True):
            firsts[shape].append(took)
        found = defaultdict(list)
        for turn in range(turns):
            # The first call with each of the shapes only refills the caches.
            calls = [*range(count), *_calls(count, math.ceil(passes / turns))]
            timings = (yield _turn(tested, calls, turn / turns))["latencies_ns"]
            for place in range(count, len(calls)):
                shape, before = calls[place], calls[place - 2 : place]
                if before == [shape, shape] or before[1] != shape:
                    found[shape, before[1] == shape].append(timings[place])
        for key, some in found.items():
            medians[key].append(statistics.median(some))

    def result(shape: int) -> ChangingShapes:
        steady, changing = medians[shape, True], medians[shape, False]
        ratio = geometric_mean([a / b for a, b in zip(changing, steady, strict=True)], CONFIDENCE)
        return ChangingShapes(
            others=[name for name in names if name != names[shape]],
            steady_ms=statistics.geometric_mean(steady) / 1e6,
            changing_ms=statistics.geometric_mean(changing) / 1e6,
            change_pct=100 * (ratio.value - 1),
            change_low_pct=ratio.low and 100 * (ratio.low - 1),
            change_high_pct=ratio.high and 100 * (ratio.high - 1),
            first_ms=statistics.median(firsts[shape]) / 1e6 if firsts[shape] else None,
        )

    return [*map(result, range(count))]
