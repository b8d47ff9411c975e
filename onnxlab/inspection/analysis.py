"""A model, opened and followed once: what the summary, the findings and a node's detail share."""

import gc
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import onnx

from onnxlab.inputs.search import TrialOutcome
from onnxlab.inspection.feeds import Chooser, Feeds
from onnxlab.inspection.known import ABSENT, Known, NotKnownError
from onnxlab.inspection.macs import step_macs
from onnxlab.inspection.operators import category
from onnxlab.inspection.sites import Body, Layout, Site
from onnxlab.inspection.steps import Step
from onnxlab.inspection.trace import trace
from onnxlab.inspection.weights import Weights
from onnxlab.model.bundle import Bundle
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


@dataclass(frozen=True)
class Analysis:
    files: ModelFiles
    layout: Layout
    weights: Weights
    counted_at: CountedAt
    steps: Mapping[Site, list[Step]]
    """Has only the nodes that the inputs reach."""


def _first_refusal(steps: list[Step]) -> Step | None:
    return next((step for step in steps if step.refusal and step.times and not step.doubt), None)


class _SpentError(Exception):
    """The search for sizes has used up its budget."""


def _mended(chooser: Chooser, layout: Layout, weights: Weights) -> Feeds | None:
    """Other guesses are judged by following them, which finds the limits that show in shapes."""
    visits = 0

    def judge(feeds: Feeds) -> TrialOutcome:
        nonlocal visits
        if visits > _MOST_TRIAL_VISITS:
            raise _SpentError
        steps = trace(layout, weights, feeds.inputs, feeds.named)
        visits += len(steps)
        refused = _first_refusal(steps)
        if refused is None:
            return TrialOutcome()
        shapes = " ".join(str(shape_of(each)) for each in refused.inputs)
        return TrialOutcome(f"{refused.refusal} {shapes}", refused.site.label)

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
def analyse(
    files: ModelFiles,
    spec: Spec | None = None,
    lay_out: Callable[[onnx.ModelProto], Layout] = Layout,
) -> Analysis:
    model = load_graph(files.graph_path)
    chooser = Chooser(model, spec or Spec())
    layout, weights = lay_out(model), Weights(files.graph_path, files.paths)
    feeds = chooser.first_guess()
    steps = trace(layout, weights, feeds.inputs, feeds.named)
    if feeds.counted_at.guessed and _first_refusal(steps):
        feeds = _mended(chooser, layout, weights) or feeds
        steps = trace(layout, weights, feeds.inputs, feeds.named)
    counted_at = feeds.counted_at
    if refused := _first_refusal(steps):
        for step in steps:  # There is no inference to count, also of the nodes that come earlier.
            step.doubt = "the model cannot run on these inputs"
    if refused and not counted_at.problem:
        message = f"The model seems not to run on these inputs: {refused.refusal}."
        hint = "If it has free axes, set them with --dim or --shape."
        counted_at.problem = Notice(code="inputs_do_not_fit", message=message, hint=hint)
    by_site = defaultdict(list)
    for step in steps:
        by_site[step.site].append(step)
    return Analysis(files, layout, weights, counted_at, dict(by_site))


def stored_tensors(body: Body) -> Iterator[tuple[str, onnx.TensorProto]]:
    """Initializers and the tensors of Constants, by the name that nodes use. Of a sparse one, the
    elements that it stores."""
    tensors = list(body.initializers.items())
    for site in body.sites:
        if site.operator == "Constant":
            for name, each in zip(site.outputs, site.node.attribute, strict=False):
                if each.HasField("t") or each.HasField("sparse_tensor"):
                    tensors.append((name, each.t if each.HasField("t") else each.sparse_tensor))
    for name, tensor in tensors:
        yield name, tensor.values if isinstance(tensor, onnx.SparseTensorProto) else tensor


def site_macs(analysis: Analysis, site: Site) -> int:
    """Raises NotKnownError, with the reason."""
    return sum(map(step_macs, analysis.steps.get(site, ())))


def shape_of(known: Known) -> list[int | None] | None:
    return None if known.shape is None or known is ABSENT else list(known.shape)


def node_cost(analysis: Analysis, site: Site) -> NodeCost:
    steps = analysis.steps.get(site, [])
    try:
        macs, uncounted = site_macs(analysis, site), None
    except NotKnownError as error:
        macs, uncounted = None, str(error)
    runs = None if any(step.doubt for step in steps) else sum(step.times for step in steps)
    if not steps and (why := _why_not_followed(analysis, site)):
        runs, macs, uncounted = None, None, why
    return NodeCost(
        node=site.label,
        operator=site.operator,
        category=category(analysis.layout, site),
        input_shapes=[shape_of(each) for each in steps[0].inputs] if steps else [],
        output_shapes=[shape_of(each) for each in steps[0].outputs] if steps else [],
        runs=runs,
        macs=macs,
        uncounted=uncounted,
    )


def _why_not_followed(analysis: Analysis, site: Site) -> str | None:
    """None for a node that is known not to run."""
    if (owner := site.home.owner) is None:
        return None
    if any(not step.entered for step in analysis.steps.get(owner, ())):
        return f"the body of {owner.label} cannot be followed"
    return _why_not_followed(analysis, owner)


def node_costs(analysis: Analysis) -> list[NodeCost]:
    """The shapes and MACs of every node, in the order of the file."""
    return [node_cost(analysis, site) for site in analysis.layout.sites]
