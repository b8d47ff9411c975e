"""Profiles, graph diffs and causes. They import nothing of onnx, so the API can use them."""

from typing import Literal, Self

from pydantic import Field

from onnxlab.schema.calibration import Peaks
from onnxlab.schema.config import Level
from onnxlab.schema.document import Document, Notice
from onnxlab.schema.inspection import MOST_NODES_LISTED
from onnxlab.schema.manifest import FileRef

Bound = Literal["compute", "memory", "overhead"]
TimedParts = Literal["kernels", "partitions", "launches"]
ChangeKind = Literal["added", "removed", "replaced", "grew", "shrank", "precision", "altered"]
CauseKind = (
    ChangeKind
    | Literal["fusion_lost", "fusion_gained", "moved_to_cpu", "moved_off_cpu"]
    | Literal["values", "environment"]
)
ProfileFile = Literal["trace.json", "optimized.onnx", "optimized.data"]

COMPILED = "compiled partition"
"""The operator of a kernel that a provider made from several nodes, and times as one."""
_MOST_IN_A_RESULT = 25


class Kernel(Document):
    """A node of the optimized graph, as it ran. Figures are for one inference."""

    name: str
    operator: str
    provider: str
    origin: Literal["file", "inserted", "unknown"]
    """`inserted`: the runtime added it, to convert a type or a layout or to copy to a device."""
    nodes: list[str]
    """Those of the uploaded file that it stands for, the chief one first."""
    optimized_node: str | None = None
    """Its label in the optimized graph, where names can repeat or be missing."""
    beside: str | None = None
    """For an inserted kernel, the node of the file that it serves."""
    module: str = ""
    inside: str | None = None
    """The If, Loop or Scan kernel in whose body it runs."""
    calls: float
    self_ms: float | None
    """Without the kernels in its bodies. Null where only the time to launch it is known."""
    share: float | None
    """Of the time of all kernels."""
    dtype: str | None = None
    """Of its first input."""
    input_shapes: list[list[int]]
    output_shapes: list[list[int]]
    """Of its first call."""
    macs: int | None = None
    bytes: int | None = None
    """The least that it must read and write."""
    bound: Bound | None = None
    peak_share: float | None = None
    """How much of what the host can attain it got, in MACs or in bytes: whichever is nearer."""


class Part(Document):
    """The kernels of one operator type, or under one module path."""

    name: str
    kernels: int
    self_ms: float
    share: float


class Partition(Document):
    """Nodes that one provider took, as one compiled unit or one by one."""

    provider: str
    nodes: list[str]
    """The first 100 of them."""
    node_count: int


class Rewrite(Document):
    kind: Literal["fused", "replaced", "inserted", "folded", "removed"]
    before: list[str]
    """Operator types of the file's nodes."""
    after: str | None
    count: int
    example: str
    """One of the places."""


class LevelEffect(Document):
    """What an optimization level did beyond the one below it."""

    level: Level
    nodes: int
    """After it, constants left out."""
    rewrites: list[Rewrite]


class Profile(Document):
    format: Literal[1] = 1
    timed: TimedParts
    """What the profiler can time on this provider: each kernel, only whole compiled partitions, or
    only the launching of kernels, whose times are then withheld."""
    inferences: int
    """Behind each figure, warm-up left out."""
    profiled_ms: float
    plain_ms: float
    """An inference with the profiler and, moments later in the same session, without it."""
    overhead_pct: float
    call_overhead_us: float = 0
    """The profiler's own time within each call of a kernel, which the self times leave out."""
    kernel_ms: float | None
    """The sum of all self times. The rest of an inference goes between the kernels."""
    mapped_share: float | None
    """Of that, the part whose origin is known."""
    inserted_share: float | None
    kernel_count: int
    kernels: list[Kernel]
    """The slowest first."""
    operators: list[Part]
    modules: list[Part]
    """Each path includes those below it."""
    partitions: list[Partition] = Field(default_factory=list)
    """Empty where the CPU runs everything."""
    file_nodes: int = 0
    levels: list[LevelEffect] = Field(default_factory=list)
    peaks: Peaks | None = None
    """The roofs, for this thread count."""
    files: dict[ProfileFile, FileRef] = Field(default_factory=dict)
    notes: list[Notice] = Field(default_factory=list)
    warnings: list[Notice] = Field(default_factory=list)
    """What disturbed it, with the codes that a result's warnings have for that."""

    def abridged(self) -> Self:
        """As a result carries it."""
        lists = ("kernels", "operators", "modules", "partitions")
        return self.model_copy(update={k: getattr(self, k)[:_MOST_IN_A_RESULT] for k in lists})


class GraphBody(Document):
    """A subgraph or a function of a model."""

    number: int
    """Its place among the model's graphs, of which the main one is 0."""
    is_function: bool
    holders: list[str]
    """The label of the If, Loop or Scan that holds it, or those of the nodes that call it."""
    nodes: list[str]
    computes: bool
    """Some of its nodes work on the inputs' values, so they cannot be folded into constants."""


class Cause(Document):
    kind: CauseKind
    message: str
    nodes: list[str] = Field(default_factory=list, max_length=MOST_NODES_LISTED)
    """The candidate's, those that account for the most time first. For `removed`, the base's."""
    change_ms: float | None
    """Null where the provider gives no times for the nodes concerned."""
    disturbed: bool = False
    """It was found from profiles that were taken on a disturbed host."""


class Change(Document):
    """One difference between two graphs, in one place or in several alike."""

    kind: ChangeKind
    message: str
    places: int = 1
    nodes: list[str]
    base_nodes: list[str]
    """The first 100 of each."""
    change_macs: int | None
    change_parameters: int


class GraphDiff(Document):
    base: str
    candidate: str
    """The models' ids."""
    base_nodes: int
    candidate_nodes: int
    """Constants, and nodes that only prepare them, count as weights and not here."""
    unchanged_nodes: int
    renamed_nodes: int
    reweighted_nodes: int
    """Of the unchanged ones, those whose weights have other values."""
    change_macs: int | None
    change_parameters: int
    signature: list[str]
    """How the inputs and outputs differ."""
    changes: list[Change]
    """The largest first."""
    notes: list[Notice] = Field(default_factory=list)
