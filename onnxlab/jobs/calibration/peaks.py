"""Measures the most that a provider attains on this host: compute, bandwidth, and steadiness."""

import contextlib
import itertools
import random
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from onnxlab.errors import MeasureError
from onnxlab.host.confinement.sandbox import Sandbox
from onnxlab.host.operating_system import SYSTEM
from onnxlab.host.resources import free_memory_bytes
from onnxlab.jobs.calibration import kernels
from onnxlab.jobs.calibration.kernels import Kernel
from onnxlab.probe.values import write_values
from onnxlab.providers.catalog import CPU, provider_named
from onnxlab.runtimes.measuring_host import Host
from onnxlab.runtimes.placement import binding_request, prove_placement
from onnxlab.runtimes.probe_process import Probe, ProbeBounds
from onnxlab.runtimes.sessions import load_request
from onnxlab.schema.calibration import Bandwidth, Calibration, Peaks
from onnxlab.schema.config import Config
from onnxlab.schema.document import Notice
from onnxlab.timing.host_lock import host_lock
from onnxlab.timing.other_work import judging_waits
from onnxlab.timing.progress import Observer
from onnxlab.timing.rounds import MAX_WAIT

MAX_SECONDS = 19
_TRIAL_S = 0.008
_LONG_ENOUGH_NS = 1_000_000
_SCALES = (1, 8, 64)
_CACHED_SIZES = (2**16, 2**18, 2**20, 2**22, 2**24)
_MIN_UNCACHED, _MAX_UNCACHED = 2**26, 2**29
_NOISE_BLOCKS, _NOISE_BLOCK_S = 16, 0.02
_CUT_SHORT = Notice(
    code="calibration_cut_short",
    message=f"Not every kernel could be tried within {MAX_SECONDS} s, so the peaks may be low.",
)
_DISTURBED = Notice(
    code="host_busy",
    message="Other work kept taking the CPUs, so the peaks may be low.",
    hint="Calibrate again when the host is idle.",
)


class _OutOfTimeError(Exception):
    pass


class _Calibrator:
    """Times kernels on one provider until the deadline, and keeps the best rate of each kind."""

    def __init__(self, host: Host, runtime: str, provider: str, bounds: ProbeBounds) -> None:
        self._host, self._runtime, self._provider = host, host.runtimes[runtime], provider
        self._bounds, self._deadline = bounds, time.monotonic() + MAX_SECONDS
        self._probe: Probe | None = None
        cpus = SYSTEM.allowed_cpus()
        self._cpus = itertools.cycle(random.sample([*cpus], len(cpus)))
        self._threads = 1
        """Those of the kernel that is loaded."""
        self.best: dict[int, dict[str | int, float]] = defaultdict(dict)
        """Billions of MACs or bytes a second, by thread count and then by arithmetic or size."""
        self.waited: list[float] = []
        """For each timing, the share of it in which the probe waited for a CPU."""
        self.noise_pct: float | None = None

    def close(self) -> None:
        if self._probe:
            self._probe.close()
        self._probe = None

    def _ask(self, command: str, **arguments: Any) -> dict[str, Any]:
        if (left_s := self._deadline - time.monotonic()) <= 0:
            raise _OutOfTimeError
        self._probe = self._probe or self._runtime.probe(self._bounds)
        return self._probe.ask(command, left_s, **arguments)

    def _load(self, trial: Kernel, threads: int) -> None:
        provider, folder, self._threads = self._provider, self._bounds.folder, threads
        descriptor = provider_named(provider)
        for_int8 = kernels.int8_options(descriptor) if trial.is_int8 else {}
        config = Config(
            runtime=self._runtime.info.name,
            provider=provider,
            level=trial.level,
            threads=threads,
            copies="excluded" if descriptor.has_device_memory else "included",
            provider_options=descriptor.pinned_options(threads) | for_int8,
        )
        (folder / "trial.onnx").write_bytes(trial.model.SerializeToString())
        write_values(folder / "trial.feeds", [trial.feed])
        request = load_request(config, self._runtime.info)
        self._ask("load", model="trial.onnx", placement=provider != CPU, **request)
        self._ask("feed", path="trial.feeds", binding=binding_request(config))
        if self._probe and provider != CPU and len(prove_placement(self._probe, provider)) > 1:
            raise MeasureError("partial_placement", "Another provider would run a part of it.")

    def _time(self, count: int, duration_s: float, cpus: Sequence[int] = ()) -> list[int]:
        length = {"count": count, "duration_ns": int(duration_s * 1e9), "settle_ns": 0}
        with judging_waits([self._probe] if self._probe else [], self._threads) as timings:
            timings.append(timing := self._ask("time", **length, most=500, stay_on=cpus))
        self.waited.append(timing["waited"])
        return list(timing["latencies_ns"])

    def _measure(self, trial: Kernel, threads: int, figure: str | int) -> int | None:
        """Time a kernel and note its rate. Return its shortest time, or None if it cannot run."""
        try:
            self._load(trial, threads)
            # Cores differ in speed, even those of one kind in a virtual machine.
            placements = [[next(self._cpus)] for _ in range(2)] if threads == 1 else [[], []]
            shortest_ns = min(min(self._time(2, _TRIAL_S, each)) for each in placements)
        except MeasureError:
            self.close()
            return None
        best = self.best[threads]
        best[figure] = max(best.get(figure, 0), trial.amount / shortest_ns)
        return shortest_ns

    def _measure_compute(self, threads: int, number: int) -> None:
        """Time a compute kernel at growing sizes, until a call can keep a large device busy."""
        arithmetic, build = kernels.COMPUTE[number]
        for scale in _SCALES:
            shortest_ns = self._measure(build(scale), threads, arithmetic)
            if shortest_ns is None or shortest_ns >= _LONG_ENOUGH_NS:
                return

    def _measure_noise(self, threads: int) -> None:
        """Measure how much one kernel's time varies: the interquartile range over the median."""
        with contextlib.suppress(MeasureError):
            self._load(kernels.COMPUTE[0][1](1), threads)
            self._time(2, _NOISE_BLOCK_S)
            blocks = [
                statistics.median(self._time(1, _NOISE_BLOCK_S)) for _ in range(_NOISE_BLOCKS)
            ]
            low, middle, high = statistics.quantiles(blocks)
            self.noise_pct = (high - low) / middle * 100

    def _uncached_size(self) -> int:
        """Return a number of bytes that is well beyond the CPU's caches."""
        cached = sum(each.size_kb * each.count for each in self._host.profile.caches) * 2**10
        wanted = min(max(4 * cached, _MIN_UNCACHED), _MAX_UNCACHED)
        return min(wanted, free_memory_bytes() // 8)

    def run(self) -> None:
        """Time all kernels, the most important first, as a slow board may run out of time."""
        most, uncached = self._host.profile.default_threads, self._uncached_size()
        on_cpu = self._provider == CPU
        counts = sorted({1, most} if on_cpu else {most}, reverse=True)
        large = (
            kernels.bandwidth_kernels(uncached)
            if on_cpu
            else [kernels.single_bandwidth_kernel(uncached)]
        )
        cached = [(size, kernels.bandwidth_kernels(size)) for size in _CACHED_SIZES if on_cpu]
        for threads in counts:
            self._measure_compute(threads, 0)
            self._measure(large[0], threads, uncached)
            self._measure_compute(threads, 1)
        self._measure_noise(most)
        # Twice, in fresh processes, since each has a speed of its own. Compute comes again between
        # the sizes, since hosts have slow spells.
        repeats = itertools.cycle([0, 1, 0, 3])
        for sweep in range(2 if on_cpu else 1):
            for threads in counts:
                self.close()
                for number in range(0 if sweep else 2, len(kernels.COMPUTE)):
                    self._measure_compute(threads, number)
                for size, some in cached if sweep else [*cached, (uncached, large[1:])]:
                    for trial in some:
                        self._measure(trial, threads, size)
                    self._measure_compute(threads, next(repeats))

    def peaks(self) -> Iterator[Peaks]:
        """Yield the peaks for each thread count. Those of fewer threads count for more too."""
        known: dict[str | int, float] = {}
        for threads, best in sorted(self.best.items()):
            known |= {figure: max(rate, known.get(figure, 0)) for figure, rate in best.items()}
            sizes = sorted(size for size in known if isinstance(size, int))
            yield Peaks(
                threads=threads,
                fp32_gmacs=known.get("fp32"),
                int8_gmacs=known.get("int8"),
                bandwidth=[Bandwidth(bytes=size, gb_per_s=known[size]) for size in sizes],
            )

    @property
    def out_of_time(self) -> bool:
        return time.monotonic() >= self._deadline


def calibrate(host: Host, runtime: str, provider: str, observer: Observer) -> Calibration:
    """Measure a provider's peaks under the host's lock, in at most `MAX_SECONDS`."""
    with host_lock(observer), tempfile.TemporaryDirectory(prefix="onnxlab-") as folder:
        start = time.monotonic()
        memory_bytes, sandbox = free_memory_bytes(), Sandbox(host.confinement.method)
        bounds = ProbeBounds(Path(folder), MAX_SECONDS, memory_bytes, observer.checkpoint, sandbox)
        calibrator = _Calibrator(host, runtime, provider, bounds)
        with contextlib.closing(calibrator), contextlib.suppress(_OutOfTimeError):
            calibrator.run()
        busy = statistics.median(calibrator.waited or [0]) > MAX_WAIT
        return Calibration(
            runtime=runtime,
            version=host.runtimes[runtime].info.version,
            provider=provider,
            at=datetime.now(UTC),
            seconds=time.monotonic() - start,
            peaks=list(calibrator.peaks()),
            noise_pct=calibrator.noise_pct,
            warnings=[_CUT_SHORT] * calibrator.out_of_time + [_DISTURBED] * busy,
        )
