"""Load from callers that wait for their answers: concurrent streams, and offline throughput."""

from collections.abc import Sequence

from onnxlab.errors import MeasureError
from onnxlab.jobs.load.cell_under_load import (
    CONFIDENCE,
    CellUnderLoad,
    Reply,
    SendTraffic,
    latencies_of,
)
from onnxlab.schema.load import Offline, Streamed
from onnxlab.stats.intervals import geometric_mean

_TRIAL_S = 0.3
_MIN_EACH = 4
"""The fewest requests for each stream. With fewer, most would be of the start and the end."""
_WORTH_MORE_STREAMS = 1.03


def per_second(reply: Reply) -> float:
    return float(reply["inferences"] * 1e9 / reply["span_ns"])


def run_streams(
    send: SendTraffic, tested: CellUnderLoad, threads: int, seconds: float, least: int = 0
) -> Reply:
    """Keep so many threads calling, for at least `seconds` and at least `least` requests."""
    least = max(least, _MIN_EACH * threads)
    expected_s = max(seconds, least * tested.latency_s)
    return send("streams", expected_s, threads=threads, duration_ns=int(seconds * 1e9), least=least)


def warm_up(send: SendTraffic, tested: CellUnderLoad, threads: int) -> None:
    """Overlap some untimed calls, since the first that overlap pay for allocating more memory."""
    if threads > 1:
        calls = 2 * threads
        send("streams", calls * tested.latency_s, threads=threads, duration_ns=0, least=calls)


def measure_streams(tested: CellUnderLoad, counts: Sequence[int]) -> list[Streamed]:
    """Measure each number of streams. They take turns in each probe, in an order that rotates."""
    replies: dict[int, list[Reply]] = {count: [] for count in counts}
    for number, session in tested.rounds("streams"):
        first = number % len(counts)
        with session as send:
            warm_up(send, tested, max(counts))
            for count in (*counts[first:], *counts[:first]):
                least = tested.requests(1 / tested.latency_s)
                replies[count].append(run_streams(send, tested, count, tested.round_s, least))
    found = []
    for count, rounds in replies.items():
        per_s, low, high = geometric_mean([*map(per_second, rounds)], CONFIDENCE)
        latency = latencies_of([each["latencies_ns"] for each in rounds])
        found.append(
            Streamed(streams=count, per_s=per_s, per_s_low=low, per_s_high=high, latency_ms=latency)
        )
    return found


def _best_stream_count(tested: CellUnderLoad, cpus: int) -> int:
    """Return the fewest streams that give about the highest throughput, from short trials."""
    counts = sorted({*(2**power for power in range(8) if 2**power <= cpus), max(2, cpus)})
    with tested.session("offline, choosing the streams") as send:
        speeds = dict.fromkeys(counts, 0.0)
        for count in (*counts, *reversed(counts)):
            warm_up(send, tested, count)
            speeds[count] += per_second(run_streams(send, tested, count, _TRIAL_S))
    return next(n for n in counts if speeds[n] * _WORTH_MORE_STREAMS >= max(speeds.values()))


def measure_offline(tested: CellUnderLoad, cpus: int, batch: int | None) -> Offline:
    """Measure the most items a second that any number of streams gives.

    The trials that choose the number are not reported, since the best of several is flattered.
    """
    if batch is None:
        message = "The real samples hold different numbers of items."
        raise MeasureError("mixed_batches", message, "Give samples of one batch size.")
    count, speeds = _best_stream_count(tested, cpus), []
    for _, session in tested.rounds("offline"):
        with session as send:
            warm_up(send, tested, count)
            speeds.append(batch * per_second(run_streams(send, tested, count, tested.round_s)))
    per_s, low, high = geometric_mean(speeds, CONFIDENCE)
    return Offline(
        streams=count, batch=batch, items_per_s=per_s, items_per_s_low=low, items_per_s_high=high
    )
