"""The load tests that a spec asks for."""

import re
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from onnxlab.schema.document import Strict
from onnxlab.schema.spec_values import Several, not_bool

_MAX_VALUES = 8


def _in_units(**units: int) -> BeforeValidator:
    def read(value: Any) -> Any:
        if not isinstance(value, str):
            return not_bool(value)
        found = re.fullmatch(r"(\d+\.?\d*|\.\d+) ?([a-z]*)", value.strip().lower())
        if not found or (found[2] and found[2] not in units):
            raise ValueError(f"write a number of {' or '.join(units)}, not {value[:40]!r}")
        return float(found[1]) * units.get(found[2], 1)

    return BeforeValidator(read)


Streams = Annotated[int, Field(ge=1, le=256), BeforeValidator(not_bool)]
Rate = Annotated[float, Field(ge=0.01, le=100_000), BeforeValidator(not_bool)]
Seconds = Annotated[float, Field(gt=0, le=3600), _in_units(s=1, m=60, min=60, h=3600)]


class Load(Strict):
    """The load tests that a spec asks for."""

    streams: Several[Streams] | None = None
    """Numbers of callers that share one session, each waiting for its answer."""
    offline: bool = False
    """Measure the throughput when all the work is there at the start."""
    rates: Several[Rate] | None = None
    """Rates of Poisson arrivals, in requests a second."""
    p99_ms: Annotated[float, Field(gt=0), _in_units(ms=1, s=1000)] | None = None
    """Find the highest rate of Poisson arrivals at which p99 stays within this."""
    concurrency: Streams = 1
    """How many requests are served at once, for `rates`, `p99_ms` and `sustained_s`."""
    changing_shapes: bool = False
    """Feed all the run's shapes to one session, another in each call."""
    sustained_s: Annotated[Seconds, Field(ge=3)] | None = None
    """Run with no pause for this many seconds, to see whether the hardware keeps its speed."""
    duration_s: Seconds | None = None
    """Seconds for each test but the sustained one, over all its rounds. Default: by the effort."""

    @model_validator(mode="after")
    def _require_a_scenario(self) -> Self:
        if not any(self.model_dump(exclude={"concurrency", "duration_s"}).values()):
            raise ValueError("it asks for no scenario, such as streams or a rate; see docs/load.md")
        if self.concurrency > 1 and not (self.rates or self.p99_ms or self.sustained_s):
            raise ValueError(
                "concurrency is for a rate or a sustained run, and neither is asked for"
            )
        if max(len(self.streams or ()), len(self.rates or ())) > _MAX_VALUES:
            raise ValueError(f"streams and rates take at most {_MAX_VALUES} values each")
        return self
