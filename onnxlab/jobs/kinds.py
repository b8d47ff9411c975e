"""The table of the kinds of run: how each is admitted, asked of a host, and measured.

The API and the Python functions share it. The API server must not load the measuring code, so this
module only names the functions that measure.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

from onnxlab.errors import InputError
from onnxlab.inputs.overrides import sweep
from onnxlab.inputs.size_limit import check_size
from onnxlab.schema.gpu_choice import on_chosen_gpus, without_gpus
from onnxlab.schema.host_profile import HostProfile
from onnxlab.schema.job_request import (
    ComparisonRequest,
    JobRequest,
    ReferenceTerms,
    resolve_bisection,
    resolve_request,
    resolve_tuning,
)
from onnxlab.schema.metrics import LAB_METRICS
from onnxlab.schema.options import require_known_options
from onnxlab.schema.releases import upper_bound
from onnxlab.schema.results import ReferenceSide
from onnxlab.schema.runs import Kind, old_runtime
from onnxlab.schema.runtimes import RuntimeInfo
from onnxlab.schema.signature import Signature
from onnxlab.schema.spec import Spec
from onnxlab.schema.throughput import Price
from onnxlab.schema.tuning import Goal, several_shapes


@dataclass(frozen=True)
class JobFacts:
    """What a job's request is made from. The defaults are those of a job outside a lab."""

    kind: Kind
    spec: Spec
    profile: HostProfile
    runtimes: list[RuntimeInfo]
    references: Mapping[ReferenceSide, bool] = field(default_factory=dict)
    """For each reference version, whether it is the very model of the candidate."""
    host_traits: Mapping[str, str] = field(default_factory=dict)
    price: Price | None = None
    deciding_jobs: int = 1
    """How many of the run's jobs share its risk of a false verdict."""
    allowed_pct: Mapping[str, float] = field(default_factory=dict)
    """By the name of a cell, the slowdown that has been accepted."""


def _benchmark_request(job: JobFacts) -> JobRequest:
    return resolve_request(job.spec, job.profile, job.runtimes)


def _comparison_request(job: JobFacts) -> JobRequest:
    spec = job.spec

    def terms(side: ReferenceSide, same_model: bool) -> ReferenceTerms:
        own_pct = spec.pinned_threshold_pct if side == "pinned" else None
        return ReferenceTerms(
            threshold_pct=own_pct or spec.threshold_pct,
            decides=not same_model or KINDS[job.kind].judges_same_model,
            runtime=old_runtime(job.kind, spec) if same_model else None,
        )

    comparison = ComparisonRequest(
        rivals={side: terms(side, same) for side, same in job.references.items()},
        jobs=job.deciding_jobs,
        allowed_pct=dict(job.allowed_pct),
        max_increase_pct=spec.max_increase_pct,
        has_budgets=bool(spec.budgets),
        needs_p99=any(budget.p99_ms for budget in spec.budgets),
    )
    return resolve_request(spec, job.profile, job.runtimes, comparison)


def _tuning_request(job: JobFacts) -> JobRequest:
    goal = Goal.of(job.spec, job.host_traits, job.price, job.deciding_jobs)
    return resolve_tuning(job.spec, job.profile, job.runtimes, goal)


def _bisection_request(job: JobFacts) -> JobRequest:
    return resolve_bisection(job.spec, job.profile, job.runtimes)


@dataclass(frozen=True)
class Method:
    """A way to measure a job. Several kinds of run may share one."""

    make_request: Callable[[JobFacts], JobRequest]
    measure: str
    """As `module:name`, the function that takes a `RunningJob` and returns its `Measurement`."""
    request_field: str | None = None
    """The field that only this method's requests fill, by which a worker knows them."""


BENCHMARK = Method(_benchmark_request, "onnxlab.jobs.benchmark:measure_benchmark")
COMPARISON = Method(_comparison_request, "onnxlab.jobs.comparison:measure_comparison", "contest")
TUNING = Method(_tuning_request, "onnxlab.jobs.tuning.job:measure_tuning", "tuning")
BISECTION = Method(_bisection_request, "onnxlab.jobs.bisection.job:measure_bisection", "bisection")


def _refuse_untunable(spec: Spec, shape_sets: int) -> None:
    if len(spec.copies or ()) > 1:
        message = "Times with and without host copies cannot be ranked together."
        raise InputError("invalid_spec", message, "Tune for one: --copies included, or excluded.")
    if shape_sets > 1 and not LAB_METRICS[spec.objective].per_item:
        raise several_shapes()


def require_ends(spec: Spec, _shape_sets: int = 1) -> None:
    """Refuse a bisection unless its spec has two releases in order, or else a list of runtimes."""
    hint = "Give releases such as 1.24 with --good and --bad, or your own builds with --runtime."
    if spec.runtimes and (spec.good or spec.bad):
        message = "A bisection searches either releases or a list of runtimes, and not both."
    elif not (spec.good and spec.bad):
        if len(spec.runtimes or ()) > 1:
            return
        message = "A bisection needs a good release and a bad one."
    elif upper_bound(spec.good) >= upper_bound(spec.bad):
        message = f"The bad release, {spec.bad}, must be later than the good one, {spec.good}."
        hint = "A release without its third number stands for its newest patch."
    else:
        return
    raise InputError("invalid_spec", message, hint)


@dataclass(frozen=True)
class RunKind:
    """A row of `KINDS`."""

    method: Method
    """How it is measured. A run that has reference versions is always measured as a comparison."""
    sweeps_levels: bool = False
    """Whether it measures several optimization levels if the spec names none."""
    runs_load_tests: bool = False
    builds_variants: bool = False
    refuse_more: Callable[[Spec, int], None] | None = None
    """Raises an InputError for what else it cannot do, given the spec and its sets of shapes."""
    gated: bool = False
    """Whether it ends in a gate's outcome. Only then may some of its hosts be advisory."""
    of_version: bool = False
    """Whether it measures a version of a name, and is not a one-off."""
    awaits_offline_pools: bool = False
    """Whether every pool gets a job if the spec names no host, even a pool that is offline."""
    judges_same_model: bool = True
    """Whether to go on until there is a verdict even if both models are the same file."""
    uses_price: bool = False
    """Whether its jobs are told what their pool costs."""


KINDS: dict[Kind, RunKind] = {
    "bench": RunKind(BENCHMARK, sweeps_levels=True, runs_load_tests=True, builds_variants=True),
    "compare": RunKind(COMPARISON, gated=True),
    "check": RunKind(
        COMPARISON, gated=True, of_version=True, awaits_offline_pools=True, judges_same_model=False
    ),
    "watch": RunKind(BENCHMARK, of_version=True),
    "tune": RunKind(
        TUNING,
        sweeps_levels=True,
        builds_variants=True,
        refuse_more=_refuse_untunable,
        uses_price=True,
    ),
    "bisect": RunKind(BISECTION, refuse_more=require_ends),
}
METHODS = {row.method for row in KINDS.values()}


def refuse_unsuited(kind: Kind, spec: Spec) -> None:
    """Refuse a spec that has too many cells for a kind of run, or parts that it would ignore."""
    row = KINDS[kind]
    require_known_options(spec.provider_options)
    if excess := spec.excess_of_cells(spec.default_levels(comparing=not row.sweeps_levels)):
        hint = "Several levels are measured unless the spec names some, as with --level all."
        raise InputError("invalid_spec", f"The spec is not valid: {excess}.", hint)
    if spec.load and not row.runs_load_tests:
        message = "Only a benchmark runs load tests."
        raise InputError("invalid_spec", message, "Take `load` out of the spec, or use bench.")
    if spec.variants and not row.builds_variants:
        hint = "Take `variants` out of the spec. To gate a variant, download it and check that."
        raise InputError("invalid_spec", "Only a benchmark or a tuning builds variants.", hint)


def admit(kind: Kind, spec: Spec, signature: Signature) -> None:
    """Refuse, before anything is queued or run, a spec that does not suit the kind or the model."""
    refuse_unsuited(kind, spec)
    shape_sets = sweep(signature, spec.dims, spec.shapes, spec.values)
    for given in shape_sets:
        check_size(signature, given)
    if refuse_more := KINDS[kind].refuse_more:
        refuse_more(spec, len(shape_sets))


def require_two_runtimes(spec: Spec, hint: str) -> None:
    """Refuse to compare a model with itself, unless the spec names two runtimes for it."""
    if old_runtime("compare", spec) is None:
        message = "A comparison needs two models, or one model and two runtimes."
        raise InputError("nothing_to_compare", message, hint)


def require_price(kind: Kind, spec: Spec, prices: Iterable[Price | None]) -> None:
    """Refuse a run whose objective is a cost, if none of its pools has a price."""
    if KINDS[kind].uses_price and LAB_METRICS[spec.objective].priced and not any(prices):
        message = "None of the hosts has a price, so there is no cost to tune for."
        hint = "Set one with `onnxlab hosts price HOST PRICE`, or tune for throughput."
        raise InputError("no_price", message, hint)


def job_request(job: JobFacts) -> JobRequest:
    """Return what a host is asked to measure, with every default of the spec filled in."""
    method = COMPARISON if job.references else KINDS[job.kind].method
    # Unlike the other axes, GPUs multiply the configurations of only some providers.
    request = method.make_request(replace(job, spec=without_gpus(job.spec, job.runtimes)))
    request.settings = on_chosen_gpus(request.settings, job.spec, job.host_traits, job.profile.gpus)
    return request


def method_of(request: JobRequest) -> Method:
    """Return the method that made a request. A worker is not told the kind of its run."""
    marked = (m for m in METHODS if m.request_field and getattr(request, m.request_field))
    return next(marked, BENCHMARK)
