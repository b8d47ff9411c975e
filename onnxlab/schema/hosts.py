"""A lab's hosts, as the API lists them."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from onnxlab.schema.calibration import Survey
from onnxlab.schema.document import Document, Notice
from onnxlab.schema.host_profile import HostProfile
from onnxlab.schema.results import RuntimeInfo
from onnxlab.schema.spec_values import with_decimal_point

HostState = Literal["idle", "busy", "draining", "drained", "offline"]
Price = Annotated[float, Field(gt=0, lt=1e9), BeforeValidator(with_decimal_point)]


class HostInfo(Document):
    id: str
    name: str
    state: HostState
    """A drained host takes no new job; it is `draining` while it finishes one."""
    pool: str
    labels: dict[str, str]
    hourly_price: float | None = None
    profile: HostProfile
    runtimes: list[RuntimeInfo]
    survey: Survey | None = None
    """Its calibrations and reference times, as far as it has measured them."""
    survey_asked: bool = False
    """It has been asked to measure them again, and has not yet been told."""
    run: str | None
    """The run that it is measuring, if that belongs to the project that asks."""
    last_seen_at: datetime

    @property
    def available(self) -> bool:
        """Whether it takes jobs."""
        return self.state in ("idle", "busy")


class NewPrice(Document, extra="forbid"):
    hourly_price: Price | None = None
    """In the one currency that the lab uses for all its hosts. Null removes it."""


class HostList(Document):
    hosts: list[HostInfo]
    next: str | None = None
    """Pass it as `after` to get the next page."""


class Checkup(Document):
    """What `onnxlab doctor` finds."""

    name: str
    profile: HostProfile
    runtimes: list[RuntimeInfo]
    survey: Survey
    tips: list[Notice]
