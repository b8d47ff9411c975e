"""Disturbances that a probe cannot see for itself, from counters read before and after."""

from dataclasses import dataclass

import psutil

from onnxlab.host.system_files import find, read, read_number
from onnxlab.schema.document import Notice

_SWAPPED_BYTES_TOLERATED = 16 * 2**20
_STOLEN_SHARE_TOLERATED = 0.05
_RASPBERRY_PI_THROTTLED_NOW = 0b1110


@dataclass(frozen=True)
class Counters:
    """The host's counters of swapping, thermal throttling and CPU time, at one moment."""

    swapped_bytes: int
    throttle_events: int
    throttled_now: bool
    stolen_s: float
    busy_s: float

    def throttled_since(self, before: "Counters") -> bool:
        return self.throttle_events > before.throttle_events or self.throttled_now


def read_counters() -> Counters:
    swap, cpu = psutil.swap_memory(), psutil.cpu_times()
    events = find("sys/devices/system/cpu/cpu*/thermal_throttle/*_throttle_count")
    flags = read("sys/devices/platform/soc/soc:firmware/get_throttled") or "0"
    return Counters(
        swapped_bytes=swap.sin + swap.sout,
        throttle_events=sum(read_number(path) or 0 for path in events),
        throttled_now=bool(int(flags, 16) & _RASPBERRY_PI_THROTTLED_NOW),
        stolen_s=getattr(cpu, "steal", 0.0),
        busy_s=cpu.user + cpu.nice + cpu.system,
    )


def disturbances(before: Counters, after: Counters) -> list[Notice]:
    """Return a warning for each thing that disturbed the host between two readings."""
    notices = []
    swapped = after.swapped_bytes - before.swapped_bytes
    if swapped > _SWAPPED_BYTES_TOLERATED:
        message = f"The host swapped {swapped / 2**20:.0f} MiB during the measurement."
        hint = "Free some memory, or measure fewer cells at once."
        notices.append(Notice(code="swapping", message=message, hint=hint))
    if after.throttled_since(before):
        message = "The CPU was throttled during the measurement."
        hint = "Improve its cooling or power supply, unless it will be deployed like this."
        notices.append(Notice(code="thermal_throttling", message=message, hint=hint))
    stolen = after.stolen_s - before.stolen_s
    share = stolen / max(stolen + after.busy_s - before.busy_s, 1)
    if share > _STOLEN_SHARE_TOLERATED:
        message = f"The hypervisor gave {share:.0%} of this machine's CPU time to other guests."
        hint = "Ratios between cells hold up better than their times. Dedicated cores avoid this."
        notices.append(Notice(code="cpu_stolen", message=message, hint=hint))
    return notices
