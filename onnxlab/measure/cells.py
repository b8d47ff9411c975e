"""A spec, resolved for one host: no default is left for the worker to decide."""

from onnxlab.document import Document
from onnxlab.hardware.profile import HostProfile
from onnxlab.results import RuntimeInfo
from onnxlab.spec import BENCH_LEVELS, Effort, Level, Spec


class Setting(Document):
    """With a scenario of the input plan, it makes a cell."""

    runtime: str
    provider: str
    level: Level
    threads: int


class Order(Document):
    settings: list[Setting]
    dims: dict[str, list[int]]
    shapes: dict[str, list[tuple[int, ...]]]
    values: dict[str, list[bool | int | float | str]]
    effort: Effort
    threshold_pct: float
    timeout_s: float
    memory_mb: int | None


def _runtime_for(provider: str, runtimes: list[RuntimeInfo]) -> str:
    """The first that runs the provider; failing that, one that can say why it does not."""
    best = max(runtimes, key=lambda r: (provider in r.providers, provider in r.broken_providers))
    return best.name


def resolve(spec: Spec, profile: HostProfile, runtimes: list[RuntimeInfo]) -> Order:
    working = dict.fromkeys(provider for runtime in runtimes for provider in runtime.providers)
    settings = [
        Setting(runtime=_runtime_for(name, runtimes), provider=name, level=level, threads=threads)
        for name in spec.providers or working
        for level in spec.levels or BENCH_LEVELS
        for threads in spec.threads or [profile.default_threads]
    ]
    return Order(
        settings=settings,
        dims=spec.dims,
        shapes=spec.shapes,
        values=spec.values,
        effort=spec.effort,
        threshold_pct=spec.threshold_pct,
        timeout_s=spec.limits.timeout_s,
        memory_mb=spec.limits.memory_mb,
    )
