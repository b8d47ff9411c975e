"""Looks inside the reference run for what can excuse a difference: near-ties and races."""

import tempfile
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx

from onnxlab.inputs.working_copy import write_copy
from onnxlab.model.bundle import Bundle
from onnxlab.probe.ort_mark import is_ort_format
from onnxlab.timing.context import Cell, JobContext, unfailed
from onnxlab.verify.decisions import (
    Ties,
    decisions_behind,
    evidence,
    label,
    near_ties,
    nodes_behind,
)
from onnxlab.verify.races import can_race


class InnerTensors:
    def __init__(
        self, context: JobContext, bundle: Bundle, graph: onnx.GraphProto, reference: Cell
    ) -> None:
        self._context = context
        self._bundle = bundle
        self._graph = graph
        self._reference = reference
        self._decisions: dict[str, list[onnx.NodeProto]] = {}
        self._tensors: dict[frozenset[str], list[dict[str, Any]]] = {}

    def near_ties(self, output: str, feed: int, tolerance: float) -> list[Ties]:
        """For each decision behind an output. Empty if the reference cannot show them."""
        if output not in self._decisions:
            self._decisions[output] = decisions_behind(self._graph, output)
        nodes = self._decisions[output]
        seen = self._values(name for node in nodes for name in evidence(node))
        return [near_ties(node, seen[feed], tolerance) for node in nodes] if seen else []

    @cached_property
    def races(self) -> dict[str, str]:
        """For each output that depends on a ScatterND whose threads can race, that node's label."""
        scatters = [node for node in self._graph.node if node.op_type == "ScatterND"]
        seen = self._values(name for node in scatters for name in node.input[1:])
        racing = {
            node.output[0]
            for node in scatters
            if any(can_race(node, *(feed[name] for name in node.input[1:])) for feed in seen)
        }
        return {
            output.name: label(node)
            for output in (self._graph.output if racing else ())
            for node, name in nodes_behind(self._graph, output.name)
            if name in racing
        }

    def _values(self, wanted: Iterable[str]) -> list[dict[str, Any]]:
        """For each feed. Empty if nothing is wanted, or the reference cannot show it."""
        if (names := frozenset(wanted)) and names not in self._tensors:
            self._tensors[names] = self._reveal(names)
        return self._tensors.get(names, [])

    def _reveal(self, names: frozenset[str]) -> list[dict[str, Any]]:
        """Run a copy that has these tensors as outputs. Unoptimized, it computes just the same."""
        more = onnx.ModelProto()
        for name in sorted(names - {value.name for value in self._graph.output}):
            more.graph.output.add(name=name)
        source = replace(self._bundle, folder=self._context.model_path.parent)
        if is_ort_format(source.graph_path):
            return []
        context = self._context
        with tempfile.TemporaryDirectory(dir=context.bounds.folder) as folder:
            cell = replace(self._reference, model_path=write_copy(source, Path(folder), []))
            with cell.model_path.open("ab") as file:
                file.write(more.SerializeToString())  # Protobuf merges what is appended.
            with context.probes([cell]) as probes, cell.may_fail():
                if unfailed([cell]):
                    context.load(probes[cell], cell)
                    return context.outputs(probes[cell], cell)
        return []
