"""Finds decisions: nodes that turn floats into a choice, which a tiny error can change outright.

A decision is a near-tie if an error that the check allows in its floats could flip it. Each rule
returns a boolean array with an entry for each decision that its node makes.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from onnxlab.inputs.scan.dataflow import Dataflow
from onnxlab.model.graph import Node, Value
from onnxlab.model.protos import dtype_name
from onnxlab.verify.differences import as_array, scale


class Ties(NamedTuple):
    """The near-ties of one node."""

    number: int = 0
    share: float = 0
    """Their share of all the decisions that the node makes."""
    node: str = ""


def _whole(values: np.ndarray) -> bool:
    """Whether all are whole numbers, such as counts or positions, which every run computes
    exactly."""
    return bool(np.all(values == np.round(values)))


def _close_ranks(scores: np.ndarray, axis: int, places: int, tolerance: float) -> np.ndarray:
    """Mark those of the first `places` ranks whose score is near a neighbour's."""
    ranked = -np.sort(-np.moveaxis(scores, axis, -1))
    slack = (tolerance * scale(ranked))[..., : places + 1]
    ranked = ranked[..., : places + 1]
    close = ranked[..., :-1] - ranked[..., 1:] <= slack[..., :-1] + slack[..., 1:]
    tied = np.zeros(ranked.shape, bool)
    tied[..., :-1] |= close
    tied[..., 1:] |= close
    return tied[..., :places]


def _ranking(node: Node, values: list[np.ndarray], tolerance: float) -> np.ndarray:
    lowest_wins = node.op_type == "ArgMin" or not node.attribute("largest", 1)
    axis = node.attribute("axis", 0 if node.op_type.startswith("Arg") else -1)
    places = int(values[1].item()) if values[1:] else node.attribute("k", 1)
    return _close_ranks(-values[0] if lowest_wins else values[0], axis, places, tolerance)


def _rounding(node: Node, values: list[np.ndarray], tolerance: float) -> np.ndarray:
    shifted = values[0] + (0.5 if node.op_type == "Round" else 0)
    near = np.abs(shifted - np.round(shifted)) <= tolerance * scale(values[0])
    return np.asarray(near & (values[0] != np.round(values[0])))


def _comparison(node: Node, values: list[np.ndarray], tolerance: float) -> np.ndarray:
    left, right = values[0], values[1] if values[1:] else np.zeros(())
    slack = tolerance * scale(left if left.size >= right.size else right)
    exact = _whole(left) and _whole(right)
    return np.asarray((np.abs(left - right) <= slack) & (left != right) & (not exact))


def _suppression(node: Node, values: list[np.ndarray], tolerance: float) -> np.ndarray:
    """Mark the close calls of a NonMaxSuppression, with an entry for each box kept or nearly
    kept."""
    scores, selected, *threshold = values
    kept = scores[tuple(selected.T)]
    swapped = _close_ranks(kept, 0, kept.size, tolerance)
    marginal = sum(int(np.sum(np.abs(scores - t) <= tolerance * scale(scores))) for t in threshold)
    # Overlaps are not measured, so one box is always taken to be at the edge of its overlap.
    return np.append(swapped, np.ones(marginal + 1, bool))


_CLASSIFIERS = ("LinearClassifier", "SVMClassifier", "TreeEnsembleClassifier")
_RULES: dict[str, Callable[[Node, list[np.ndarray], float], np.ndarray]] = {
    **dict.fromkeys(("ArgMax", "ArgMin", "Hardmax", "TopK", *_CLASSIFIERS), _ranking),
    **dict.fromkeys(("Round", "Floor", "Ceil", "Cast"), _rounding),
    **dict.fromkeys(("Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Sign"), _comparison),
    "NonMaxSuppression": _suppression,
}


def evidence(node: Node) -> list[Value]:
    """Return the tensors that show how close a node's decisions were, its floats first."""
    if node.op_type == "NonMaxSuppression":
        return list(filter(None, (node.input(1), node.outputs[0], node.input(4))))
    return list(node.outputs[1:]) if node.op_type in _CLASSIFIERS else node.present_inputs()


def label(node: Node) -> str:
    """Name a node in a note on an output."""
    return f"{node.op_type} {node.name or node.outputs[0].name!r}"


def near_ties(node: Node, tensors: Mapping[str, Any], tolerance: float) -> Ties:
    """Count a node's near-ties. `tensors` holds the values of its `evidence` by name."""
    values = [as_array(tensors[each.name]) for each in evidence(node)]
    if values[0].dtype.kind != "f" or not values[0].size:
        return Ties()
    with np.errstate(invalid="ignore", over="ignore"):
        tied = _RULES[node.op_type](node, values, tolerance)
    return Ties(int(tied.sum()), float(tied.sum() / max(1, tied.size)), label(node))


def _choice(node: Node) -> Value | None:
    """Return the output that holds a node's choice, or None if the node is no decision.

    TopK's values and a classifier's scores move smoothly, so they do not count.
    """
    to_float = node.op_type == "Cast" and "int" not in dtype_name(node.attribute("to", 0))
    if node.op_type not in _RULES or to_float or not evidence(node):
        return None
    return node.outputs[-1 if node.op_type == "TopK" else 0]


def decisions_behind(flow: Dataflow, output: str) -> list[Node]:
    """Return the main graph's decisions on which an output depends.

    Only those count whose floats are computed from the inputs' values. An input itself, a constant
    and a shape are the same in every run.
    """
    inputs = flow.graph.main.fed_inputs()
    computed = flow.downstream(inputs).difference(inputs)
    behind = flow.upstream([flow.outputs.get(output)], by_condition=True)
    return [
        node
        for node in flow.graph.main
        if _choice(node) in behind and not computed.isdisjoint(evidence(node))
    ]
