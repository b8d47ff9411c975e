"""Load from callers that wait for their answers: concurrent streams, and offline throughput."""

import math
from collections.abc import Mapping, Sequence

from onnxlab.errors import MeasureError
from onnxlab.jobs.load.cell_under_load import (
    CONFIDENCE,
    CellUnderLoad,
    LoadTest,
    Reply,
    Round,
    Turn,
    latencies_of,
    turns_in,
)
from onnxlab.schema.load import Offline, Streamed
from onnxlab.stats.intervals import geometric_mean

_TRIAL_S = 0.3
MIN_EACH = 4
"""The fewest requests for each stream. With fewer, most would be of the start and the end."""
_EACH_IN_A_TURN = 10
_CALLS_IN_A_TURN = 50
"""A round of several streams is divided only into turns of so many calls. CPUs idle for about half
a call while the last streams finish, which then costs the throughput 1% at most."""
_WORTH_MORE_STREAMS = 1.03


def per_second(turns: Sequence[Reply]) -> float:
    return float(sum(t["inferences"] for t in turns) * 1e9 / sum(t["span_ns"] for t in turns))


def streams_turn(
    tested: CellUnderLoad,
    threads: int,
    seconds: float,
    least: int,
    *,
    done: float = 0,
    settles: bool = True,
) -> Turn:
    """Keep so many threads calling, for at least `seconds` and at least `least` requests."""
    arguments = {"threads": threads, "duration_ns": int(seconds * 1e9), "least": least}
    return Turn("streams", arguments, max(seconds, least * tested.latency_s), done, settles)


def warm_up(tested: CellUnderLoad, threads: int) -> LoadTest[None]:
    """Overlap some untimed calls, since the first that overlap pay for allocating more memory."""
    if threads > 1:
        yield streams_turn(tested, threads, 0, 2 * threads, settles=False)


def _turns(tested: CellUnderLoad, threads: int, seconds: float, least: int) -> list[Turn]:
    least = max(least, MIN_EACH * threads)
    calls = 1 if threads == 1 else max(_CALLS_IN_A_TURN, _EACH_IN_A_TURN * threads)
    shortest_s = max(calls, tested.feeds) * tested.latency_s
    count = turns_in(max(seconds, least * tested.latency_s), shortest_s)
    return [
        streams_turn(tested, threads, seconds / count, math.ceil(least / count), done=turn / count)
        for turn in range(count)
    ]


def run_streams(
    tested: CellUnderLoad, counts: Sequence[int], seconds: float, least: int = 0
) -> LoadTest[Mapping[int, list[Reply]]]:
    """Give each number of streams so many seconds and requests, in turns that alternate."""
    yield from warm_up(tested, max(counts))
    turns = [(count, turn) for count in counts for turn in _turns(tested, count, seconds, least)]
    replies: dict[int, list[Reply]] = {count: [] for count in counts}
    for count, turn in sorted(turns, key=lambda each: each[1].done):
        replies[count].append((yield turn))
    return replies


def measure_streams(tested: CellUnderLoad, counts: Sequence[int]) -> LoadTest[list[Streamed]]:
    """Measure each number of streams. They take turns in each probe, in an order that rotates."""
    rounds, least = [], tested.requests(1 / tested.latency_s)
    for number, fresh in enumerate(tested.rounds("streams", max(counts))):
        yield fresh
        first = number % len(counts)
        order = (*counts[first:], *counts[:first])
        rounds.append((yield from run_streams(tested, order, tested.round_s, least)))
    found = []
    for count in counts:
        own = [each[count] for each in rounds]
        per_s, low, high = geometric_mean([*map(per_second, own)], CONFIDENCE)
        latency = latencies_of([[ns for t in turns for ns in t["latencies_ns"]] for turns in own])
        found.append(
            Streamed(streams=count, per_s=per_s, per_s_low=low, per_s_high=high, latency_ms=latency)
        )
    return found


def _best_stream_count(tested: CellUnderLoad, cpus: int) -> LoadTest[int]:
    """Return the fewest streams that give about the highest throughput, from short trials."""
    counts = sorted({*(2**power for power in range(8) if 2**power <= cpus), max(2, cpus)})
    yield Round("offline, choosing the streams", max(counts))
    there = yield from run_streams(tested, counts, _TRIAL_S)
    back = yield from run_streams(tested, counts[::-1], _TRIAL_S)
    speeds = {count: per_second(there[count] + back[count]) for count in counts}
    return next(n for n in counts if speeds[n] * _WORTH_MORE_STREAMS >= max(speeds.values()))


def measure_offline(tested: CellUnderLoad, cpus: int, batch: int | None) -> LoadTest[Offline]:
    """Measure the most items a second that any number of streams gives.

    The trials that choose the number are not reported, since the best of several is flattered.
    """
    if batch is None:
        message = "The real samples hold different numbers of items."
        raise MeasureError("mixed_batches", message, "Give samples of one batch size.")
    count, speeds = (yield from _best_stream_count(tested, cpus)), []
    for fresh in tested.rounds("offline", count):
        yield fresh
        replies = yield from run_streams(tested, [count], tested.round_s)
        speeds.append(batch * per_second(replies[count]))
    per_s, low, high = geometric_mean(speeds, CONFIDENCE)
    return Offline(
        streams=count, batch=batch, items_per_s=per_s, items_per_s_low=low, items_per_s_high=high
    )
