"""A bisection: the search for the release of onnxruntime at which a model became slower."""

from typing import Literal

from pydantic import Field

from onnxlab.schema.config import Config
from onnxlab.schema.document import Document, Notice
from onnxlab.schema.manifest import FileRef
from onnxlab.schema.profiles import Cause
from onnxlab.schema.releases import TypedRelease

StepVerdict = Literal["slower", "faster", "same", "inconclusive"]
BUG_REPORT_FILES = ("README.md", "model.onnx", "reproduce.py")
"""What the archive of a bug report holds."""


class BisectionRequest(Document):
    """The part of a job request that makes it a bisection: two releases, or a list of runtimes."""

    good: TypedRelease | None = None
    """The release on which the model is fast."""
    bad: TypedRelease | None = None
    """The later release on which it is slow."""
    runtimes: list[str] = Field(default_factory=list)
    """The host's runtimes to search in their place, from the good one to the bad one."""


class Release(Document):
    """One of the builds of onnxruntime that a bisection searches."""

    name: str
    """Its version or, where the spec lists runtimes, the runtime's name."""
    version: str
    """The version of onnxruntime."""
    runtime: str | None = None
    """The host's runtime that stands for it. Null for a published release, which is installed."""
    skipped: Notice | None = None
    """Why it could not be measured, if it was tried in vain."""


class Step(Document):
    """The change of the median latency from one build or setting to another, timed interleaved."""

    before: str
    """The name of the earlier release."""
    after: str
    """The name of the later release."""
    before_ms: float
    """The paired latency on the earlier one."""
    after_ms: float
    """The paired latency on the later one."""
    change_pct: float
    """The change in percent. Positive is slower."""
    change_low_pct: float | None
    """The lower end of the change's interval."""
    change_high_pct: float | None
    """The upper end of that interval."""
    threshold_pct: float
    """Changes smaller than this count as none."""
    rounds: int
    """How many paired rounds stand behind the change."""
    verdict: StepVerdict
    """What the interval allows one to say, given the threshold."""

    @property
    def change_ms(self) -> float:
        return self.after_ms - self.before_ms


class SlowerKernel(Document):
    """A part of the model whose kernels take longer on the later release."""

    nodes: list[str]
    """The first of the model's nodes that it stands for, the chief one first."""
    before: list[str]
    """The operators of the kernels that ran it on the earlier release."""
    after: list[str]
    """Those on the later release."""
    input_shapes: list[list[int]]
    """The shapes of the inputs of the later release's slowest kernel there."""
    before_ms: float | None
    """Its time on the earlier release. Null if the profiles did not fit what was measured."""
    after_ms: float | None
    """Its time on the later release."""


class Slowdown(Document):
    """A place among the releases at which the model was measured to become slower."""

    step: Step
    """The last release that is known to be fast, against the first that is known to be slow."""
    between: list[str] = Field(default_factory=list)
    """The releases between those two, any of which may have brought it. They were skipped, or their
    comparisons left it open."""
    causes: list[Cause] = Field(default_factory=list)
    """Why it is slower, from the profiles of both."""
    kernels: list[SlowerKernel] = Field(default_factory=list)
    """The kernels that account for most of it, the largest change first."""
    notes: list[Notice] = Field(default_factory=list)
    """What else differs between the two, and what the profiles leave out."""


class Remedy(Document):
    """A setting that was measured to make the bad release faster."""

    change: str
    """The setting, in words."""
    config: Config
    """The whole configuration with that setting."""
    gain: Step
    """From the bad release without the setting to the bad release with it."""
    left: Step
    """From the good release without the setting to the bad release with it."""


class BugReport(Document):
    """A part of the model, with random weights, that was measured to show the slowdown."""

    operators: dict[str, int]
    """How many nodes of each operator it has."""
    model_nodes: int
    """How many nodes the whole model has."""
    step: Step
    """Its own slowdown."""
    remains: list[str]
    """What it keeps of the original model, in sentences."""
    archive: FileRef | None = None
    """The zip file with the model, a script and a description. Null if it was not kept."""


class Bisection(Document):
    """What a bisection found on one host."""

    outcome: Literal["found", "not_slower", "inconclusive"]
    """Whether the bad release was measured to be slower than the good one."""
    releases: list[Release]
    """The releases that were searched, the oldest first."""
    all_published: bool
    """Whether those are all that were published between the two ends, and not just the host's."""
    config: Config
    """The configuration that was searched, which is the one that lost most."""
    scenario: str
    """The scenario that was searched, likewise."""
    whole: Step
    """From the good release to the bad one."""
    comparisons: list[list[Step]]
    """The search's comparisons in their order. The first is of the two ends. Each later one is of a
    release with those that enclosed the slowdown by then."""
    slowdowns: list[Slowdown] = Field(default_factory=list)
    """Where the model became slower, the largest change first."""
    undecided: list[Step] = Field(default_factory=list)
    """Other ranges of releases, in which a further slowdown could not be ruled out."""
    settings_tried: list[str] = Field(default_factory=list)
    """The settings that were measured on the bad release, in words."""
    remedies: list[Remedy] = Field(default_factory=list)
    """Those that won time back, the best first."""
    cuts_tried: int = 0
    """How many parts of the model were cut out and measured."""
    bug_report: BugReport | None = None
    """The smallest of them that still shows the largest slowdown."""
    notes: list[Notice] = Field(default_factory=list)
    """What the bisection left out, and why."""

    @property
    def first_slower(self) -> str | None:
        """The release that brought the largest slowdown. None if it is known only as a range."""
        exact = self.slowdowns and not self.slowdowns[0].between
        return self.slowdowns[0].step.after if exact else None
