"""Holds one scenario's reference outputs, and checks each cell's outputs against them."""

from dataclasses import replace

import onnx

from onnxlab.measure.cells import Setting
from onnxlab.measure.inner_tensors import InnerTensors
from onnxlab.measure.outputs import Outputs, References, check_outputs
from onnxlab.measure.precision import Arithmetic, probabilities
from onnxlab.measure.rig import Cell, Rig, unfailed
from onnxlab.measure.sessions import on_one_thread
from onnxlab.measure.supervisor import Probe
from onnxlab.model.bundle import Bundle
from onnxlab.providers import CPU
from onnxlab.results import OutputCheck


class Judge:
    """The reference first runs twice on all threads, to be quick. Before any output is called
    wrong or random it runs again, and three times on one thread: its own threads can race, and a
    random operator with the seed 0 draws the same numbers in its first two calls."""

    def __init__(
        self,
        rig: Rig,
        bundle: Bundle,
        graph: onnx.GraphProto,
        arithmetic: Arithmetic,
        expected: Outputs,
        reference: Cell,
    ) -> None:
        self._rig = rig
        self._arithmetic = arithmetic
        self._reference = reference
        self._inner = InnerTensors(rig, bundle, graph, reference)
        self._references = References((), (), expected, probabilities(graph))
        self._unconfirmed = False

    def run_reference(self, probe: Probe, cell: Cell) -> None:
        self._take_references(probe, cell, calls=2)
        self._unconfirmed = True

    def _take_references(self, probe: Probe, cell: Cell, calls: int) -> None:
        self._rig.load(probe, cell)
        first, *_, last = (self._rig.outputs(probe, cell) for _ in range(calls))
        self._references = replace(
            self._references, first=first, second=last, near_ties=self._inner.near_ties
        )

    def races(self, setting: Setting) -> dict[str, str]:
        """The outputs that are known to depend on a race in this setting, with the racing node."""
        threaded = setting.provider == CPU and setting != on_one_thread(setting)
        return self._inner.races if threaded and not self._reference.error else {}

    def check(self, setting: Setting, outputs: Outputs) -> OutputCheck:
        options = setting.provider_options | setting.session_options
        precision = self._arithmetic.on(setting.provider, options)
        check = check_outputs(outputs, self._references, precision, self.races(setting))
        if check.verdict in ("mismatch", "unstable") and self._unconfirmed:
            self._confirm_reference()
            return self.check(setting, outputs)
        return check

    def _confirm_reference(self) -> None:
        """If that fails, as by taking too long, the earlier outputs stay."""
        self._unconfirmed = False
        cell = replace(self._reference, setting=on_one_thread(self._reference.setting))
        with self._rig.probes([cell]) as probes, cell.may_fail():
            if unfailed([cell]):
                self._take_references(probes[cell], cell, calls=3)
