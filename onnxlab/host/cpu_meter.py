"""The CPU's energy counters and temperature, where the host exposes them."""

from dataclasses import dataclass

from onnxlab.host.system_files import find, read, read_number

_CPU_SENSORS = ("coretemp", "k10temp", "zenpower", "cpu", "soc", "x86_pkg_temp")


@dataclass(frozen=True)
class EnergyCounter:
    """One reading of a CPU package's energy counter (RAPL)."""

    microjoules: int
    wraps_at: int


def read_energy() -> list[EnergyCounter]:
    """Read the counter of each CPU package. Usually only root may, and others get none."""
    # AMD's counters go by Intel's name too.
    zones = find("sys/class/powercap/intel-rapl:*")
    packages = (zone for zone in zones if (read(zone / "name") or "").startswith("package"))
    pairs = (
        (read_number(z / "energy_uj"), read_number(z / "max_energy_range_uj")) for z in packages
    )
    return [EnergyCounter(energy, most) for energy, most in pairs if energy is not None and most]


def joules_between(before: list[EnergyCounter], after: list[EnergyCounter]) -> float | None:
    """Return the energy used, or None if the counters stand still, as in some virtual machines."""
    pairs = zip(before, after, strict=False)
    return sum((b.microjoules - a.microjoules) % a.wraps_at for a, b in pairs) / 1e6 or None


def energy_is_locked() -> bool:
    """Return whether the host has energy counters that this user may not read."""
    return bool(find("sys/class/powercap/intel-rapl:*/energy_uj")) and not read_energy()


def temperature_c() -> float | None:
    """Return the reading of the CPU's hottest sensor."""
    named = [(p, p.parent / "name") for p in find("sys/class/hwmon/hwmon*/temp*_input")]
    named += [(p, p.parent / "type") for p in find("sys/class/thermal/thermal_zone*/temp")]
    own = (path for path, name in named if (read(name) or "").lower().startswith(_CPU_SENSORS))
    return max(filter(None, map(read_number, own)), default=0) / 1000 or None
