"""NVIDIA's GPUs, through NVML. Many boards lack some of its readings, and those are None."""

import os
from dataclasses import dataclass
from typing import Any

from onnxlab.schema.host_profile import Gpu

# The other bits of NVML's mask are no disturbance: idling, and clocks that an operator set.
_THROTTLE_REASONS = {
    0x04: "its power limit",
    0x08: "a hardware slowdown",
    0x20: "heat",
    0x40: "heat",
    0x80: "its power supply",
}
_CORE_SENSOR = 0


def _nvml(function: str, *arguments: Any) -> Any:
    """Call a function of NVML, and return None if it fails."""
    import pynvml  # Only workers need it.

    try:
        return getattr(pynvml, f"nvml{function}")(*arguments)
    except pynvml.NVMLError:
        return None


def _thousandths(value: int | None) -> float | None:
    return None if value is None else value / 1000


@dataclass(frozen=True)
class GpuDevice:
    """One NVIDIA GPU, whose state can be read."""

    handle: Any

    def describe(self) -> Gpu:
        memory = _nvml("DeviceGetMemoryInfo", self.handle)
        limit_w = _thousandths(_nvml("DeviceGetEnforcedPowerLimit", self.handle))
        return Gpu(
            name=_nvml("DeviceGetName", self.handle) or "NVIDIA GPU",
            memory_mb=memory.total >> 20 if memory else 0,
            driver=_nvml("SystemGetDriverVersion"),
            power_limit_w=round(limit_w) if limit_w else None,
        )

    def free_bytes(self) -> int | None:
        memory = _nvml("DeviceGetMemoryInfo", self.handle)
        return memory.free if memory else None

    def processes(self) -> list[tuple[int, int | None]]:
        """Return the pid of each process that computes on the GPU, and the bytes that it holds.

        The pids are the host's, so in a container they match no process.
        """
        running = _nvml("DeviceGetComputeRunningProcesses", self.handle) or []
        return [(process.pid, process.usedGpuMemory) for process in running]

    def energy_j(self) -> float | None:
        """Read the counter of total energy, which GPUs have from Volta on."""
        return _thousandths(_nvml("DeviceGetTotalEnergyConsumption", self.handle))

    def power_w(self) -> float | None:
        return _thousandths(_nvml("DeviceGetPowerUsage", self.handle))

    def temperature_c(self) -> int | None:
        degrees: int | None = _nvml("DeviceGetTemperature", self.handle, _CORE_SENSOR)
        return degrees

    def throttled_by(self) -> set[str]:
        """Return what is holding the GPU's clocks down right now."""
        mask = _nvml("DeviceGetCurrentClocksThrottleReasons", self.handle) or 0
        return {reason for bit, reason in _THROTTLE_REASONS.items() if mask & bit}


def visible_gpus() -> list[GpuDevice]:
    """Return the GPUs in the order of `device_id`. There are none without NVIDIA's driver."""
    _nvml("Init")
    handles = [_nvml("DeviceGetHandleByIndex", i) for i in range(_nvml("DeviceGetCount") or 0)]
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return [GpuDevice(handle) for handle in handles if handle is not None]
    uuids = ["" if handle is None else _nvml("DeviceGetUUID", handle) or "" for handle in handles]
    devices = []
    for entry in map(str.strip, chosen.split(",")):
        meant = [
            i
            for i, uuid in enumerate(uuids)
            if uuid and (entry == str(i) or (entry.startswith("GPU-") and uuid.startswith(entry)))
        ]
        if len(meant) != 1:
            break  # As CUDA does, at the first entry that names no device.
        devices.append(GpuDevice(handles[meant[0]]))
    return devices
