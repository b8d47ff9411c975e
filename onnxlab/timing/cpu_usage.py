"""What a cell uses of the CPU's energy, and how hot it gets, where the host says."""

import statistics
import time
from collections.abc import Callable, Sequence

from onnxlab.host import cpu_meter
from onnxlab.schema.results import CpuUsage

LOAD_S = 0.25
"""The counters move every millisecond, but a processor takes longer to settle on its power."""


def under_load(run: Callable[[], int]) -> CpuUsage | None:
    """`run` keeps the probe working, and gives the number of inferences. Without energy counters
    it is not called, and the temperature is that after the round's own work."""
    usage = CpuUsage()
    if before := cpu_meter.read_energy():
        start_s, inferences = time.monotonic(), run()
        if joules := cpu_meter.joules_between(before, cpu_meter.read_energy()):
            usage.power_w = joules / (time.monotonic() - start_s)
            usage.energy_mj = 1000 * joules / inferences
    usage.temperature_c = cpu_meter.temperature_c()
    return usage if usage != CpuUsage() else None


def over_rounds(rounds: Sequence[CpuUsage]) -> CpuUsage:
    watts = [each.power_w for each in rounds if each.power_w]
    energies = [each.energy_mj for each in rounds if each.energy_mj]
    return CpuUsage(
        power_w=statistics.median(watts) if watts else None,
        energy_mj=statistics.median(energies) if energies else None,
        temperature_c=max(filter(None, (each.temperature_c for each in rounds)), default=None),
    )
