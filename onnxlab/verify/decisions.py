"""Decisions: nodes that turn floats into a choice, so that a tiny error can change it outright.

A decision is a near-tie if an error that the check allows in its floats could flip it.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx

from onnxlab.model.graph import dtype_name, names_read
from onnxlab.verify.differences import as_array, scale

Node = onnx.NodeProto


class Ties(NamedTuple):
    number: int = 0
    share: float = 0
    """Of one node's decisions."""
    node: str = ""


def _attribute(node: Node, name: str, default: int) -> int:
    return next((each.i for each in node.attribute if each.name == name), default)


def _whole(values: np.ndarray) -> bool:
    """Such floats are counts or positions, which every run computes exactly."""
    return bool(np.all(values == np.round(values)))


def _close_ranks(scores: np.ndarray, axis: int, places: int, tolerance: float) -> np.ndarray:
    """Which of the first places are near a neighbour's score."""
    ranked = -np.sort(-np.moveaxis(scores, axis, -1))
    slack = (tolerance * scale(ranked))[..., : places + 1]
    ranked = ranked[..., : places + 1]
    close = ranked[..., :-1] - ranked[..., 1:] <= slack[..., :-1] + slack[..., 1:]
    tied = np.zeros(ranked.shape, bool)
    tied[..., :-1] |= close
    tied[..., 1:] |= close
    return tied[..., :places]


def _ranking(node: Node, values: list[np.ndarray], tolerance: float) -> np.ndarray:
    lowest_wins = node.op_type == "ArgMin" or not _attribute(node, "largest", 1)
    axis = _attribute(node, "axis", 0 if node.op_type.startswith("Arg") else -1)
    places = int(values[1].item()) if values[1:] else _attribute(node, "k", 1)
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
    """One entry for each box kept or nearly kept."""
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


def evidence(node: Node) -> list[str]:
    """The tensors that show how close a decision was, its floats first."""
    if node.op_type == "NonMaxSuppression":
        return [node.input[1], node.output[0], *filter(None, node.input[4:])]
    return list(node.output[1:] if node.op_type in _CLASSIFIERS else node.input)


def label(node: Node) -> str:
    return f"{node.op_type} {node.name or node.output[0]!r}"


def near_ties(node: Node, tensors: Mapping[str, Any], tolerance: float) -> Ties:
    values = [as_array(tensors[name]) for name in evidence(node)]
    if values[0].dtype.kind != "f" or not values[0].size:
        return Ties()
    with np.errstate(invalid="ignore", over="ignore"):
        tied = _RULES[node.op_type](node, values, tolerance)
    return Ties(int(tied.sum()), float(tied.sum() / max(1, tied.size)), label(node))


def _decided(node: Node) -> str | None:
    """The output that holds the choice. TopK's values and a classifier's scores move smoothly."""
    to_float = node.op_type == "Cast" and "int" not in dtype_name(_attribute(node, "to", 0))
    if node.op_type not in _RULES or to_float or not evidence(node):
        return None
    return str(node.output[-1 if node.op_type == "TopK" else 0])


def nodes_behind(graph: onnx.GraphProto, output: str) -> Iterator[tuple[Node, str]]:
    """Each tensor on which an output depends, after the node that makes it."""
    producers = {name: node for node in graph.node for name in node.output if name}
    waiting = [output]
    while waiting:
        name = waiting.pop()
        if source := producers.pop(name, None):
            waiting += names_read(source)
            yield source, name


def decisions_behind(graph: onnx.GraphProto, output: str) -> list[Node]:
    """Those on which an output depends, and whose floats are computed from the inputs' values."""
    given = {value.name for value in graph.input}
    varying = given - {tensor.name for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type not in ("Shape", "Size") and not varying.isdisjoint(names_read(node)):
            varying.update(filter(None, node.output))
    computed = varying - given
    return [
        node
        for node, name in nodes_behind(graph, output)
        if _decided(node) == name and not computed.isdisjoint(evidence(node))
    ]
