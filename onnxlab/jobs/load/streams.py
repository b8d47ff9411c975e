"""Load from callers that wait for their answers: concurrent streams, and offline throughput."""

from collections.abc import Sequence

from onnxlab.errors import MeasureError
from onnxlab.jobs.load.target import CONFIDENCE, Ask, LoadTarget, Reply, latencies_of
from onnxlab.schema.load import Offline, Streamed
from onnxlab.stats.intervals import geometric_mean

_TRIAL_S = 0.3
_LEAST_EACH = 4
"""The fewest requests for each stream. With fewer, most would be of the start and the end."""
_WORTH_MORE_STREAMS = 1.03


def per_second(reply: Reply) -> float:
    return float(reply["inferences"] * 1e9 / reply["span_ns"])


def run_streams(
    ask: Ask, target: LoadTarget, threads: int, seconds: float, least: int = 0
) -> Reply:
    """Keep so many threads calling, for at least `seconds` and at least `least` requests."""
    least = max(least, _LEAST_EACH * threads)
    expected_s = max(seconds, least * target.latency_s)
    return ask("streams", expected_s, threads=threads, duration_ns=int(seconds * 1e9), least=least)


def warm_up(ask: Ask, target: LoadTarget, threads: int) -> None:
    """Overlap some untimed calls, since the first that overlap pay for allocating more memory."""
    if threads > 1:
        calls = 2 * threads
        ask("streams", calls * target.latency_s, threads=threads, duration_ns=0, least=calls)


def measure_streams(target: LoadTarget, counts: Sequence[int]) -> list[Streamed]:
    """Measure each number of streams. They take turns in each probe, in an order that rotates."""
    replies: dict[int, list[Reply]] = {count: [] for count in counts}
    for number, session in target.rounds("streams"):
        first = number % len(counts)
        with session as ask:
            warm_up(ask, target, max(counts))
            for count in (*counts[first:], *counts[:first]):
                least = target.requests(1 / target.latency_s)
                replies[count].append(run_streams(ask, target, count, target.round_s, least))
    found = []
    for count, rounds in replies.items():
        per_s, low, high = geometric_mean([*map(per_second, rounds)], CONFIDENCE)
        latency = latencies_of([each["latencies_ns"] for each in rounds])
        found.append(
            Streamed(streams=count, per_s=per_s, per_s_low=low, per_s_high=high, latency_ms=latency)
        )
    return found


def _best_stream_count(target: LoadTarget, cpus: int) -> int:
    """Return the fewest streams that give about the highest throughput, from short trials."""
    counts = sorted({*(2**power for power in range(8) if 2**power <= cpus), max(2, cpus)})
    with target.session("offline, choosing the streams") as ask:
        speeds = dict.fromkeys(counts, 0.0)
        for count in (*counts, *reversed(counts)):
            warm_up(ask, target, count)
            speeds[count] += per_second(run_streams(ask, target, count, _TRIAL_S))
    return next(n for n in counts if speeds[n] * _WORTH_MORE_STREAMS >= max(speeds.values()))


def measure_offline(target: LoadTarget, cpus: int, batch: int | None) -> Offline:
    """Measure the most items a second that any number of streams gives.

    The trials that choose the number are not reported, since the best of several is flattered.
    """
    if batch is None:
        message = "The real samples hold different numbers of items."
        raise MeasureError("mixed_batches", message, "Give samples of one batch size.")
    count, speeds = _best_stream_count(target, cpus), []
    for _, session in target.rounds("offline"):
        with session as ask:
            warm_up(ask, target, count)
            speeds.append(batch * per_second(run_streams(ask, target, count, target.round_s)))
    per_s, low, high = geometric_mean(speeds, CONFIDENCE)
    return Offline(
        streams=count, batch=batch, items_per_s=per_s, items_per_s_low=low, items_per_s_high=high
    )
