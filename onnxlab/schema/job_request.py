"""A spec, resolved for one host: no default is left for the worker to decide."""

import itertools
from typing import Any

from pydantic import Field

from onnxlab.providers.names import CPU, provider_named
from onnxlab.schema.config import LEVELS, OPTIONAL_AXES, Config, Copies
from onnxlab.schema.document import Document
from onnxlab.schema.host_profile import HostProfile
from onnxlab.schema.load_spec import Load
from onnxlab.schema.results import RivalSide, RuntimeInfo
from onnxlab.schema.spec import DEFAULT_WAIT_S, Effort, Spec, VariantKind
from onnxlab.schema.tuning import Goal


class Terms(Document):
    """How the candidate is held against one rival."""

    threshold_pct: float
    decides: bool = True
    """If not, no round is added for its sake."""
    runtime: str | None = None
    """Default: the candidate's."""


class Contest(Document):
    rivals: dict[RivalSide, Terms]
    """Empty if there is no baseline yet."""
    jobs: int = 1
    """How many like this one share the run's risk of a false verdict."""
    allowed_pct: dict[str, float] = Field(default_factory=dict)
    """By `Result.cell`: an accepted slowdown, which the evidence must also be held against."""
    needs_p99: bool = False


class Order(Document):
    settings: list[Config]
    dims: dict[str, list[int]]
    shapes: dict[str, list[tuple[int, ...]]]
    values: dict[str, list[bool | int | float | str]]
    effort: Effort
    threshold_pct: float
    timeout_s: float
    memory_mb: int | None
    wait_s: float = DEFAULT_WAIT_S
    """For another measurement on the host to end."""
    profile: bool = False
    variants: list[VariantKind] = Field(default_factory=list)
    load: Load | None = None
    contest: Contest | None = None
    tuning: Goal | None = None
    """Both are null for a benchmark."""


def _runtime_for(provider: str, runtimes: list[RuntimeInfo]) -> str:
    """The first that runs the provider; failing that, one that can say why it does not."""
    best = max(runtimes, key=lambda r: (provider in r.providers, provider in r.broken_providers))
    return best.name


def _pairs(spec: Spec, runtimes: list[RuntimeInfo]) -> list[tuple[str, str]]:
    """Runtimes with providers. Whatever the spec names is among them, to be measured or to say why
    it cannot be."""
    working = {runtime.name: runtime.providers for runtime in runtimes}
    if spec.runtimes:
        pairs = [
            (runtime, provider)
            for runtime in spec.runtimes
            for provider in spec.providers or working.get(runtime) or [CPU]
        ]
        lacking = [name for name in spec.provider_options if all(name != p for _, p in pairs)]
        return pairs + [(spec.runtimes[0], name) for name in lacking]
    every = [*(name for names in working.values() for name in names), *spec.provider_options]
    return [(_runtime_for(name, runtimes), name) for name in spec.providers or dict.fromkeys(every)]


def _default_copies(runtime: str, provider: str, runtimes: list[RuntimeInfo]) -> list[Copies]:
    works = any(each.name == runtime and provider in each.providers for each in runtimes)
    both = works and provider_named(provider).has_device_memory
    return ["included", "excluded"] if both else ["included"]


def _optional_combinations(spec: Spec) -> list[dict[str, Any]]:
    """Every combination of the values that a spec gives for the optional axes."""
    given = {axis.field: getattr(spec, axis.spec_key) or [None] for axis in OPTIONAL_AXES}
    return [dict(zip(given, each, strict=True)) for each in itertools.product(*given.values())]


def resolve(
    spec: Spec, profile: HostProfile, runtimes: list[RuntimeInfo], contest: Contest | None = None
) -> Order:
    pairs = _pairs(spec, runtimes)
    if contest and (old := {terms.runtime for terms in contest.rivals.values()} - {None}):
        # Every provider of the old runtime, since one that the new runtime lacks is a loss.
        providers = dict.fromkeys(provider for runtime, provider in pairs if runtime in old)
        pairs = [(new, name) for new in spec.runtimes or () if new not in old for name in providers]
    settings = [
        Config(
            runtime=runtime,
            provider=name,
            level=level,
            threads=threads,
            copies=copies,
            provider_options=provider_named(name).pinned_options(threads)
            | spec.provider_options.get(name, {}),
            session_options={**provider_named(name).session_options, **spec.session_options},
            **optional,
        )
        for runtime, name in pairs
        for level in spec.levels or spec.default_levels(comparing=bool(contest))
        for threads in spec.threads or [profile.default_threads]
        for copies in spec.copies
        or (["included"] if spec.load else _default_copies(runtime, name, runtimes))
        for optional in _optional_combinations(spec)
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
        wait_s=spec.wait_s,
        profile=spec.profile,
        variants=spec.variants,
        load=spec.load,
        contest=contest,
    )


def resolve_tuning(
    spec: Spec, profile: HostProfile, runtimes: list[RuntimeInfo], goal: Goal
) -> Order:
    """One setting for each runtime and provider, from which the search starts."""
    start: dict[str, object] = {
        "levels": [max(spec.levels or LEVELS, key=LEVELS.index)],
        "threads": spec.threads and [max(spec.threads)],
        "copies": spec.copies or ["included"],
    }
    order = resolve(spec.model_copy(update=start), profile, runtimes)
    return order.model_copy(update={"tuning": goal})
