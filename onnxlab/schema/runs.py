"""The run document: what the API answers and `--format json` prints."""

from collections.abc import Collection
from datetime import datetime
from typing import Literal, Self, get_args

from pydantic import Field, model_validator

from onnxlab.schema.ancestry import Ancestry
from onnxlab.schema.bisection import Bisection
from onnxlab.schema.document import Document, Notice
from onnxlab.schema.gate import Gate, Outcome
from onnxlab.schema.input_plan import InputPlan
from onnxlab.schema.manifest import ModelRef
from onnxlab.schema.names import Name, Origin, Version
from onnxlab.schema.results import Comparison, Environment, Progress, ReferenceSide, Result
from onnxlab.schema.samples import SampleFiles, SampleSet
from onnxlab.schema.spec import GivenSpec, Spec
from onnxlab.schema.tuning import Trial, Tuning
from onnxlab.schema.variants import Variant

State = Literal["queued", "running", "done", "failed", "cancelled"]
OPEN_STATES: tuple[State, ...] = ("queued", "running")
Kind = Literal["bench", "compare", "check", "watch", "tune", "bisect"]
_NOUNS = {
    "bench": "benchmark",
    "compare": "comparison",
    "check": "check",
    "tune": "tuning",
    "bisect": "bisection",
}
_KINDS_BY_KEY: dict[str, tuple[Kind, ...]] = {
    "objective": ("tune",),
    "good": ("bisect",),
    "bad": ("bisect",),
    "profile": ("bench", "tune", "compare", "check"),
    "max_loss": ("bench", "tune", "compare", "check"),
    "metric": ("bench", "tune", "compare", "check"),
    "budgets": ("tune", "compare", "check"),
    "max_drift": ("tune", "compare", "check"),
    "advisory": ("compare", "check"),
    "strict": ("tune", "compare", "check"),
    "max_increase_pct": ("compare", "check"),
    "pinned_threshold_pct": ("check",),
}
"""The keys of a spec that only some kinds of run use, and that the others do not refuse."""


def old_runtime(kind: Kind, spec: Spec) -> str | None:
    """On which the base runs, where a model is compared with itself on two runtimes."""
    return (
        spec.runtimes[0]
        if kind == "compare" and spec.runtimes and len(spec.runtimes) == 2
        else None
    )


def unused_keys(kind: Kind, given: Collection[str]) -> Notice | None:
    """Names the keys of a spec that mean nothing to a kind of run. They are not refused, since one
    spec file may serve several commands, but a budget must not seem to have been kept."""
    unused = [key for key, kinds in _KINDS_BY_KEY.items() if key in given and kind not in kinds]
    if not unused or kind == "watch":  # The lab makes a watch run's spec from a check's.
        return None
    message = f"A {_NOUNS[kind]} does not use the spec's {', '.join(unused)}."
    uses = (f"{key} is for `onnxlab {'`, `'.join(_KINDS_BY_KEY[key])}`" for key in unused)
    return Notice(code="unused_keys", message=message, hint=f"The key {'; '.join(uses)}.")


class Waiting(Document):
    """Why a job has not started."""

    cause: str = "queue"
    """`queue` (only its turn), `no_host`, `broker_unavailable`, `offers_not_taken` or
    `earlier_check`. More may be added."""
    message: str = "waiting for a host"
    """The cause in words, which follow "The job is"."""
    hint: str = ""
    """What would end the wait."""
    place: int
    """The job's place in the queue, where 1 is next for its hosts."""
    hosts: list[str]
    """The names of the hosts that could take the job: the available ones, if there are any."""
    hosts_online: bool
    """Whether any of those hosts is online."""
    deadline: datetime | None
    """When the job fails, unless it has started or the cause has changed by then."""


class Job(Document):
    """The part of a run that one pool of alike hosts measures."""

    id: str
    """The job's id."""
    state: State
    """How far the job has got."""
    pool: str | None
    """The pool's id. If no host was online at submission, it is null until one takes the job."""
    host: str | None
    """The name of the host that took the job."""
    labels: dict[str, str] = Field(default_factory=dict)
    """That host's labels."""
    attempts: int
    """How often a host has started on the job."""
    advisory: bool = False
    """Whether the job is only for information, and does not decide the gate."""
    waiting: Waiting | None = None
    """Why the job has not started. Null unless it is queued."""
    progress: Progress | None
    """What the host is doing, while the job runs."""
    provisional_results: list[Result] = Field(default_factory=list)
    """Results from the rounds so far, while the job runs."""
    provisional_trials: list[Trial] = Field(default_factory=list)
    """What a tuning's search has seen so far, the best first. They stay if the job is cut short."""
    environment: Environment | None = None
    """The host and the software that measured."""
    inputs: InputPlan | None = None
    """The inputs that the model was fed, with the reasons for them."""
    differences: dict[ReferenceSide, list[str]] = Field(default_factory=dict)
    """How the inputs and outputs of each reference version differ from the candidate's."""
    variants: list[Variant] = Field(default_factory=list)
    """The other forms of the model that the job built, or could not build."""
    tuning: Tuning | None = None
    """What a tuning found on this pool."""
    bisection: Bisection | None = None
    """What a bisection found on this pool."""
    error: Notice | None = None
    """Why the job failed."""


class RunSummary(Document):
    """A run, without its jobs and results."""

    id: str
    """The run's id."""
    kind: Kind = "bench"
    """What was asked for. A `watch` run measures a baseline again."""
    state: State
    """How far the run has got."""
    model: ModelRef
    """The model that is measured. In a comparison, it is the candidate."""
    name: str | None = None
    """For a check, the name under which the model is checked."""
    outcome: Outcome | None = None
    """The outcome of the run's gate, if it has one."""
    nothing_measured: bool = False
    """Whether the run is done although none of its results is `ok`."""
    created_at: datetime
    """When the run was submitted."""
    ended_at: datetime | None
    """When the run ended. Null while it is queued or running."""

    @property
    def ended(self) -> bool:
        """Whether the run has ended, even in a state that only a later version knows."""
        known = self.state in get_args(State)
        return self.state not in OPEN_STATES if known else self.ended_at is not None


class ReferenceVersion(Document):
    """A reference version: a model that the candidate is compared with."""

    side: ReferenceSide
    """`base` is the baseline, or a comparison's first model. `pinned` is a pinned version. `head`
    is the version that the candidate was built on, if that is no baseline."""
    model: ModelRef
    """The model."""
    version: Version | None = None
    """In a check, the model's place in the name's history."""


class Run(RunSummary):
    """One request to measure a model, with all that it has found so far."""

    project: str
    """The project that the run belongs to."""
    version: Version | None = None
    """For a check, the candidate's place in the name's history."""
    rivals: list[ReferenceVersion] = Field(default_factory=list)
    """The reference versions. Those of a check may change until it starts, as earlier commits
    arrive and are decided."""
    repeat_of: str | None = None
    """The id of a run that was disturbed, if the lab submitted this one to measure it again."""
    spec: Spec
    """What was asked to be measured."""
    real_samples: SampleSet | None = None
    """The input samples that were given. Null if all inputs are made up."""
    jobs: list[Job]
    """One for each pool that was targeted."""
    results: list[Result]
    """One for each cell of each job that has ended."""
    comparisons: list[Comparison]
    """The comparisons between results. Those of latency come first, led by those against the
    base."""
    gate: Gate | None = None
    """Whether the run passed. Null until a comparison or a check has ended, and for other kinds."""
    recommended: Result | None = None
    """For a tuning that has ended: the best of the pools' winners, if any keeps the budgets."""

    warnings: list[Notice] = Field(default_factory=list)
    """About the request: `unused_keys` names those of the spec that this kind of run ignores."""

    @model_validator(mode="after")
    def _say_which_keys_are_unused(self) -> Self:
        unused = unused_keys(self.kind, self.spec.model_dump(exclude_defaults=True))
        self.warnings = self.warnings or [*filter(None, [unused])]
        return self

    @model_validator(mode="after")
    def _say_if_nothing_was_measured(self) -> Self:
        self.nothing_measured = self.state == "done" and all(r.state != "ok" for r in self.results)
        return self

    @property
    def old_runtime(self) -> str | None:
        """Set if this is one model on two runtimes."""
        same = any(rival.model.id == self.model.id for rival in self.rivals)
        return old_runtime(self.kind, self.spec) if same else None


class RunPage(Document):
    """One page of a list of runs."""

    runs: list[RunSummary]
    """The runs, the newest first."""
    next: str | None
    """Pass it as `before` to get the next page."""


class NewRun(Document, extra="forbid"):
    """A request to measure a model that has been uploaded."""

    model: str
    """The id of a model that the lab has."""
    file_name: str | None = Field(default=None, max_length=255)
    """What reports call the model. Default: the name under which the lab first got it."""
    spec: Spec = Field(default_factory=Spec)
    """What to measure. Every key has a default."""
    real_samples: SampleFiles | None = None
    """Input samples to feed, whose files have been uploaded."""


class NewComparison(NewRun):
    """A request to compare two models that have been uploaded."""

    base: str | None = None
    """The id of the model to compare with. Default: the same model, on the first of the spec's two
    runtimes."""
    base_file_name: str | None = Field(default=None, max_length=255)
    """What reports call the base."""


class NewCheck(NewRun, Origin, Ancestry, extra="forbid"):
    """A request to check a model against its name's baseline."""

    name: Name
    """The name under which the model's versions are checked."""
    spec: GivenSpec = Field(default_factory=Spec)
    """Keys that override those of the name's policy."""
