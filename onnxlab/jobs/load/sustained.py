"""A long run with no pause, which shows whether the speed holds and whether memory grows."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import psutil

from onnxlab.host import cpu_meter, sensors
from onnxlab.host.nvml import GpuDevice
from onnxlab.jobs.load.cell_under_load import CellUnderLoad, LoadTest, Round
from onnxlab.jobs.load.streams import MIN_EACH, per_second, streams_turn, warm_up
from onnxlab.schema.load import Sustained, Window
from onnxlab.schema.memory import MIB
from onnxlab.stats.growth import judge_growth

_WINDOWS = 30
_TIMINGS_KEPT = 500
"""Enough for a window's median. Thousands would show in the probe's memory, as its speed varies."""
_MIN_SLOWING = 0.95
_STEADY_SPREAD = 1.1


def judge_speeds(
    speeds: Sequence[float],
) -> tuple[Literal["steady", "slowed", "uneven"], float, float]:
    """Return the verdict on a run's speeds, with its speed at the start and at the end.

    A run has slowed only if nearly all of its end is below all of its start, which a host that
    merely wavers seldom gives.
    """
    start, end = speeds[: max(1, len(speeds) // 10)], sorted(speeds[-max(1, len(speeds) // 3) :])
    before, after = statistics.median(start), statistics.median(end)
    if after < _MIN_SLOWING * before and end[len(end) * 8 // 10] < min(start):
        return "slowed", before, after
    outliers, ordered = len(speeds) // 10, sorted(speeds)
    steady = ordered[-1 - outliers] <= _STEADY_SPREAD * ordered[outliers]
    return "steady" if steady else "uneven", before, after


def measure_sustained(
    tested: CellUnderLoad, seconds: float, threads: int, gpu: GpuDevice | None
) -> LoadTest[Sustained]:
    """Run for so many seconds, and record the speed, memory, heat and throttling of each stretch.

    No other cell may take turns with it, since its heat would be theirs too.
    """
    windows, causes = list[Window](), set[str]()
    yield Round(f"a sustained run of {seconds:g} s", threads)
    yield from warm_up(tested, threads)
    turn = streams_turn(tested, threads, seconds / _WINDOWS, MIN_EACH * threads, settles=False)
    arguments = {**turn.arguments, "most_kept": _TIMINGS_KEPT}
    turn, read = replace(turn, arguments=arguments, reads_memory=True), []
    began, before = time.monotonic(), sensors.read_counters()
    while len(windows) < 3 or windows[-1].end_s < seconds:
        reply = yield turn
        clock, now = psutil.cpu_freq(), sensors.read_counters()
        causes |= gpu.throttled_by() if gpu else set()
        causes |= {"the CPU's heat or power limit"} if now.throttled_since(before) else set()
        resident, allocated = reply["resident_bytes"], reply["allocated_bytes"]
        read.append((reply["inferences"], resident, allocated))
        window = Window(
            end_s=time.monotonic() - began,
            per_s=per_second([reply]),
            p50_ms=statistics.median(reply["latencies_ns"]) / 1e6,
            temperature_c=gpu.temperature_c() if gpu else cpu_meter.temperature_c(),
            cpu_mhz=clock.current if clock else None,
            resident_mb=resident / MIB,
            allocated_mb=allocated and allocated / MIB,
        )
        windows.append(window)
    verdict, start, end = judge_speeds([each.per_s for each in windows])
    calls, residents, allocations = zip(*read, strict=True)
    return Sustained(
        concurrency=threads,
        windows=windows,
        verdict=verdict,
        start_per_s=start,
        end_per_s=end,
        throttled_by=sorted(causes),
        memory=judge_growth(calls, residents, allocations if all(allocations) else ()),
    )
