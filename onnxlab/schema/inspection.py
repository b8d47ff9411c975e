"""The documents that an inspection gives. They import nothing of onnx, so the API can use them."""

from typing import Literal

from pydantic import Field, JsonValue

from onnxlab.schema.document import Document, Notice
from onnxlab.schema.signature import Declared

MOST_NODES_LISTED = 100


class Finding(Document):
    code: str
    severity: Literal["error", "warning", "note"]
    """An error stops the model loading, a warning costs speed, a note does so on some hardware."""
    message: str
    advice: str
    nodes: list[str] = Field(default_factory=list)
    """The first 100 of them."""
    node_count: int = 0


class Uncounted(Document):
    """Nodes whose MACs are not in the total."""

    operator: str
    reason: str
    nodes: list[str]
    """The first 100 of them."""
    node_count: int


class Stored(Document):
    parameters: int
    bytes: int


class CountedAt(Document):
    """The inputs for which the shapes and MACs hold."""

    scenario: str | None = None
    shapes: dict[str, list[int | None] | None]
    """A sequence's starts with its length."""
    values: dict[str, list[JsonValue]] = Field(default_factory=dict)
    """Of the inputs of a few elements, which may pick a branch or set a size."""
    guessed: bool = False
    """Whether the planner, not the model or the user, chose a size or one of the values."""
    problem: Notice | None = None
    """Why no inputs could be planned, or the first node that does not accept these."""


class NodeCost(Document):
    node: str
    operator: str
    category: str
    input_shapes: list[list[int | None] | None]
    output_shapes: list[list[int | None] | None]
    """Of its first run. Null where it is not known."""
    runs: int | None
    """In one inference: 0 in a branch that is not taken, null if it depends on the data."""
    macs: int | None
    """Over all its runs. A call, If, Loop or Scan has none of its own: they are in its body."""
    uncounted: str | None
    """Why `macs` is null."""


class Inspection(Document):
    format: Literal[1] = 1
    model: str
    """Its id."""
    file_name: str
    file_format: Literal["onnx", "ort"]
    size_bytes: int
    """With external data."""
    ir_version: int
    opsets: dict[str, int]
    oldest_onnxruntime: str | None
    """The oldest release, of those known, that accepts the IR version and opsets. Null if none
    does, and for the ORT format, which has versions of its own."""
    producer: str
    producer_version: str
    domain: str
    model_version: int
    description: str
    metadata: dict[str, str]
    inputs: list[Declared]
    outputs: list[Declared]
    nodes: int
    operators: dict[str, int]
    """Nodes in the file by type, subgraphs and functions included, most frequent first."""
    categories: dict[str, int]
    parameters: int
    parameter_bytes: int
    parameters_by_type: dict[str, Stored]
    macs: int
    """Multiply-accumulates of one inference, without bias. 0, with every node that multiplies
    uncounted, if the model cannot run on the inputs."""
    macs_is_lower_bound: bool
    macs_by_operator: dict[str, int]
    heaviest_nodes: list[NodeCost]
    uncounted: list[Uncounted]
    counted_at: CountedAt
    findings: list[Finding]


class Statistics(Document):
    """`min` to `std` are over the finite elements, and null if there are none."""

    min: float | None
    max: float | None
    mean: float | None
    std: float | None
    zeros: int
    denormals: int
    not_finite: int


class Operand(Document):
    name: str
    """Empty for an optional one that is left out."""
    dtype: str | None
    shape: list[int | None] | None
    value: JsonValue = None
    """If it has at most 8 elements and is known without running the model."""
    stored: Stored | None = None
    statistics: Statistics | None = None
    """Of a stored tensor of real numbers."""


class NodeDetail(NodeCost):
    inside: str | None
    """The node or function whose body holds it."""
    attributes: dict[str, JsonValue]
    inputs: list[Operand]
    outputs: list[Operand]
    counted_at: CountedAt
