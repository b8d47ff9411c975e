"""What a tuning is asked for, and what it finds on one pool."""

from collections.abc import Mapping
from typing import Literal, Self

from pydantic import Field

from onnxlab.errors import InputError
from onnxlab.schema.config import Level
from onnxlab.schema.document import Document, Notice
from onnxlab.schema.spec import Budget, Objective, Spec, VariantKind
from onnxlab.schema.throughput import Price

TuningOutcome = Literal["better", "defaults", "needed", "none"]
"""`better`: the winner beat the defaults. `defaults`: nothing was shown to. `needed`: the defaults
are wrong or miss a budget, and the winner does not. `none`: nothing can be recommended."""
Fitness = Literal["fit", "unsure", "over_budget", "wrong", "failed"]
"""`unsure`: the samples leave open whether it keeps a budget."""
RULED_OUT: tuple[Fitness, ...] = ("wrong", "failed")


class Goal(Document):
    """The part of an order that makes it a tuning."""

    objective: Objective
    levels: list[Level] | None = None
    threads: list[int] | None = None
    """Both null if the spec leaves them to the search."""
    budgets: list[Budget] = Field(default_factory=list)
    """Those that apply to the host."""
    max_drift: float | None = None
    hourly_price: float | None = None
    priced_host: str | None = None
    jobs: int = 1
    """How many like this one share the run's risk of a false verdict."""

    @classmethod
    def of(
        cls, spec: Spec, host_traits: Mapping[str, str], price: Price | None = None, jobs: int = 1
    ) -> Self:
        return cls(
            objective=spec.objective,
            levels=spec.levels,
            threads=spec.threads,
            budgets=[each for each in spec.budgets if each.covers_host(host_traits)],
            max_drift=spec.max_drift,
            hourly_price=price.hourly if price else None,
            priced_host=price.host if price else None,
            jobs=jobs,
        )


class Appraisal(Document):
    changes: list[str]
    """From the defaults, in words."""
    batch: int = 1
    """Items in one inference."""
    fitness: Fitness
    why: str = ""
    """Unless it is fit."""


class Trial(Appraisal):
    """What the search saw of a configuration. Its figures are too rough to report as results."""

    runtime: str
    provider: str
    variant: VariantKind | None = None
    rounds: int
    p50_ms: float | None = None
    memory_mb: float | None = None


class Finalist(Appraisal):
    """Measured afresh, interleaved with the defaults."""

    result: str
    on_front: bool = False
    """No other is about as good in latency, throughput, memory and output error at once."""
    items_per_s: float | None = None
    """Its result's."""
    cost_per_million: float | None = None
    """Items, in the currency of the pool's price."""


class Tuning(Document):
    objective: Objective
    outcome: TuningOutcome
    winner: str | None
    defaults: str
    """Both are ids of results."""
    hourly_price: float | None = None
    priced_host: str | None = None
    """Whose price that is: the pool's cheapest host, which need not be the one that measured."""
    finalists: list[Finalist]
    """The winner first, and then the best first."""
    trials: list[Trial]
    search_s: float
    final_s: float
    notes: list[Notice] = Field(default_factory=list)


def several_shapes() -> InputError:
    message = "A tuning is for one set of shapes, apart from batch sizes for throughput or cost."
    return InputError("several_shapes", message, "Tune for each set in a run of its own.")
