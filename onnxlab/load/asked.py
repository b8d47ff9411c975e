"""The load scenarios that a spec asks for."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from onnxlab.document import Strict
from onnxlab.spec_values import Amount, Several, not_bool

_MOST_VALUES = 8

Streams = Annotated[int, Field(ge=1, le=256), BeforeValidator(not_bool)]
Rate = Annotated[float, Field(ge=0.01, le=100_000), BeforeValidator(not_bool)]
Seconds = Annotated[float, Field(gt=0, le=3600), BeforeValidator(not_bool)]


class Load(Strict):
    streams: Several[Streams] | None = None
    """Numbers of callers that share one session, each waiting for its answer."""
    offline: bool = False
    """The throughput when all the work is there at the start."""
    rates: Several[Rate] | None = None
    """Of Poisson arrivals, in requests a second."""
    p99_ms: Amount | None = None
    """Find the highest rate of Poisson arrivals at which p99 stays within this."""
    concurrency: Streams = 1
    """How many requests are served at once, for `rates`, `p99_ms` and `sustained_s`."""
    changing_shapes: bool = False
    """Feed all the run's shapes to one session, another in each call."""
    sustained_s: Annotated[Seconds, Field(ge=3)] | None = None
    duration_s: Seconds | None = None
    """Of each scenario but the sustained one, over all its rounds. Default: by the effort."""

    @model_validator(mode="after")
    def _require_a_scenario(self) -> Self:
        if not any(self.model_dump(exclude={"concurrency", "duration_s"}).values()):
            names = "streams, offline, rates, p99_ms, changing_shapes and sustained_s"
            raise ValueError(f"give at least one of the scenarios {names}")
        if max(len(self.streams or ()), len(self.rates or ())) > _MOST_VALUES:
            raise ValueError(f"streams and rates take at most {_MOST_VALUES} values each")
        return self
