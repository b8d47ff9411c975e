"""What `onnxlab inspect` finds in a model."""

from typing import Literal

from pydantic import Field, JsonValue

from onnxlab.schema.document import Document, Notice
from onnxlab.schema.signature import Declared

MAX_NODES_LISTED = 100


class Finding(Document):
    """Something in a model that will stop it loading, or cost it speed."""

    code: str
    """A stable identifier, for programs to branch on."""
    severity: Literal["error", "warning", "note"]
    """An error stops the model loading, a warning costs speed, a note does so on some hardware."""
    message: str
    """What was found, for people to read."""
    advice: str
    """What to do about it."""
    nodes: list[str] = Field(default_factory=list)
    """The names of the first 100 nodes concerned."""
    node_count: int = 0
    """How many nodes are concerned."""


class Uncounted(Document):
    """Nodes whose MACs are not in the total."""

    operator: str
    """Their operator type."""
    reason: str
    """Why their MACs could not be counted."""
    nodes: list[str]
    """The names of the first 100 of them."""
    node_count: int
    """How many there are."""


class Stored(Document):
    """The size of tensors that a model's files hold."""

    parameters: int
    """The number of elements."""
    bytes: int
    """Their size in bytes."""


class CountedAt(Document):
    """The inputs for which the shapes and MACs hold."""

    scenario: str | None = None
    """The name of the input plan's scenario."""
    shapes: dict[str, list[int | None] | None]
    """The shape of each input. That of a sequence starts with its length."""
    values: dict[str, list[JsonValue]] = Field(default_factory=dict)
    """The values of the inputs that have only a few elements, which may pick a branch or set a
    size."""
    guessed: bool = False
    """Whether the planner, not the model or the user, chose a size or one of the values."""
    problem: Notice | None = None
    """Why no inputs could be planned, or the first node that does not accept these."""


class NodeCost(Document):
    """How much work one node does."""

    node: str
    """The node's name."""
    operator: str
    """Its operator type."""
    category: str
    """The kind of work that the operator does."""
    input_shapes: list[list[int | None] | None]
    """The shapes of its inputs in its first run. Null where a shape or a size is not known."""
    output_shapes: list[list[int | None] | None]
    """The shapes of its outputs in its first run, likewise."""
    runs: int | None
    """How often it runs in one inference: 0 in a branch that is not taken, null if that depends on
    the data."""
    macs: int | None
    """Its multiply-accumulates over all its runs. A call, If, Loop or Scan has none of its own:
    they are in its body."""
    uncounted: str | None
    """Why `macs` is null."""


class Inspection(Document):
    """What is in a model, what it costs and what will hurt. Nothing is run to find that out."""

    format: Literal[1] = 1
    """The version of this document's format."""
    model: str
    """The model's id."""
    file_name: str
    """The name of the model's file."""
    file_format: Literal["onnx", "ort"]
    """ONNX, or onnxruntime's own format."""
    size_bytes: int
    """The size of all its files, external data included."""
    ir_version: int
    """The model's ONNX IR version."""
    opsets: dict[str, int]
    """The version of each operator set that it imports, by domain."""
    oldest_onnxruntime: str | None
    """The oldest release, of those known, that accepts the IR version and opsets. Null if none
    does, and for the ORT format, which has versions of its own."""
    producer: str
    """The tool that wrote the model, as the file says."""
    producer_version: str
    """That tool's version."""
    domain: str
    """The model's `domain` field."""
    model_version: int
    """The model's `model_version` field."""
    description: str
    """The model's `doc_string` field."""
    metadata: dict[str, str]
    """The model's metadata properties."""
    inputs: list[Declared]
    """The inputs that must be fed."""
    outputs: list[Declared]
    """The model's outputs."""
    nodes: int
    """How many nodes the file has."""
    operators: dict[str, int]
    """The number of nodes of each operator type, subgraphs and functions included, the most
    frequent first."""
    categories: dict[str, int]
    """The number of nodes for each kind of work."""
    parameters: int
    """The number of elements in the model's weights."""
    parameter_bytes: int
    """The size of the weights in bytes."""
    parameters_by_type: dict[str, Stored]
    """The weights by the type of their elements."""
    macs: int
    """Multiply-accumulates of one inference, without bias. 0, with every node that multiplies
    uncounted, if the model cannot run on the inputs."""
    macs_is_lower_bound: bool
    """Whether some nodes could not be counted, so that the true number is higher."""
    macs_by_operator: dict[str, int]
    """The multiply-accumulates of each operator type."""
    heaviest_nodes: list[NodeCost]
    """The nodes with the most multiply-accumulates."""
    uncounted: list[Uncounted]
    """The nodes that could not be counted."""
    counted_at: CountedAt
    """The inputs for which the shapes and MACs hold."""
    findings: list[Finding]
    """What will stop the model loading, or cost it speed."""


class Statistics(Document):
    """Statistics of a stored tensor. The first four are over its finite elements, and null if it
    has none."""

    min: float | None
    """The smallest element."""
    max: float | None
    """The largest element."""
    mean: float | None
    """The mean."""
    std: float | None
    """The standard deviation."""
    zeros: int
    """How many elements are zero."""
    denormals: int
    """How many elements are denormal, which is slow on many CPUs."""
    not_finite: int
    """How many elements are infinite or NaN."""


class Operand(Document):
    """An input or an output of one node."""

    name: str
    """The value's name. Empty for an optional operand that is left out."""
    dtype: str | None
    """The type of its elements, if that is known."""
    shape: list[int | None] | None
    """Its shape, as far as that is known."""
    value: JsonValue = None
    """Its elements, if it has at most 8 and they are known without running the model."""
    stored: Stored | None = None
    """Its size, if the model's files hold it."""
    statistics: Statistics | None = None
    """Statistics of its elements, if it is a stored tensor of real numbers."""


class NodeDetail(NodeCost):
    """One node in detail."""

    inside: str | None
    """The node or function whose body holds it."""
    attributes: dict[str, JsonValue]
    """The node's attributes."""
    inputs: list[Operand]
    """The node's inputs."""
    outputs: list[Operand]
    """The node's outputs."""
    counted_at: CountedAt
    """The model's inputs for which the shapes and MACs hold."""
