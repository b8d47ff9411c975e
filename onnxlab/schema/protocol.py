"""What workers and the API say to each other."""

from typing import Annotated

from pydantic import Field

from onnxlab.schema.calibration import HostCalibration
from onnxlab.schema.document import Document, Notice
from onnxlab.schema.host_profile import HostProfile
from onnxlab.schema.job_request import JobRequest
from onnxlab.schema.manifest import Manifest
from onnxlab.schema.results import Measurement, Progress, ReferenceSide, Result
from onnxlab.schema.runtimes import RuntimeInfo
from onnxlab.schema.samples import SampleFiles
from onnxlab.schema.targets import Labels
from onnxlab.schema.tuning import Trial

PROTOCOL_VERSION = 1
LEASE_HEADER = "Onnxlab-Lease"

HostId = Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]


class Enrolment(Document):
    """What a worker sends to join a lab."""

    protocol: int
    """The version of the protocol that the worker speaks."""
    host_id: HostId
    """The id that the worker chose when it first started."""
    name: str = Field(min_length=1, max_length=200)
    """The host's name."""
    labels: Labels = Field(default_factory=dict)
    """Keys and values by which a spec can target the host."""
    profile: HostProfile
    """The host's hardware and system."""
    runtimes: list[RuntimeInfo] = Field(min_length=1)
    """The host's builds of onnxruntime."""
    survey: HostCalibration | None = None
    """The host's calibrations, if it has any yet."""


class HeartbeatReply(Document):
    """The answer to a host's heartbeat."""

    survey: bool = False
    """Whether the host should calibrate and run the reference suite again once it is idle."""
    unread_offers: int = 0
    """For a host that says it is idle: how many offers of jobs lie in its queue. If they stay
    there, it is not listening where the lab sends them, and should enrol again."""


class EnrolmentReply(Document):
    """The answer to a worker that has joined."""

    broker_url: str
    """The Celery broker to connect to."""
    queue: str
    """The name of the host's own Celery queue."""
    heartbeat_s: float
    """How often the worker should say that it is alive, in seconds."""


class Claim(Document):
    """A worker's request to take a job that it was offered."""

    host_id: HostId
    """The id of the worker's host."""


class AttemptLease(Document):
    """The part of an assignment that a worker needs to report back, even if it cannot read the
    rest."""

    run_id: str
    """The id of the job's run."""
    attempt_id: str
    """The id of this attempt at the job."""
    lease: str
    """The secret that shows that this worker holds the job."""
    renew_every_s: float
    """How often the worker should renew the lease, in seconds."""
    yields: bool = True
    """Whether to ask between rounds for a more urgent job. A gate never yields."""


class Assignment(AttemptLease):
    """A claimed job. Every later request about it carries `lease` in the lease header."""

    project: str | None = None
    """The run's project. Only jobs of the same project share compiled engines."""
    manifest: Manifest
    """The files of the model to measure."""
    rivals: dict[ReferenceSide, Manifest] = Field(default_factory=dict)
    """The files of each reference version."""
    order: JobRequest
    """What to measure, with every default resolved for this host."""
    real_samples: SampleFiles | None = None
    """The files of the input samples, if there are any."""


class Heartbeat(Document):
    """What a worker sends to renew its lease."""

    progress: Progress
    """What the worker is doing."""
    provisional_results: list[Result] | None = None
    """Results from the rounds so far. Null if they have not changed."""
    provisional_trials: list[Trial] | None = None
    """What a tuning's search has seen so far. Null if it has not changed."""


class UrgentJob(Document):
    """The answer to a worker that asks whether a more urgent job is waiting."""

    job_id: str | None
    """The id of a gate's job that the host should measure before it goes on. Null if there is
    none."""


class Completion(Document):
    """How an attempt ended: with a measurement, or with the error that prevented one."""

    outcome: Measurement | Notice
    """The measurement, or the error."""
