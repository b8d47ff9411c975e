"""Holds one scenario's reference outputs, and checks each cell's outputs against them."""

from dataclasses import replace

import onnx

from onnxlab.model.bundle import Bundle
from onnxlab.providers.catalog import CPU
from onnxlab.runtimes.probe_process import Probe
from onnxlab.runtimes.sessions import on_one_thread
from onnxlab.schema.config import Config
from onnxlab.schema.outputs import OutputCheck
from onnxlab.timing.context import Cell, JobContext, unfailed
from onnxlab.timing.inner_tensors import InnerTensors
from onnxlab.verify.outputs import Outputs, References, check_outputs
from onnxlab.verify.precision import Arithmetic, probabilities


class OutputChecker:
    """Checks the outputs of one scenario's cells against those of an unoptimized CPU run.

    To be quick, that reference first runs twice on all threads. Before any output is called wrong
    or random, the reference runs again, three times and on one thread: its own threads can race,
    and a random operator with the seed 0 draws the same numbers in its first two calls.
    """

    def __init__(
        self,
        context: JobContext,
        bundle: Bundle,
        graph: onnx.GraphProto,
        arithmetic: Arithmetic,
        expected: Outputs,
        reference: Cell,
    ) -> None:
        self._context = context
        self._arithmetic = arithmetic
        self._reference = reference
        self._inner = InnerTensors(context, bundle, graph, reference)
        self._references = References((), (), expected, probabilities(graph))
        self._unconfirmed = False

    def run_reference(self, probe: Probe, cell: Cell) -> None:
        """Take the reference outputs from a probe that has not loaded the model yet."""
        self._take_references(probe, cell, calls=2)
        self._unconfirmed = True

    def _take_references(self, probe: Probe, cell: Cell, calls: int) -> None:
        self._context.load(probe, cell)
        first, *_, last = (self._context.run_once(probe, cell).outputs for _ in range(calls))
        self._references = replace(
            self._references, first=first, second=last, near_ties=self._inner.near_ties
        )

    def races(self, config: Config) -> dict[str, str]:
        """Return the outputs that depend on a race in this configuration, with the racing node."""
        threaded = config.provider == CPU and config != on_one_thread(config)
        return self._inner.races if threaded and not self._reference.error else {}

    def check(self, config: Config, outputs: Outputs) -> OutputCheck:
        options = config.provider_options | config.session_options
        precision = self._arithmetic.on(config.provider, options)
        check = check_outputs(outputs, self._references, precision, self.races(config))
        if check.verdict in ("mismatch", "unstable") and self._unconfirmed:
            self._confirm_reference()
            return self.check(config, outputs)
        return check

    def _confirm_reference(self) -> None:
        """Run the reference again on one thread. If that fails, the earlier outputs stay."""
        self._unconfirmed = False
        cell = replace(self._reference, config=on_one_thread(self._reference.config))
        with self._context.probes([cell]) as probes, cell.may_fail():
            if unfailed([cell]):
                self._take_references(probes[cell], cell, calls=3)
