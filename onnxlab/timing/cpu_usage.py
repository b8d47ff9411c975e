"""The CPU's power, energy and temperature while a cell runs, on hosts that expose them."""

import statistics
import time
from collections.abc import Callable, Sequence

from onnxlab.host import cpu_meter
from onnxlab.schema.timings import CpuUsage

METERING_S = 0.25
"""The energy counters move every millisecond, but a processor's power takes longer to settle."""


def under_load(run: Callable[[], int]) -> CpuUsage | None:
    """Read the CPU's meters while `run` keeps a probe working and counts its inferences.

    Without energy counters `run` is not called, and the temperature is that after the round's own
    work. The result is None if the host has no sensor at all.
    """
    usage = CpuUsage()
    if before := cpu_meter.read_energy():
        start_s, inferences = time.monotonic(), run()
        if joules := cpu_meter.joules_between(before, cpu_meter.read_energy()):
            usage.power_w = joules / (time.monotonic() - start_s)
            usage.energy_mj = 1000 * joules / inferences
    usage.temperature_c = cpu_meter.temperature_c()
    return usage if usage != CpuUsage() else None


def over_rounds(rounds: Sequence[CpuUsage]) -> CpuUsage:
    """Combine the rounds' readings: the median power and energy, and the highest temperature."""
    watts = [each.power_w for each in rounds if each.power_w]
    energies = [each.energy_mj for each in rounds if each.energy_mj]
    return CpuUsage(
        power_w=statistics.median(watts) if watts else None,
        energy_mj=statistics.median(energies) if energies else None,
        temperature_c=max(filter(None, (each.temperature_c for each in rounds)), default=None),
    )
