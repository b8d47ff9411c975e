"""Callers that wait for their answers: concurrent streams, and offline throughput."""

from collections.abc import Sequence

from onnxlab.errors import MeasureError
from onnxlab.jobs.load.target import CONFIDENCE, Ask, LoadTarget, Reply, latencies_of
from onnxlab.schema.load import Offline, Streamed
from onnxlab.stats.intervals import geometric_mean

_TRIAL_S = 0.3
_LEAST_EACH = 4
"""Requests for each stream. With fewer, most would be of the start and the end."""
_WORTH_MORE_STREAMS = 1.03


def per_second(reply: Reply) -> float:
    return float(reply["inferences"] * 1e9 / reply["span_ns"])


def run_streams(
    ask: Ask, target: LoadTarget, threads: int, seconds: float, least: int = 0
) -> Reply:
    least = max(least, _LEAST_EACH * threads)
    expected_s = max(seconds, least * target.latency_s)
    return ask("streams", expected_s, threads=threads, duration_ns=int(seconds * 1e9), least=least)


def warm_up(ask: Ask, target: LoadTarget, threads: int) -> None:
    """Calls that overlap need more memory than one, which the first of them would pay for."""
    if threads > 1:
        ask(
            "streams",
            2 * threads * target.latency_s,
            threads=threads,
            duration_ns=0,
            least=2 * threads,
        )


def measure_streams(target: LoadTarget, counts: Sequence[int]) -> list[Streamed]:
    """The counts take turns in each process, in an order that rotates."""
    replies: dict[int, list[Reply]] = {count: [] for count in counts}
    seconds = target.allotment.duration_s / target.allotment.rounds
    for number, stage in enumerate(target.rounds("streams")):
        first = number % len(counts)
        with target.session(stage) as ask:
            warm_up(ask, target, max(counts))
            for count in (*counts[first:], *counts[:first]):
                least = target.requests(1 / target.latency_s)
                replies[count].append(run_streams(ask, target, count, seconds, least))
    found = []
    for count, rounds in replies.items():
        per_s, low, high = geometric_mean([*map(per_second, rounds)], CONFIDENCE)
        latency = latencies_of([each["latencies_ns"] for each in rounds])
        found.append(
            Streamed(streams=count, per_s=per_s, per_s_low=low, per_s_high=high, latency_ms=latency)
        )
    return found


def _best_count(target: LoadTarget, cpus: int) -> int:
    counts = sorted({*(2**power for power in range(8) if 2**power <= cpus), max(2, cpus)})
    with target.session("offline, choosing the streams") as ask:
        speeds = dict.fromkeys(counts, 0.0)
        for count in (*counts, *reversed(counts)):
            warm_up(ask, target, count)
            speeds[count] += per_second(run_streams(ask, target, count, _TRIAL_S))
    return next(n for n in counts if speeds[n] * _WORTH_MORE_STREAMS >= max(speeds.values()))


def measure_offline(target: LoadTarget, cpus: int, batch: int | None) -> Offline:
    """The trial's own figures are not reported, since the best of several is flattered."""
    if batch is None:
        message = "The real samples hold different numbers of items."
        raise MeasureError("mixed_batches", message, "Give samples of one batch size.")
    count, speeds = _best_count(target, cpus), []
    for stage in target.rounds("offline"):
        with target.session(stage) as ask:
            warm_up(ask, target, count)
            seconds = target.allotment.duration_s / target.allotment.rounds
            speeds.append(batch * per_second(run_streams(ask, target, count, seconds)))
    per_s, low, high = geometric_mean(speeds, CONFIDENCE)
    return Offline(
        streams=count, batch=batch, items_per_s=per_s, items_per_s_low=low, items_per_s_high=high
    )
