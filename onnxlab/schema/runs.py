"""The run document: what the API answers and `--format json` prints."""

from collections.abc import Collection
from datetime import datetime
from typing import Literal, Self, get_args

from pydantic import Field, model_validator

from onnxlab.errors import InputError
from onnxlab.schema.ancestry import Ancestry
from onnxlab.schema.document import Document, Notice
from onnxlab.schema.gate import Gate, Outcome
from onnxlab.schema.input_plan import InputPlan
from onnxlab.schema.manifest import ModelRef
from onnxlab.schema.names import Name, Origin, Version
from onnxlab.schema.results import Comparison, Environment, Progress, Result, RivalSide
from onnxlab.schema.samples import SampleFiles, SampleSet
from onnxlab.schema.spec import GivenSpec, Spec
from onnxlab.schema.tuning import Trial, Tuning
from onnxlab.schema.variants import Variant

State = Literal["queued", "running", "done", "failed", "cancelled"]
OPEN_STATES: tuple[State, ...] = ("queued", "running")
Kind = Literal["bench", "compare", "check", "watch", "tune"]
_NOUNS = {"bench": "benchmark", "compare": "comparison", "check": "check", "tune": "tuning"}
_KINDS_BY_KEY: dict[str, tuple[Kind, ...]] = {
    "objective": ("tune",),
    "budgets": ("tune", "compare", "check"),
    "max_drift": ("tune", "compare", "check"),
    "advisory": ("compare", "check"),
    "strict": ("compare", "check"),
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


def refuse_unsuited(kind: Kind, spec: Spec) -> None:
    """What a run would leave undone without a word, and more cells than its kind may have."""
    if excess := spec.excess_of_cells(spec.default_levels(comparing=kind not in ("bench", "tune"))):
        hint = "Several levels are measured unless the spec names some, as with --level all."
        raise InputError("invalid_spec", f"The spec is not valid: {excess}.", hint)
    if spec.load and kind != "bench":
        message = "Only a benchmark runs load scenarios."
        raise InputError("invalid_spec", message, "Take `load` out of the spec, or use bench.")
    if spec.variants and kind not in ("bench", "tune"):
        hint = "Take `variants` out of the spec. To gate a variant, download it and check that."
        raise InputError("invalid_spec", "Only a benchmark or a tuning builds variants.", hint)
    if kind == "tune" and len(spec.copies or ()) > 1:
        message = "Times with and without host copies cannot be ranked together."
        raise InputError("invalid_spec", message, "Tune for one: --copies included, or excluded.")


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
    """1 if it is next for its hosts."""
    hosts: list[str]
    """Those that could take it: the available ones, if there are any."""
    hosts_online: bool
    deadline: datetime | None
    """When it fails, unless it has started or the cause has changed."""


class Job(Document):
    """A run's share for one pool of alike hosts."""

    id: str
    state: State
    pool: str | None
    """Null until a host takes a job that was submitted while none was online."""
    host: str | None
    labels: dict[str, str] = Field(default_factory=dict)
    """The host's."""
    attempts: int
    advisory: bool = False
    """It does not decide the gate."""
    waiting: Waiting | None = None
    progress: Progress | None
    provisional_results: list[Result] = Field(default_factory=list)
    """From the rounds so far, while the job runs."""
    provisional_trials: list[Trial] = Field(default_factory=list)
    """What a tuning's search has seen so far, the best first. They stay if it is cut short."""
    environment: Environment | None = None
    inputs: InputPlan | None = None
    differences: dict[RivalSide, list[str]] = Field(default_factory=dict)
    """How each rival's inputs and outputs differ from the candidate's."""
    variants: list[Variant] = Field(default_factory=list)
    tuning: Tuning | None = None
    error: Notice | None = None


class RunSummary(Document):
    id: str
    kind: Kind = "bench"
    state: State
    model: ModelRef
    """In a comparison, the candidate."""
    name: str | None = None
    """Of a check."""
    outcome: Outcome | None = None
    """Its gate's."""
    nothing_measured: bool = False
    """It is done, and none of its results is ok."""
    created_at: datetime
    ended_at: datetime | None

    @property
    def ended(self) -> bool:
        """A later lab may have further states."""
        known = self.state in get_args(State)
        return self.state not in OPEN_STATES if known else self.ended_at is not None


class Rival(Document):
    """A model that is measured beside the candidate."""

    side: RivalSide
    model: ModelRef
    version: Version | None = None


class Run(RunSummary):
    project: str
    version: Version | None = None
    """For a check."""
    rivals: list[Rival] = Field(default_factory=list)
    """A check's may change until it starts, as earlier commits arrive and are decided."""
    repeat_of: str | None = None
    """The id of a run that was disturbed, if the lab submitted this one to measure it again."""
    spec: Spec
    real_samples: SampleSet | None = None
    jobs: list[Job]
    results: list[Result]
    comparisons: list[Comparison]
    """Those of latency come first, led by those against the base."""
    gate: Gate | None = None
    """Null until a comparison or a check has ended. A benchmark reports and does not gate."""
    recommended: Result | None = None
    """Of a tuning that has ended: the best of the pools' winners, if any keeps the budgets."""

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
    runs: list[RunSummary]
    """Newest first."""
    next: str | None
    """Pass it as `before` to get the next page."""


class NewRun(Document, extra="forbid"):
    model: str
    """The id of a model that the lab has."""
    file_name: str | None = Field(default=None, max_length=255)
    """What reports call it. Default: the name under which the lab first got it."""
    spec: Spec = Field(default_factory=Spec)
    real_samples: SampleFiles | None = None
    """Files that the lab has."""


class NewComparison(NewRun):
    base: str | None = None
    """The id of a model. Default: the same one, on the first of the spec's two runtimes."""
    base_file_name: str | None = Field(default=None, max_length=255)


class NewCheck(NewRun, Origin, Ancestry, extra="forbid"):
    name: Name
    spec: GivenSpec = Field(default_factory=Spec)
    """Laid over the name's policy."""
