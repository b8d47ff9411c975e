"""Reports how the graphs of two models differ, without running them."""

from collections.abc import Iterator, Sequence
from itertools import chain

from onnxlab.explain.change_messages import describe_change
from onnxlab.explain.comparable_graph import ComparableGraph
from onnxlab.explain.regions import GraphDifference, Region
from onnxlab.inputs.pairing import signature_changes
from onnxlab.inspection.analysis import Analysis, ModelFiles, analyse, gc_paused
from onnxlab.model.graph import Node
from onnxlab.schema.document import Notice
from onnxlab.schema.inspection import MAX_NODES_LISTED
from onnxlab.schema.profiles import Change, GraphDiff
from onnxlab.schema.spec import Spec

_MAX_CHANGES = 200


def labels(nodes: Sequence[Node]) -> list[str]:
    """Return the nodes' labels without repeats, as many as a document lists."""
    return list(dict.fromkeys(node.label for node in nodes))[:MAX_NODES_LISTED]


def change_macs(
    difference: GraphDifference, base: Sequence[Node], candidate: Sequence[Node]
) -> int | None:
    """Return the candidate nodes' MACs less the base nodes', or None if either is not known."""
    before, after = difference.base.macs(base), difference.candidate.macs(candidate)
    return None if before is None or after is None else after - before


def _change(difference: GraphDifference, region: Region) -> Change:
    old, new = region.base, region.candidate
    return Change(
        kind=region.kind,
        message=describe_change(difference, region),
        places=region.places,
        nodes=labels(new),
        base_nodes=labels(old),
        change_macs=change_macs(difference, old, new),
        change_parameters=difference.candidate.parameters(new) - difference.base.parameters(old),
    )


def _notes(base: Analysis, candidate: Analysis, changes: int) -> Iterator[Notice]:
    old, new = base.graph.opsets, candidate.graph.opsets
    for domain in (each for each in old if old[each] != new.get(each, old[each])):
        message = f"The opset of {domain} went from {old[domain]} to {new[domain]}."
        yield Notice(code="opset_changed", message=message)
    sizes = [list(each.counted_at.shapes.values()) for each in (base, candidate)]
    if sizes[0] != sizes[1] and (base.counted_at.guessed or candidate.counted_at.guessed):
        message = (
            f"The two models were counted on different input shapes: {sizes[0]} and {sizes[1]}."
        )
        hint = "For the same inputs, set the free axes with --dim or --shape."
        yield Notice(code="inputs_differ", message=message, hint=hint)
    yield from filter(None, (base.counted_at.problem, candidate.counted_at.problem))
    if changes > _MAX_CHANGES:
        message = f"Of {changes:,} changes, the largest {_MAX_CHANGES} are listed."
        yield Notice(code="changes_cut", message=message)


@gc_paused()
def diff_models(base: ModelFiles, candidate: ModelFiles, spec: Spec | None = None) -> GraphDiff:
    """List the changes from one model to another, the largest first, at the spec's input sizes."""
    analyses = analyse(base, spec), analyse(candidate, spec)
    a, b = (
        ComparableGraph(x.graph.inlined, x.weights, chain.from_iterable(x.visits.values()))
        for x in analyses
    )
    difference = GraphDifference(a, b)
    changes = [_change(difference, region) for region in difference.regions]
    changes.sort(key=lambda c: (-abs(c.change_macs or 0), -abs(c.change_parameters), -len(c.nodes)))
    changed = {node for region in difference.regions for node in region.candidate}
    kept = [(difference.counterpart[node], node) for node in b.nodes if node not in changed]
    return GraphDiff(
        base=base.id,
        candidate=candidate.id,
        base_nodes=len(a.nodes),
        candidate_nodes=len(b.nodes),
        unchanged_nodes=len(kept),
        renamed_nodes=sum(old.name != new.name for old, new in kept),
        reweighted_nodes=sum(a.weight_digest(old) != b.weight_digest(new) for old, new in kept),
        change_macs=change_macs(difference, a.nodes, b.nodes),
        change_parameters=b.parameters(b.nodes) - a.parameters(a.nodes),
        signature=signature_changes(a.model, b.model),
        changes=changes[:_MAX_CHANGES],
        notes=list(_notes(*analyses, len(changes))),
    )
