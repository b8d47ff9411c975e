"""Looks inside the reference run for near-ties. That is only needed once an output differs."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx

from onnxlab.measure.decisions import Ties, decisions_behind, evidence, near_ties
from onnxlab.measure.rig import Cell, Rig, unfailed
from onnxlab.measure.working_copy import write_copy
from onnxlab.model.bundle import Bundle
from onnxlab.probe.ort_mark import is_ort_format


class TieFinder:
    def __init__(self, rig: Rig, bundle: Bundle, graph: onnx.GraphProto, reference: Cell) -> None:
        self._rig = rig
        self._bundle = bundle
        self._graph = graph
        self._reference = reference
        self._decisions: dict[str, list[onnx.NodeProto]] = {}
        self._tensors: dict[frozenset[str], list[dict[str, Any]]] = {}

    def __call__(self, output: str, feed: int, tolerance: float) -> list[Ties]:
        """For each decision behind an output. Empty if the reference cannot show them."""
        if output not in self._decisions:
            self._decisions[output] = decisions_behind(self._graph, output)
        nodes = self._decisions[output]
        if not (names := frozenset(name for node in nodes for name in evidence(node))):
            return []
        if names not in self._tensors:
            self._tensors[names] = self._reveal(names)
        seen = self._tensors[names]
        return [near_ties(node, seen[feed], tolerance) for node in nodes] if seen else []

    def _reveal(self, names: frozenset[str]) -> list[dict[str, Any]]:
        """Run a copy that has these tensors as outputs. Unoptimized, it computes just the same."""
        more = onnx.ModelProto()
        for name in sorted(names - {value.name for value in self._graph.output}):
            more.graph.output.add(name=name)
        source = replace(self._bundle, folder=self._rig.model_path.parent)
        if is_ort_format(source.graph_path):
            return []
        rig = self._rig
        with tempfile.TemporaryDirectory(dir=rig.bounds.folder) as folder:
            cell = replace(self._reference, model_path=write_copy(source, Path(folder), []))
            with cell.model_path.open("ab") as file:
                file.write(more.SerializeToString())  # Protobuf merges what is appended.
            with rig.probes([cell]) as probes, cell.may_fail():
                if unfailed([cell]):
                    rig.load(probes[cell], cell)
                    return rig.outputs(probes[cell], cell)
        return []
