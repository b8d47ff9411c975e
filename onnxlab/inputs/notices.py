"""What the planner has to tell: why nothing ran, and when synthetic inputs may mislead."""

from collections.abc import Iterator

from onnxlab.document import Notice
from onnxlab.errors import listing
from onnxlab.inputs.dataflow import GENERATORS, Dataflow
from onnxlab.inputs.fitting import features_taken
from onnxlab.inputs.plan import Scenario, shape_text
from onnxlab.inputs.search import Tried

_FOLLOW_THE_DATA = frozenset(
    {"Compress", "Loop", "NonMaxSuppression", "NonZero", "Tokenizer", "Unique", *GENERATORS}
)
_STEERING = {"ConstantOfShape": 0, "Expand": 1, "If": 0, "Range": 1, "Resize": 3, "Tile": 1}
"""The operands that set how much work follows."""
_RANDOM = ("uniform", "integers", "choice", "text")


def _remedies(tried: Tried) -> Iterator[str]:
    draft, suspects = tried.draft, tried.suspects
    for planned in (each for each in draft.scenario.inputs if each.name in suspects):
        free = [axis for axis in draft.phase.survey.inputs[planned.name].axes if axis.free]
        if any(axis.dim is None for axis in free):
            yield f"--shape {planned.name}=SHAPE"
        yield from (f"--dim {axis}=SIZE" for axis in free if axis.dim)
    for planned in (each for each in draft.scenario.inputs if each.name in suspects):
        if planned.values_guessed or planned.values_reason == "given":
            yield f"--value {planned.name}=VALUES"


def failure(tried: Tried, trials: int) -> Notice:
    suspects = tried.suspects
    fed = [each for each in tried.draft.scenario.inputs if each.name in suspects]
    shapes = listing((f"{each.name} {shape_text(each.shape)}" for each in fed), most=6)
    message = f"{tried.node or 'The model'} failed{f' on {shapes}' if fed else ''}: "
    message += f"{tried.outcome.error.rstrip('. ')}."
    if tried.node and (width := features_taken(tried.draft.phase.survey.flow, tried.node)):
        message += f" Its weights take {width:,} features."
    if trials > 1:
        message += f" {trials - 1} other choices of inputs did not run either."
    flags = listing(dict.fromkeys(_remedies(tried)), most=6)
    hint = "Give real samples with --inputs FILE."
    if flags != "none":
        hint = f"Set what the model needs with {flags}, or give real samples with --inputs FILE."
    if not fed:
        hint = "No input reaches that node, so the model itself is at fault: export it again."
    return Notice(code="no_valid_inputs", message=message, hint=hint)


def value_dependence(flow: Dataflow, scenarios: list[Scenario]) -> Iterator[Notice]:
    made = [each for scenario in scenarios for each in scenario.inputs]
    made = [each for each in made if each.values.kind != "real" and each.values_reason != "given"]
    synthetic = flow.downstream(each.name for each in made)
    random = flow.downstream(each.name for each in made if each.values.kind in _RANDOM)
    guessed = flow.downstream(each.name for each in made if each.values_guessed)
    nodes = []
    for node in flow.nodes:
        deciding = node.inputs
        if node.op == "Loop":
            deciding = [*node.inputs[:2], *flow.conditions.get(node, ())]
        follows = node.op in _FOLLOW_THE_DATA and not synthetic.isdisjoint(deciding)
        follows |= node.op == "If" and node.operand(0) in guessed
        if follows or (node.op in _STEERING and node.operand(_STEERING[node.op]) in random):
            nodes.append(node)
    if nodes:
        yield Notice(
            code="value_dependent",
            message=f"How much work is done depends on the values ({listing(nodes, most=2)}), "
            "and these are synthetic.",
            hint="Real data may be faster or slower: give samples with --inputs FILE.",
        )
