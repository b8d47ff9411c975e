"""A lab's hosts, as the API lists them."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from onnxlab.schema.calibration import HostCalibration
from onnxlab.schema.document import Document, Notice
from onnxlab.schema.host_profile import HostProfile
from onnxlab.schema.runtimes import RuntimeInfo
from onnxlab.schema.spec_values import with_decimal_point

HostState = Literal["idle", "busy", "draining", "drained", "offline"]
Price = Annotated[float, Field(gt=0, lt=1e9), BeforeValidator(with_decimal_point)]


class HostInfo(Document):
    """A machine that runs a worker."""

    id: str
    """The host's id, which stays the same if it is renamed."""
    name: str
    """The host's name."""
    state: HostState
    """A drained host takes no new job; it is `draining` while it finishes one."""
    pool: str
    """The id of its pool, which it shares with all hosts that have the same hardware."""
    labels: dict[str, str]
    """The keys and values that its operator gave it, by which a spec can target it."""
    hourly_price: float | None = None
    """What an hour on the host costs. Null if no price was set."""
    profile: HostProfile
    """Its hardware and system."""
    runtimes: list[RuntimeInfo]
    """Its builds of onnxruntime."""
    survey: HostCalibration | None = None
    """Its calibrations and its times on the reference suite, as far as it has measured them."""
    survey_asked: bool = False
    """Whether someone has asked for a new calibration, of which the host has not yet been told."""
    run: str | None
    """The id of the run that it is measuring, if that belongs to the caller's project."""
    last_seen_at: datetime
    """When the lab last heard from the host."""

    @property
    def available(self) -> bool:
        """Whether it takes jobs."""
        return self.state in ("idle", "busy")


class NewPrice(Document, extra="forbid"):
    """A request to set what an hour on a host costs."""

    hourly_price: Price | None = None
    """The price, in the one currency that the lab uses for all its hosts. Null removes it."""


class HostList(Document):
    """One page of a list of hosts."""

    hosts: list[HostInfo]
    """The hosts on this page."""
    next: str | None = None
    """Pass it as `after` to get the next page."""


class DoctorReport(Document):
    """What `onnxlab doctor` finds."""

    name: str
    profile: HostProfile
    runtimes: list[RuntimeInfo]
    survey: HostCalibration
    tips: list[Notice]
