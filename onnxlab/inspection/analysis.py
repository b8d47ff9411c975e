"""A model, opened and followed once: what the summary, the findings and a node's detail share."""

import gc
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import onnx

from onnxlab.inputs.search import TrialOutcome
from onnxlab.inspection.feeds import Chooser, Feeds
from onnxlab.inspection.known import ABSENT, Known, NotKnownError, Step
from onnxlab.inspection.macs import step_macs
from onnxlab.inspection.trace import trace
from onnxlab.inspection.weights import Weights
from onnxlab.model.bundle import Bundle
from onnxlab.model.ir_graph import Graph, Node, Value
from onnxlab.model.load import load_graph
from onnxlab.schema.document import Notice
from onnxlab.schema.inspection import CountedAt, NodeCost
from onnxlab.schema.spec import Spec

_MOST_TRIAL_VISITS = 50_000


@dataclass(frozen=True)
class ModelFiles:
    id: str
    graph: str
    paths: Mapping[str, Path]
    """Where each file really lies, by its path relative to the graph's folder."""

    @classmethod
    def of(cls, bundle: Bundle) -> "ModelFiles":
        manifest = bundle.manifest
        return cls(manifest.id, manifest.graph, {p: bundle.folder / p for p in manifest.files})

    @property
    def graph_path(self) -> Path:
        return self.paths[self.graph]

    def weights(self) -> Weights:
        return Weights(self.graph_path, self.paths)


@dataclass(frozen=True)
class Analysis:
    files: ModelFiles
    graph: Graph
    """As the file has it, with its functions not inlined."""
    weights: Weights
    counted_at: CountedAt
    steps: Mapping[Node, list[Step]]
    """Has only the nodes that the inputs reach."""


def _first_refusal(steps: list[Step]) -> Step | None:
    return next((step for step in steps if step.refusal and step.times and not step.doubt), None)


class _SpentError(Exception):
    """The search for sizes has used up its budget."""


def _mended(chooser: Chooser, graph: Graph, weights: Weights) -> Feeds | None:
    """Other guesses are judged by following them, which finds the limits that show in shapes."""
    visits = 0

    def judge(feeds: Feeds) -> TrialOutcome:
        nonlocal visits
        if visits > _MOST_TRIAL_VISITS:
            raise _SpentError
        steps = trace(graph.inlined, weights, feeds.inputs, feeds.named)
        visits += len(steps)
        refused = _first_refusal(steps)
        if refused is None:
            return TrialOutcome()
        shapes = " ".join(str(shape_of(each)) for each in refused.inputs)
        return TrialOutcome(f"{refused.refusal} {shapes}", refused.node.label)

    try:
        return chooser.searched(judge)
    except _SpentError:
        return None


@contextmanager
def collector_paused() -> Iterator[None]:
    """What is made for each node lives to the end, so collecting only walks it again and again."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@collector_paused()
def analyse(files: ModelFiles, spec: Spec | None = None) -> Analysis:
    graph, weights = Graph(load_graph(files.graph_path)), files.weights()
    chooser = Chooser(graph, spec or Spec())
    feeds = chooser.first_guess()
    steps = trace(graph.inlined, weights, feeds.inputs, feeds.named)
    if feeds.counted_at.guessed and _first_refusal(steps):
        feeds = _mended(chooser, graph, weights) or feeds
        steps = trace(graph.inlined, weights, feeds.inputs, feeds.named)
    counted_at = feeds.counted_at
    if refused := _first_refusal(steps):
        for step in steps:  # There is no inference to count, also of the nodes that come earlier.
            step.doubt = "the model cannot run on these inputs"
    if refused and not counted_at.problem:
        message = f"The model seems not to run on these inputs: {refused.refusal}."
        hint = "If it has free axes, set them with --dim or --shape."
        counted_at.problem = Notice(code="inputs_do_not_fit", message=message, hint=hint)
    by_node = defaultdict(list)
    for step in steps:
        by_node[step.node.in_file].append(step)
    return Analysis(files, graph, weights, counted_at, dict(by_node))


def stored_tensor(value: Value) -> onnx.TensorProto | None:
    """Return the tensor of an initializer or a Constant. Of a sparse one, return its elements.

    A Constant that is written as a plain number or list has none, and is no parameter.
    """
    if value.sparse is not None:
        return value.sparse.values
    producer = value.producer()
    is_plain = producer and not any(each.HasField("t") for each in producer.proto.attribute)
    return None if is_plain else value.stored


def stored_tensors(graph: Graph) -> Iterator[tuple[Value, onnx.TensorProto]]:
    """Yield each value that has a `stored_tensor`, in any body, with that tensor."""
    for body in graph.bodies:
        constants = (v for node in body if node.operator == "Constant" for v in node.outputs)
        for value in (*body.initializers.values(), *constants):
            if (tensor := stored_tensor(value)) is not None:
                yield value, tensor


def node_macs(analysis: Analysis, node: Node) -> int:
    """Raises NotKnownError, with the reason."""
    return sum(map(step_macs, analysis.steps.get(node, ())))


def shape_of(known: Known) -> list[int | None] | None:
    return None if known.shape is None or known is ABSENT else list(known.shape)


def node_cost(analysis: Analysis, node: Node) -> NodeCost:
    steps = analysis.steps.get(node, [])
    try:
        macs, uncounted = node_macs(analysis, node), None
    except NotKnownError as error:
        macs, uncounted = None, str(error)
    runs = None if any(step.doubt for step in steps) else sum(step.times for step in steps)
    if not steps and (why := _why_not_followed(analysis, node)):
        runs, macs, uncounted = None, None, why
    return NodeCost(
        node=node.label,
        operator=node.operator,
        category=node.category,
        input_shapes=[shape_of(each) for each in steps[0].inputs] if steps else [],
        output_shapes=[shape_of(each) for each in steps[0].outputs] if steps else [],
        runs=runs,
        macs=macs,
        uncounted=uncounted,
    )


def _why_not_followed(analysis: Analysis, node: Node) -> str | None:
    """None for a node that is known not to run."""
    graph = analysis.graph
    if (owner := node.graph.owner) is None:
        not_inlined = node.graph is not graph.main and graph.inlined is graph
        return "the model's functions cannot be followed" if not_inlined else None
    if any(not step.entered for step in analysis.steps.get(owner, ())):
        return f"the body of {owner.label} cannot be followed"
    return _why_not_followed(analysis, owner)


def node_costs(analysis: Analysis) -> list[NodeCost]:
    """The shapes and MACs of every node, in the order of the file."""
    return [node_cost(analysis, node) for node in analysis.graph.nodes]
