"""The job request: a spec that is resolved for one host, so that its worker decides nothing."""

import itertools
from collections.abc import Sequence
from typing import Any

from pydantic import Field

from onnxlab.providers.catalog import CPU, provider_named
from onnxlab.schema.bisection import BisectionRequest
from onnxlab.schema.config import LEVELS, OPTIONAL_AXES, Config, Copies, Level
from onnxlab.schema.document import Document
from onnxlab.schema.host_profile import HostProfile
from onnxlab.schema.load_spec import Load
from onnxlab.schema.quality import MetricName
from onnxlab.schema.results import ReferenceSide
from onnxlab.schema.runtimes import RuntimeInfo, split_kept_name
from onnxlab.schema.spec import COMPARISON_LEVELS, DEFAULT_WAIT_S, Effort, Spec, VariantKind
from onnxlab.schema.tuning import Goal


class ReferenceTerms(Document):
    """How the candidate is compared with one reference version."""

    threshold_pct: float
    """Changes smaller than this count as none."""
    decides: bool = True
    """Whether rounds are added until there is a verdict against this reference."""
    runtime: str | None = None
    """The runtime that the reference runs on. Default: the candidate's."""


class ComparisonRequest(Document):
    """The part of a job request that makes it a comparison."""

    rivals: dict[ReferenceSide, ReferenceTerms]
    """The reference versions. There is none if a name has no baseline yet."""
    jobs: int = 1
    """How many jobs share the run's risk of a false verdict, this one included."""
    allowed_pct: dict[str, float] = Field(default_factory=dict)
    """By the name of a cell, an accepted slowdown. Rounds go on until a change is known to be
    within it or beyond it. For another metric than the latency, `#` and its key follow the name."""
    max_increase_pct: dict[str, float] = Field(default_factory=dict)
    """The thresholds of the metrics whose verdicts are waited for, besides the latency's."""
    has_budgets: bool = False
    """Whether there are budgets, whose intervals take more rounds than a clear verdict does."""
    needs_p99: bool = False
    """Whether a budget limits p99, so that there must be enough timings to check it."""
    limit_s: float | None = None
    """The seconds within which the comparison must end, with the evidence that it has by then. It
    does not look for the causes of a change. Null leaves the time to the effort."""


class JobRequest(Document):
    """All that a host is asked to measure in one job."""

    settings: list[Config]
    """The configurations to measure or, in a tuning, those that the search starts from."""
    dims: dict[str, list[int]]
    """The sizes of named free axes."""
    shapes: dict[str, list[tuple[int, ...]]]
    """Whole shapes, by input name."""
    values: dict[str, list[bool | int | float | str]]
    """By input name, the elements that are repeated to fill it."""
    prompt_tokens: list[int] | None = None
    """The lengths of a generation's prompts. Null leaves them to the job."""
    new_tokens: int | None = None
    """How many tokens are generated. Null leaves that to the job."""
    batches: list[int] | None = None
    """How many sequences are generated at once. Null leaves that to the job."""
    chunk_ms: float | None = None
    """How much new sound a streaming model takes in one call. Null leaves that to the job."""
    levels_named: bool = True
    """Whether the spec names levels. If not, a loop is measured at the highest one alone."""
    effort: Effort
    """How much time the measurement may take."""
    threshold_pct: float
    """Differences smaller than this count as none."""
    timeout_s: float
    """How long a probe may take to load the model, and again for one inference."""
    memory_mb: int | None
    """The most resident memory for a probe. Default, and at most: 90% of what the host has free."""
    wait_s: float = DEFAULT_WAIT_S
    """How long to wait for another measurement on the host to end."""
    profile: bool = False
    """Whether each cell is also profiled."""
    variants: list[VariantKind] = Field(default_factory=list)
    """The other forms of the model to build and measure."""
    variants_of_generators: list[VariantKind] = Field(default_factory=list)
    """Further forms, which are built only of a model that generates."""
    max_loss: float | None = None
    """The quality that may be lost against the base."""
    metric: list[MetricName] | None = None
    """The metrics of quality. Null leaves them to the job."""
    load: Load | None = None
    """The load tests to run after the rounds."""
    contest: ComparisonRequest | None = None
    """What the model is compared with. Null unless the job is a comparison."""
    tuning: Goal | None = None
    """What the model is tuned for. Null unless the job is a tuning."""
    bisection: BisectionRequest | None = None
    """Which releases are searched. Null unless the job is a bisection."""


def _runtime_for(provider: str, runtimes: list[RuntimeInfo]) -> str:
    """Return the first runtime that runs a provider, or else one that can say why it does not."""
    best = max(runtimes, key=lambda r: (provider in r.providers, provider in r.broken_providers))
    return best.name


def _runtimes_and_providers(spec: Spec, runtimes: list[RuntimeInfo]) -> list[tuple[str, str]]:
    """Return the pairs of a runtime and a provider that a spec asks for.

    Whatever the spec names is among them even if the host lacks it, so that a result says so.
    """
    working = {runtime.name: runtime.providers for runtime in runtimes}
    if spec.runtimes:
        pairs = [
            (runtime, provider)
            for runtime in spec.runtimes
            for provider in spec.providers or working.get(split_kept_name(runtime)[0]) or [CPU]
        ]
        lacking = [name for name in spec.provider_options if all(name != p for _, p in pairs)]
        return pairs + [(spec.runtimes[0], name) for name in lacking]
    every = [*(name for names in working.values() for name in names), *spec.provider_options]
    return [(_runtime_for(name, runtimes), name) for name in spec.providers or dict.fromkeys(every)]


def _default_copies(runtime: str, provider: str, runtimes: list[RuntimeInfo]) -> list[Copies]:
    works = any(each.name == runtime and provider in each.providers for each in runtimes)
    both = works and provider_named(provider).has_device_memory
    return ["included", "excluded"] if both else ["included"]


def _default_levels(spec: Spec, provider: str, *, comparing: bool) -> Sequence[Level]:
    """A provider that optimizes the graph itself gets one level, since each costs a build."""
    sweeps = provider_named(provider).tuning.searches_threads_and_levels
    return spec.default_levels(comparing=comparing) if sweeps else COMPARISON_LEVELS


def _optional_combinations(spec: Spec) -> list[dict[str, Any]]:
    """Return every combination of the values that a spec gives for the optional axes."""
    given = {axis.field: getattr(spec, axis.spec_key) or [None] for axis in OPTIONAL_AXES}
    return [dict(zip(given, each, strict=True)) for each in itertools.product(*given.values())]


def resolve_request(
    spec: Spec,
    profile: HostProfile,
    runtimes: list[RuntimeInfo],
    comparison: ComparisonRequest | None = None,
) -> JobRequest:
    """Return the request for a benchmark or a comparison, with the host's defaults filled in."""
    pairs = _runtimes_and_providers(spec, runtimes)
    if comparison and (old := {terms.runtime for terms in comparison.rivals.values()} - {None}):
        # Every provider of the old runtime, since one that the new runtime lacks is a loss.
        providers = dict.fromkeys(provider for runtime, provider in pairs if runtime in old)
        pairs = [(new, name) for new in spec.runtimes or () if new not in old for name in providers]
    configs = [
        Config(
            runtime=runtime,
            provider=name,
            level=level,
            threads=threads,
            copies=copies,
            provider_options=options,
            session_options={**provider_named(name).session_options, **spec.session_options},
            **optional,
        )
        for runtime, name in pairs
        for level in spec.levels or _default_levels(spec, name, comparing=bool(comparison))
        for threads in spec.threads or [profile.default_threads]
        for options in provider_named(name).option_sets(
            threads, spec.provider_options.get(name, {}), sweep=not comparison
        )
        for copies in spec.copies
        or (["included"] if spec.load else _default_copies(runtime, name, runtimes))
        for optional in _optional_combinations(spec)
    ]
    return JobRequest(
        settings=configs,
        dims=spec.dims,
        shapes=spec.shapes,
        values=spec.values,
        prompt_tokens=spec.prompt_tokens,
        new_tokens=spec.new_tokens,
        batches=spec.batches,
        chunk_ms=spec.chunk_ms,
        levels_named=bool(spec.levels),
        effort=spec.effort,
        threshold_pct=spec.threshold_pct,
        timeout_s=spec.limits.timeout_s,
        memory_mb=spec.limits.memory_mb,
        wait_s=spec.wait_s,
        profile=spec.profile,
        variants=spec.variants_to_build(tuning=False),
        variants_of_generators=spec.variants_of_generators(tuning=False),
        max_loss=spec.max_loss,
        metric=spec.metric,
        load=spec.load,
        contest=comparison,
    )


def resolve_bisection(spec: Spec, profile: HostProfile, runtimes: list[RuntimeInfo]) -> JobRequest:
    """Return the request for a bisection, whose configurations are measured on every release."""
    on_one = {
        "runtimes": spec.runtimes and spec.runtimes[-1:],
        "providers": spec.providers or (None if spec.runtimes else [CPU]),
    }
    as_compared = ComparisonRequest(rivals={})
    request = resolve_request(spec.model_copy(update=on_one), profile, runtimes, as_compared)
    request.contest, request.profile, request.variants = None, False, []
    request.bisection = BisectionRequest(good=spec.good, bad=spec.bad, runtimes=spec.runtimes or [])
    return request


def resolve_tuning(
    spec: Spec, profile: HostProfile, runtimes: list[RuntimeInfo], goal: Goal
) -> JobRequest:
    """Return the request for a tuning, whose configurations are where its search starts.

    The search varies the level and the threads itself, so each start has the highest of both. The
    other axes are not searched: each combination of their values is a start of its own.
    """
    start: dict[str, object] = {
        "levels": [max(spec.levels or LEVELS, key=LEVELS.index)],
        "threads": spec.threads and [max(spec.threads)],
        "copies": spec.copies or ["included"],
    }
    request = resolve_request(spec.model_copy(update=start), profile, runtimes)
    request.variants = spec.variants_to_build(tuning=True)
    request.variants_of_generators = spec.variants_of_generators(tuning=True)
    request.tuning = goal
    return request
