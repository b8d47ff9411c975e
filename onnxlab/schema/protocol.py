"""What workers and the API say to each other."""

from typing import Annotated

from pydantic import Field

from onnxlab.schema.calibration import Survey
from onnxlab.schema.document import Document, Notice
from onnxlab.schema.host_profile import HostProfile
from onnxlab.schema.job_request import Order
from onnxlab.schema.manifest import Manifest
from onnxlab.schema.results import Measurement, Progress, Result, RivalSide, RuntimeInfo
from onnxlab.schema.samples import SampleFiles
from onnxlab.schema.targets import Labels
from onnxlab.schema.tuning import Trial

PROTOCOL_VERSION = 1
LEASE_HEADER = "Onnxlab-Lease"

HostId = Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]


class Enrolment(Document):
    protocol: int
    host_id: HostId
    name: str = Field(min_length=1, max_length=200)
    labels: Labels = Field(default_factory=dict)
    profile: HostProfile
    runtimes: list[RuntimeInfo] = Field(min_length=1)
    survey: Survey | None = None


class Errands(Document):
    """The answer to a host's heartbeat."""

    survey: bool = False
    """Calibrate and run the reference suite again, when idle."""
    unread_offers: int = 0
    """For a host that says it is idle: how many lie in its queue. If they stay there, it is not
    listening where the lab sends them, and should enrol again."""


class Welcome(Document):
    broker_url: str
    queue: str
    heartbeat_s: float
    """How often to say that the host is alive."""


class Claim(Document):
    host_id: HostId


class Grant(Document):
    """What a worker needs of an assignment to answer for it, even if it cannot read the rest."""

    run_id: str
    attempt_id: str
    lease: str
    renew_every_s: float
    yields: bool = True
    """Whether to ask between rounds for an urgent job. A gate never has one."""


class Assignment(Grant):
    """A claimed job. Every later request about it carries `lease` in the lease header."""

    project: str | None = None
    """Only jobs of the same project share compiled engines."""
    manifest: Manifest
    rivals: dict[RivalSide, Manifest] = Field(default_factory=dict)
    order: Order
    real_samples: SampleFiles | None = None


class Heartbeat(Document):
    progress: Progress
    provisional_results: list[Result] | None = None
    provisional_trials: list[Trial] | None = None
    """Both null if they have not changed."""


class Urgent(Document):
    job_id: str | None
    """A gate that the host should claim and measure before its sweep goes on."""


class Completion(Document):
    """How an attempt ended: with a measurement, or with the error that prevented one."""

    outcome: Measurement | Notice
