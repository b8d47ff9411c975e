"""What the planner has to tell: why nothing ran, and when synthetic inputs may mislead."""

from collections.abc import Iterator

from onnxlab.errors import listing
from onnxlab.inputs.dataflow import GENERATORS, Dataflow
from onnxlab.inputs.fitting import features_taken
from onnxlab.inputs.operands import IMAGE_DECODERS, STEERING, TREES
from onnxlab.inputs.search import Tried
from onnxlab.schema.document import Notice
from onnxlab.schema.input_plan import DEGENERATE, Scenario, shape_text

_FOLLOW_THE_DATA = frozenset(
    {"Compress", "Loop", "NonMaxSuppression", "NonZero", "Tokenizer", "Unique", *GENERATORS}
    | {*IMAGE_DECODERS, *TREES}
)
_STEERING = STEERING | {"If": 0}
_RANDOM = ("uniform", "integers", "choice", "splits", "text")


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


def _file_wanted(tried: Tried) -> Notice | None:
    """Some decoders end the process on bytes that they cannot read, and then no node is named."""
    for planned in tried.draft.scenario.inputs:
        for need in tried.draft.phase.survey.inputs[planned.name].needed("file"):
            if tried.node not in (None, need.node):
                continue
            fed = "the given bytes" if planned.values_reason == "given" else "made-up bytes"
            message = f"The input {planned.name!r} holds an encoded file, and {need.node} could "
            message += f"not decode {fed}."
            hint = "Give a real file of a format that it reads with --inputs FILE.npz, written by "
            hint += f"np.savez(path, **{{{planned.name!r}: np.fromfile(file, np.uint8)"
            hint += f"{'[None]' * (len(planned.shape) - 1)}}})."
            return Notice(code="encoded_input", message=message, hint=hint)
    return None


def failure(tried: Tried) -> Notice:
    if notice := _file_wanted(tried):
        return notice
    suspects = tried.suspects
    fed = [each for each in tried.draft.scenario.inputs if each.name in suspects]
    shapes = listing((f"{each.name} {shape_text(each.shape)}" for each in fed), most=6)
    message = f"{tried.node or 'The model'} failed{f' on {shapes}' if fed else ''}: "
    message += f"{tried.outcome.error.rstrip('. ')}."
    if tried.node and (width := features_taken(tried.draft.phase.survey.flow, tried.node)):
        message += f" Its weights take {width:,} features."
    if tried.among > 1:
        message += f" {tried.among - 1} other choices of inputs did not run either."
    flags = listing(dict.fromkeys(_remedies(tried)), most=6)
    hint = "Give real samples with --inputs FILE."
    if flags != "none":
        hint = f"Set what the model needs with {flags}, or give real samples with --inputs FILE."
    if not fed:
        hint = "No input reaches that node, so the model itself is at fault: export it again."
    return Notice(code="no_valid_inputs", message=message, hint=hint)


def degenerate(why: str) -> Notice:
    return Notice(
        code=DEGENERATE,
        message=f"The input is degenerate: {why}. Real inputs are likely to take longer.",
        hint="Give real samples with --inputs FILE, or set sizes and values with --shape and "
        "--value.",
    )


def left_out(scenario: Scenario, failure: Notice) -> Notice:
    """For a scenario that failed while another ran."""
    hint = failure.hint
    if scenario.name == "prefill" and all(e.values_reason != "given" for e in scenario.inputs):
        hint = (
            "No length of prompt that was tried runs, so the model may take only one new token in "
            "a call. If it does take prompts, give one with --inputs FILE."
        )
    message = f"The scenario {scenario.name!r} is left out. {failure.message}"
    return Notice(code="scenario_left_out", message=message, hint=hint)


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
