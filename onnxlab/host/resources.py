"""How much of the machine this process may use. onnxruntime itself ignores affinity and quotas."""

import math
import os
from pathlib import Path

import psutil

from onnxlab.host.system_files import read, read_fields, read_number

_CPU = "sys/devices/system/cpu/cpu"
_SAME_KIND = 0.9
"""Cores of one kind differ a little in their highest clock."""


def _cgroups(controller: str) -> list[Path]:
    """Return this process's cgroups (v1 and v2) and their ancestors, since any may set a limit."""
    folders = []
    for line in (read("proc/self/cgroup") or "").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            folders += [Path("sys/fs/cgroup", controllers, part) for part in (own, *own.parents)]
    return folders


def cpu_quota() -> float | None:
    """Return the tightest cgroup quota, in CPUs, or None if there is none."""
    quotas = []
    for folder in _cgroups("cpu"):
        old = f"{read(folder / 'cpu.cfs_quota_us')} {read(folder / 'cpu.cfs_period_us')}"
        quota, period = (read(folder / "cpu.max") or old).split()
        if quota.isdigit():
            quotas.append(int(quota) / int(period))
    return min(quotas, default=None)


def allowed_cpus() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def usable_cpus() -> int:
    """Count the CPUs that can run at once. A quota is rounded down, so as not to be throttled."""
    return max(1, math.floor(min(len(allowed_cpus()), cpu_quota() or math.inf)))


def _count_cores(cpus: set[int]) -> int:
    return len({read(f"{_CPU}{cpu}/topology/thread_siblings_list") or cpu for cpu in cpus})


def default_threads() -> int:
    """Count the usable physical cores. A second hardware thread adds noise and little speed."""
    cores = _count_cores(allowed_cpus())
    return min(cores, psutil.cpu_count(logical=False) or cores, usable_cpus())


def _capacities() -> dict[int, int]:
    """Return each allowed CPU's speed, on a scale of the kernel's. 0 where it does not tell."""
    if not (listed := read("sys/devices/cpu_core/cpus")):  # Intel's performance cores.
        return {cpu: read_number(f"{_CPU}{cpu}/cpu_capacity") or 0 for cpu in allowed_cpus()}
    spans = [[int(end) for end in span.split("-")] for span in listed.split(",")]
    return {cpu: any(span[0] <= cpu <= span[-1] for span in spans) for cpu in allowed_cpus()}


def fastest_cpus(threads: int) -> set[int] | None:
    """Return the CPUs of the fastest kinds that together have a core for each thread.

    Return None if that takes all CPUs, as it does unless there are performance and efficiency
    cores. A figure that mixed the two kinds by chance would describe neither.
    """
    capacities = _capacities()
    for capacity in sorted(set(capacities.values()), reverse=True):
        cpus = {cpu for cpu, each in capacities.items() if each >= _SAME_KIND * capacity}
        if len(cpus) < len(capacities) and _count_cores(cpus) >= threads:
            return cpus
    return None


def _memory_limits() -> dict[Path, int]:
    limits = {
        folder: read_number(folder / "memory.max") or read_number(folder / "memory.limit_in_bytes")
        for folder in _cgroups("memory")
    }
    return {folder: limit for folder, limit in limits.items() if limit}


def total_memory_bytes() -> int:
    return min([psutil.virtual_memory().total, *_memory_limits().values()])


def free_memory_bytes() -> int:
    """Return the memory left within all limits. The file cache counts as free, as it gives way."""
    free = [psutil.virtual_memory().available]
    for folder, limit in _memory_limits().items():
        usage = read_fields(folder / "memory.stat")
        free.append(limit - int(usage.get("anon") or usage.get("total_rss") or 0))
    return min(free)
