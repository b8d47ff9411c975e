"""Finds out what this host is."""

import os
import platform

import archspec.cpu
import psutil

from onnxlab.confinement.proof import prove
from onnxlab.host import allowance, processor
from onnxlab.host.nvml import visible_gpus
from onnxlab.host.system_files import read, read_fields
from onnxlab.probe.emulation import emulated
from onnxlab.schema.host_profile import HostProfile


def detect_host() -> HostProfile:
    microarchitecture = archspec.cpu.host()
    # ARM boards name themselves in the device tree, not in cpuinfo.
    cpu = read_fields("proc/cpuinfo", ":").get("model name") or read("proc/device-tree/model")
    return HostProfile(
        arch=microarchitecture.family.name,
        cpu=cpu or microarchitecture.name,
        microarchitecture=microarchitecture.name,
        instruction_sets=processor.instruction_sets(microarchitecture.family.name),
        logical_cpus=os.cpu_count() or 1,
        physical_cores=psutil.cpu_count(logical=False),
        caches=processor.caches(),
        usable_cpus=allowance.usable_cpus(),
        default_threads=allowance.default_threads(),
        cpu_quota=allowance.cpu_quota(),
        memory_mb=allowance.total_memory_bytes() // 2**20,
        memory_limited=allowance.total_memory_bytes() < psutil.virtual_memory().total,
        governor=read("sys/devices/system/cpu/cpu0/cpufreq/scaling_governor"),
        power_mode=read("var/lib/nvpmodel/status"),
        system=f"{platform.system()} {platform.release()}",
        gpus=[gpu.describe() for gpu in visible_gpus()],
        emulated=emulated(),
        confinement=prove(),
    )
