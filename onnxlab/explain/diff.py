"""How two models' graphs differ, with nothing run."""

from collections.abc import Iterator, Sequence

from onnxlab.explain.phrases import describe
from onnxlab.explain.regions import Difference, Region
from onnxlab.explain.structure import Structure
from onnxlab.inputs.pairing import signature_changes
from onnxlab.inspection.analysis import Analysis, ModelFiles, analyse, collector_paused
from onnxlab.model.ir_graph import Node
from onnxlab.schema.document import Notice
from onnxlab.schema.inspection import MOST_NODES_LISTED
from onnxlab.schema.profiles import Change, GraphDiff
from onnxlab.schema.spec import Spec

_MOST_CHANGES = 200


def labels(nodes: Sequence[Node]) -> list[str]:
    return list(dict.fromkeys(node.label for node in nodes))[:MOST_NODES_LISTED]


def change_macs(found: Difference, base: Sequence[Node], candidate: Sequence[Node]) -> int | None:
    before, after = found.base.macs(base), found.candidate.macs(candidate)
    return None if before is None or after is None else after - before


def _change(found: Difference, region: Region) -> Change:
    old, new = region.base, region.candidate
    return Change(
        kind=region.kind,
        message=describe(found, region),
        places=region.places,
        nodes=labels(new),
        base_nodes=labels(old),
        change_macs=change_macs(found, old, new),
        change_parameters=found.candidate.parameters(new) - found.base.parameters(old),
    )


def _notes(base: Analysis, candidate: Analysis, changes: int) -> Iterator[Notice]:
    old, new = base.graph.opsets, candidate.graph.opsets
    for domain in (each for each in old if old[each] != new.get(each, old[each])):
        message = f"The opset of {domain} went from {old[domain]} to {new[domain]}."
        yield Notice(code="opset_changed", message=message)
    sizes = [list(each.counted_at.shapes.values()) for each in (base, candidate)]
    if sizes[0] != sizes[1] and (base.counted_at.guessed or candidate.counted_at.guessed):
        message = f"Sizes were counted on inputs of {sizes[0]} and of {sizes[1]}."
        hint = "For the same inputs, set the free axes with --dim or --shape."
        yield Notice(code="inputs_differ", message=message, hint=hint)
    yield from filter(None, (base.counted_at.problem, candidate.counted_at.problem))
    if changes > _MOST_CHANGES:
        message = f"Of {changes:,} changes, the largest {_MOST_CHANGES} are listed."
        yield Notice(code="changes_cut", message=message)


@collector_paused()
def diff_models(base: ModelFiles, candidate: ModelFiles, spec: Spec | None = None) -> GraphDiff:
    analyses = analyse(base, spec), analyse(candidate, spec)
    a, b = (
        Structure(x.graph.inlined, x.weights, (s for steps in x.steps.values() for s in steps))
        for x in analyses
    )
    found = Difference(a, b)
    changes = [_change(found, region) for region in found.regions]
    changes.sort(key=lambda c: (-abs(c.change_macs or 0), -abs(c.change_parameters), -len(c.nodes)))
    changed = {node for region in found.regions for node in region.candidate}
    kept = [(found.other[node], node) for node in b.nodes if node not in changed]
    return GraphDiff(
        base=base.id,
        candidate=candidate.id,
        base_nodes=len(a.nodes),
        candidate_nodes=len(b.nodes),
        unchanged_nodes=len(kept),
        renamed_nodes=sum(old.name != new.name for old, new in kept),
        reweighted_nodes=sum(a.fingerprint(old) != b.fingerprint(new) for old, new in kept),
        change_macs=change_macs(found, a.nodes, b.nodes),
        change_parameters=b.parameters(b.nodes) - a.parameters(a.nodes),
        signature=signature_changes(a.model, b.model),
        changes=changes[:_MOST_CHANGES],
        notes=list(_notes(*analyses, len(changes))),
    )
