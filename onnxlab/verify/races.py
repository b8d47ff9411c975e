"""Recognizes a race between onnxruntime's threads that shows in only some runs."""

import numpy as np

from onnxlab.model.graph import Node
from onnxlab.verify.differences import as_array

_MIN_SHARED_UPDATES = 100_000
"""onnxruntime leaves a smaller ScatterND to one thread."""


def can_race(scatter: Node, indices: np.ndarray, updates: np.ndarray) -> bool:
    """Whether it matters which of a ScatterND's threads writes first.

    onnxruntime divides the updates among its threads, and takes no lock where two have the same
    index.
    """
    indices, updates = as_array(indices), as_array(updates)
    if updates.size < _MIN_SHARED_UPDATES or not indices.size:
        return False
    places = indices.reshape(-1, indices.shape[-1])
    order = np.lexsort(places.T)
    repeats = np.flatnonzero(np.all(places[order[1:]] == places[order[:-1]], axis=1))
    if scatter.attribute("reduction", b"none") != b"none":
        return bool(repeats.size)
    rows = updates.reshape(len(places), -1)
    return bool(np.any(rows[order[repeats]] != rows[order[repeats + 1]]))
