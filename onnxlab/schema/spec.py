"""What to measure. One model stands behind REST, the command's flags and spec files."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    ValidationError,
    model_validator,
)

from onnxlab.errors import InputError, choices_hint, describe_invalid
from onnxlab.providers.catalog import provider_named, short_name
from onnxlab.schema.config import AXES, Copies, Level
from onnxlab.schema.document import Strict
from onnxlab.schema.load_spec import Load
from onnxlab.schema.options import ProviderOptions, SessionOptions, require_known_options
from onnxlab.schema.quality import MetricName
from onnxlab.schema.releases import TypedRelease
from onnxlab.schema.runtimes import KEPT_VERSION, split_kept_name
from onnxlab.schema.spec_values import (
    MAX_CELLS,
    Amount,
    Increase,
    Items,
    Loss,
    Percent,
    Several,
    Shapes,
    Share,
    Size,
    Threads,
    Tokens,
    as_list,
    not_bool,
    unique,
    word,
)
from onnxlab.schema.targets import Target, matches

Effort = Literal["quick", "normal", "thorough"]
Priority = Literal["gate", "sweep"]
Objective = Literal["latency", "throughput", "memory", "cost"]
VariantKind = Literal[
    "simplified", "fixed", "float16", "int8-dynamic", "int8-static", "int8-mixed", "int4"
]
USUAL_VARIANTS: tuple[VariantKind, ...] = get_args(VariantKind)[:-2]
"""What `variants = true` stands for. `int8-mixed` comes of a search, and `int4` is for decoders."""
INT8_VARIANTS: tuple[VariantKind, ...] = ("int8-dynamic", "int8-static")
BENCH_LEVELS: tuple[Level, ...] = ("disable", "basic", "extended", "all")
COMPARISON_LEVELS: tuple[Level, ...] = ("all",)

MAX_NEW_TOKENS = 4096
DEFAULT_WAIT_S = 1800
"""How long to wait for a lock or a host, unless a spec's `wait_s` says otherwise."""

RUNTIME_NAME = re.compile(r"[a-z0-9][a-z0-9._-]{0,39}")


def _as_kinds(value: Any) -> Any:
    """Take true for all of them."""
    if value is True or word(value) in ("all", "true"):
        return USUAL_VARIANTS
    return [] if value is False else as_list(value)


def _runtime_name(name: str) -> str:
    own, version = split_kept_name(name)
    if not (RUNTIME_NAME.fullmatch(own) and (version is None or KEPT_VERSION.fullmatch(version))):
        raise ValueError(f"{name[:60]!r} is not a runtime's name; `onnxlab runtime list` has them")
    return name


def _by_tracked_metric(given: dict[str, float]) -> dict[str, float]:
    from onnxlab.schema.metrics import TRACKED_METRICS  # It needs the results, which need this.

    limits: dict[str, float] = {}
    for name, percent in given.items():
        key = re.sub(r"[ -]", "_", word(name))
        if key not in TRACKED_METRICS:
            hint = choices_hint(key, TRACKED_METRICS, "metrics")
            raise ValueError(f"no limit can be set on the increase of {name[:60]!r}. {hint}")
        limits[key] = percent
    return limits


Targets = Annotated[
    list[Target],
    Field(max_length=64),
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
]


Variants = Annotated[
    list[Annotated[VariantKind, BeforeValidator(word)]],
    BeforeValidator(_as_kinds),
    AfterValidator(unique),
]


class Limits(Strict):
    """What one probe may use before its cell fails."""

    timeout_s: Annotated[float, BeforeValidator(not_bool)] = Field(default=300, gt=0, le=86_400)
    """Seconds for loading the model, and again for one inference."""
    memory_mb: int | None = Field(default=None, ge=64, lt=2**40)
    """Resident memory in MiB. Default, and at most: 90% of what the host has free."""


_BUDGET_SCOPE = {"on", "provider", "scenario"}


class Budget(Strict):
    """Absolute limits for the cells that match. One fails when its whole interval is over it."""

    p50_ms: Amount | None = None
    """The highest median latency."""
    p99_ms: Amount | None = None
    """The highest 99th percentile of the latency."""
    memory_mb: Amount | None = None
    """The highest peak memory in MiB, which includes Python and onnxruntime."""
    load_ms: Amount | None = None
    """The longest time to load the model."""
    ttft_ms: Amount | None = None
    """The longest median time to a generation's first token."""
    token_ms: Amount | None = None
    """The longest median time for each later token. 20 stands for 50 tokens a second."""
    real_time_factor: Amount | None = None
    """The highest ratio of a speech model's time to the length of its sound."""
    on: Targets = Field(default_factory=list)
    """The hosts to which the budget applies. Default: every host."""
    provider: Annotated[str, AfterValidator(short_name)] | None = None
    """The provider to which it applies. Default: every provider."""
    scenario: str | None = None
    """The scenario to which it applies. Default: every scenario."""

    @property
    def limits(self) -> dict[str, float]:
        return self.model_dump(exclude=_BUDGET_SCOPE, exclude_none=True)

    def covers_host(self, host_traits: Mapping[str, str]) -> bool:
        return not self.on or any(matches(target, host_traits) for target in self.on)

    def covers_cell(self, provider: str, scenario: str) -> bool:
        return self.provider in (None, provider) and self.scenario in (None, scenario)

    @model_validator(mode="after")
    def _require_a_limit(self) -> Self:
        if not self.limits:
            *others, last = (key for key in Budget.model_fields if key not in _BUDGET_SCOPE)
            raise ValueError(f"give at least one of {', '.join(others)} and {last}")
        return self


def tightest(budgets: Iterable[Budget]) -> dict[str, float]:
    """The lowest limit for each key that has one."""
    limits = sorted((pair for budget in budgets for pair in budget.limits.items()), reverse=True)
    return dict(limits)


Budgets = Annotated[
    list[Budget],
    Field(max_length=64),
    BeforeValidator(lambda value: [value] if isinstance(value, Mapping) else value),
]


class Spec(Strict):
    """What to measure. Every combination of the lists' values is one cell. Null means the
    default."""

    format: Literal[1] = 1
    """The version of this document's format."""
    runtimes: (
        Several[Annotated[str, BeforeValidator(word), AfterValidator(_runtime_name)]] | None
    ) = None
    """The runtimes, by name. Default: for each provider, the host's first runtime that runs it."""
    providers: Several[Annotated[str, AfterValidator(short_name)]] | None = None
    """The execution providers, such as `cpu` or `cuda`. Default: all that work on the host."""
    levels: Several[Annotated[Level, BeforeValidator(word)]] | None = None
    """Graph optimization levels. Default: all but layout for a benchmark, else `all`."""
    threads: Several[Threads] | None = None
    """Intra-op threads. Default: the physical cores that the worker may use."""
    copies: Several[Annotated[Copies, BeforeValidator(word)]] | None = None
    """Whether copying tensors to and from the device is timed. Default: both ways on NVIDIA's
    providers and WebGPU, and `included` on the others."""
    gpus: Several[Annotated[int, Field(ge=0, le=999), BeforeValidator(not_bool)]] | None = None
    """The GPUs for NVIDIA's providers, by their numbers on the host. Default: one of each kind that
    the targets select."""
    provider_options: ProviderOptions = Field(default_factory=dict)
    """Options for each provider, by its name. None may name a file or a library."""
    session_options: SessionOptions = Field(default_factory=dict)
    """onnxruntime's session settings and configuration keys, for every cell."""
    dims: dict[str, Several[Size]] = Field(default_factory=dict)
    """Sizes for named free axes."""
    shapes: dict[str, Shapes] = Field(default_factory=dict)
    """Whole shapes, by input name."""
    values: dict[str, Items] = Field(default_factory=dict)
    """By input name: elements that are repeated to fill it, or a range such as `0..99`."""
    prompt_tokens: Several[Tokens] | None = None
    """For a model that generates: the lengths of its prompts. Default: a short and a long one."""
    new_tokens: Annotated[Tokens, Field(le=MAX_NEW_TOKENS)] | None = None
    """How many tokens it generates from each. Default: 128, or fewer in a small context."""
    batches: Several[Annotated[Tokens, Field(le=1024)]] | None = None
    """How many sequences it generates at once. Default: one."""
    chunk_ms: Amount | None = None
    """For a streaming model: how much new sound one call takes. Default: a guess from its input."""
    effort: Annotated[Effort, BeforeValidator(word)] = "normal"
    """How much time to spend on narrowing the intervals."""
    threshold_pct: Percent = 2
    """Differences smaller than this many percent count as none."""
    profile: bool = False
    """Also profile each cell, in a session of its own."""
    variants: Variants = Field(default_factory=list)
    """Other forms of the model that a benchmark or a tuning builds and measures. True: all."""
    load: Load | None = None
    """Load tests, which a benchmark runs after its rounds."""
    objective: Annotated[Objective, BeforeValidator(word)] = "latency"
    """What a tuning seeks the best of."""
    good: TypedRelease | None = None
    """For a bisection: the release of onnxruntime on which the model is fast, such as `1.24`."""
    bad: TypedRelease | None = None
    """For a bisection: the later release on which it is slow."""
    limits: Limits = Field(default_factory=Limits)
    """How much time and memory one cell may use."""
    on: Targets = Field(default_factory=list)
    """The hosts to measure on. Each pool with a host that matches gets a job. Default: every pool
    that is online."""
    priority: Annotated[Priority, BeforeValidator(word)] = "sweep"
    """A gate goes ahead of every sweep, and a running sweep yields to it between rounds."""
    wait_s: Annotated[float, BeforeValidator(not_bool)] = Field(
        default=DEFAULT_WAIT_S, gt=0, le=30 * 86_400
    )
    """A job fails once anything but its turn has kept it waiting for this long: offline hosts, the
    broker, or another measurement on its machine."""
    advisory: Targets = Field(default_factory=list)
    """Hosts that a gate measures if they are online, and that never decide it."""
    budgets: Budgets = Field(default_factory=list)
    """Absolute limits that a gate or a tuning holds the results to."""
    max_drift: Share | None = None
    """The largest relative difference between the two models' outputs. Default: any."""
    max_loss: Loss | None = None
    """The quality that may be lost against the base, such as one point of accuracy for `1%`."""
    metric: Several[Annotated[MetricName, BeforeValidator(word)]] | None = None
    """The metrics of quality. Default: those that suit the outputs and the labels."""
    dataset: Annotated[str, Field(max_length=200), BeforeValidator(word)] | None = None
    """The name of a stored data set, which is fed unless the request has samples of its own."""
    max_increase_pct: Annotated[dict[str, Increase], AfterValidator(_by_tracked_metric)] = Field(
        default_factory=dict
    )
    """By how many percent `peak_memory`, `load_time` or `file_size` may exceed the base's before a
    gate fails. Default: by any."""
    pinned_threshold_pct: Percent | None = None
    """The threshold against a pinned version. Default: `threshold_pct`."""
    strict: bool = False
    """Whether an undecided gate has the exit status 1, and a tuning recommends only what is shown
    to be within `max_loss`."""

    @model_validator(mode="before")
    @classmethod
    def _refuse_stray_load_keys(cls, data: Any) -> Any:
        for key in data if isinstance(data, Mapping) else ():
            if key in Load.model_fields:
                also = ", or under `budgets`" * (key in Budget.model_fields)
                raise ValueError(f"the key {key!r} belongs under `load`{also}")
        return data

    def excess_of_cells(self, default_levels: tuple[Level, ...]) -> str | None:
        """Say by how much the spec is over the limit on cells, or return None if it is not."""
        axes = {axis.field: getattr(self, axis.spec_key) for axis in AXES}
        axes["provider"] = self.providers or self.provider_options
        axes["level"] = self.levels or default_levels
        cells = math.prod(len(each) for each in (*axes.values(), *self.dims.values()) if each)
        cells *= max((len(shapes) for shapes in self.shapes.values()), default=1)
        cells *= len(self.prompt_tokens or [0]) * len(self.batches or [0])
        too_many = f"it asks for {cells} cells and the limit is {MAX_CELLS}; split it up"
        return too_many if cells > MAX_CELLS else None

    def variants_to_build(self, *, tuning: bool) -> list[VariantKind]:
        """Return the variants that were named, and those that `max_loss` implies."""
        if self.max_loss is None:
            return self.variants
        kinds: list[VariantKind] = self.variants or (["float16", *INT8_VARIANTS] if tuning else [])
        mixed: list[VariantKind] = ["int8-mixed"] if set(kinds) & set(INT8_VARIANTS) else []
        return unique(kinds + mixed)

    def variants_of_generators(self, *, tuning: bool) -> list[VariantKind]:
        """Return what a model that generates gets on top, where the choice is left to onnxlab."""
        implied = tuning and self.max_loss is not None and not self.variants
        return ["int4"] if implied or tuple(self.variants) == USUAL_VARIANTS else []

    def default_levels(self, *, comparing: bool) -> tuple[Level, ...]:
        """Return the levels for a spec that names none. Only a plain benchmark has several."""
        return COMPARISON_LEVELS if comparing or self.variants or self.load else BENCH_LEVELS

    @model_validator(mode="after")
    def _bound_cells(self) -> Self:
        """Check the limit on cells, with the fewest levels. `refuse_unsuited` knows the kind."""
        if excess := self.excess_of_cells(COMPARISON_LEVELS):
            raise ValueError(excess)
        if len({len(shapes) for shapes in self.shapes.values()} - {1}) > 1:
            raise ValueError("shapes are swept together, so give each input one or equally many")
        return self

    @model_validator(mode="after")
    def _refuse_idle_options(self) -> Self:
        for provider in self.provider_options:
            if self.providers and provider not in self.providers:
                raise ValueError(f"it has options for {provider}, which is not among its providers")
        return self

    @model_validator(mode="after")
    def _refuse_idle_gpus(self) -> Self:
        if not self.gpus:
            return self
        if self.providers and not any(provider_named(p).on_nvidia_gpu for p in self.providers):
            raise ValueError("it lists GPUs, and none of its providers is NVIDIA's")
        for name, options in self.provider_options.items():
            is_set = provider_named(name).on_nvidia_gpu and "device_id" in options
            if is_set and self.gpus != [int(options["device_id"])]:
                raise ValueError(f"it lists other GPUs than {name}.device_id; give only the list")
        return self


GivenSpec = Annotated[Spec, PlainSerializer(lambda spec: spec.model_dump(exclude_unset=True))]
"""A spec that is sent with only the keys that were given, so that it can override another."""


def parse_spec(data: object) -> Spec:
    """Read a spec that a user has given. A stored one is read with `Spec.model_validate`."""
    try:
        spec = Spec.model_validate(data)
    except ValidationError as error:
        message = f"The spec is not valid: {describe_invalid(error.errors()).rstrip('.')}."
        raise InputError("invalid_spec", message, "docs/usage.md describes every key.") from error
    require_known_options(spec.provider_options)
    return spec


def laid_over(under: Any, over: dict[str, Any]) -> Any:
    """Merge two specs, given as data. Tables merge too: `--dim a=1` leaves other dims alone."""
    given = {key: value for key, value in over.items() if value not in (None, [], {})}
    if not isinstance(under, dict):
        return given or under
    return under | {
        key: laid_over(under.get(key), value) if isinstance(value, dict) else value
        for key, value in given.items()
    }


def overridden(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    """Lay a check's keys over a policy's or a suite's. Budgets add up, so naming one drops none."""
    budgets = [*under.get("budgets", ()), *over.get("budgets", ())]
    return dict(laid_over(under, over | {"budgets": budgets}))
