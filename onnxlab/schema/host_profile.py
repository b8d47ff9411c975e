"""The description of a host that is stored with its results."""

import hashlib
import json

from pydantic import Field

from onnxlab.schema.confinement import Confinement
from onnxlab.schema.document import Document


class Gpu(Document):
    name: str
    memory_mb: int
    driver: str | None = None
    power_limit_w: int | None = None


class Cache(Document):
    level: int
    size_kb: int
    count: int
    """How many of this size the machine has."""


class HostProfile(Document):
    """Of the whole machine, but for what is said to be the worker's."""

    arch: str
    cpu: str
    microarchitecture: str
    instruction_sets: list[str] = Field(default_factory=list)
    """Those that matter to inference."""
    logical_cpus: int
    physical_cores: int | None = None
    caches: list[Cache] = Field(default_factory=list)
    usable_cpus: int
    """Logical CPUs left by the worker's affinity and its cgroup's quota."""
    default_threads: int
    """Physical cores among those."""
    cpu_quota: float | None = None
    """The worker's cgroup's, in CPUs."""
    memory_mb: int
    """What the worker may use."""
    memory_limited: bool = False
    """That is a cgroup's limit."""
    governor: str | None
    power_mode: str | None = None
    """A Jetson's, as nvpmodel set it."""
    system: str
    gpus: list[Gpu] = Field(default_factory=list)
    emulated: bool = False
    confinement: Confinement | None = None
    """The worker's. Null if it is too old to confine anything."""

    @property
    def pool(self) -> str:
        """Equal for hosts whose timings can be compared. It leaves out what changes at a reboot
        or a rename: the name, the clock speed, the kernel and the last megabytes of memory."""
        stable = [self.arch, self.cpu, self.microarchitecture, self.usable_cpus, self.governor]
        stable += [self.default_threads, round(self.memory_mb / 1024), self.emulated]
        stable += sorted(gpu.name for gpu in self.gpus)
        stable += sorted(gpu.power_limit_w for gpu in self.gpus if gpu.power_limit_w)
        stable += [self.power_mode] if self.power_mode else []
        return "v1-" + hashlib.sha256(json.dumps(stable).encode()).hexdigest()[:16]
