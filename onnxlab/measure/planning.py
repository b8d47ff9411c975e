"""Plans a job's inputs, with trial runs in an unoptimized CPU session."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx

from onnxlab.document import Notice
from onnxlab.errors import MeasureError, TooLargeError
from onnxlab.inputs.generate import generate
from onnxlab.inputs.overrides import Given
from onnxlab.inputs.plan import InputPlan, Scenario
from onnxlab.inputs.planner import plan_inputs
from onnxlab.inputs.search import Outcome
from onnxlab.measure.rig import Rig
from onnxlab.measure.runtime_errors import NodeError
from onnxlab.measure.supervisor import START_TIMEOUT_S, Probe
from onnxlab.measure.working_copy import LOCALE, Change, name_node, set_locale, write_copy
from onnxlab.model.bundle import Bundle
from onnxlab.probe.ort_mark import is_ort_format
from onnxlab.probe.values import write_values
from onnxlab.providers import CPU, full_name

_LOCALE_CHANGED = Notice(
    code="locale_changed",
    message=f"This host lacks the locale that StringNormalizer asks for, so a copy of the model "
    f"that asks for {LOCALE} was measured.",
    hint="To load the file as it is, install the locale: locale-gen en_US.UTF-8.",
)


class _Trials:
    """Holds one session for all the trials, and opens another if a trial kills it."""

    def __init__(self, rig: Rig, bundle: Bundle) -> None:
        self._rig = rig
        self._bundle = bundle
        self._editable = not is_ort_format(bundle.graph_path)
        self._probe: Probe | None = None
        self._path = rig.model_path
        self.changes: list[Change] = []

    def close(self) -> None:
        if self._probe:
            self._probe.close()

    def open(self) -> Probe:
        if self._probe and self._probe.alive:
            return self._probe
        self.close()
        host = self._rig.host
        runtime = host.runtimes[self._rig.reference]
        self._probe = probe = Probe(runtime.python, self._rig.bounds)
        settings: dict[str, Any] = {"provider": full_name(CPU), "level": "disable"}
        settings |= {"threads": host.profile.default_threads, "placement": False}
        settings["custom_ops"] = runtime.info.custom_ops
        try:
            probe.ask("describe", START_TIMEOUT_S)
            probe.ask("load", model=str(self._path), **settings)
        except MeasureError as error:
            if "Failed to construct locale" not in error.message or not self._change(set_locale):
                raise
            return self.open()
        return probe

    def run(self, scenario: Scenario, real: Mapping[str, Any]) -> Outcome:
        path = self._rig.bounds.folder / "trial"
        try:
            write_values(path, [generate(scenario, real)])
            return Outcome(flaws=self.open().ask("trial", path=str(path))["flaws"])
        except NodeError as error:
            if not error.node and self._change(name_node):
                return self.run(scenario, real)
            return Outcome(error.said or error.message, error.node)
        except TooLargeError as error:
            return Outcome(error.message, host_limit=True)
        except MeasureError as error:
            return Outcome(error.message, host_limit=error.code in ("timeout", "out_of_memory"))

    def _change(self, change: Change) -> bool:
        if change in self.changes or not self._editable:
            return False
        self.close()
        self.changes.append(change)
        self._path = self.copy_path(change)
        write_copy(self._bundle, self._path.parent, self.changes)
        return True

    def copy_path(self, change: Change) -> Path:
        return self._rig.bounds.folder / change.__name__ / self._bundle.manifest.graph


def plan_job(
    rig: Rig, bundle: Bundle, model: onnx.ModelProto, points: list[Given]
) -> tuple[InputPlan, Rig]:
    """The plan, and the rig to measure it on. Its reference is the first runtime that loads the
    model, which may need one's custom operators or newer onnxruntime."""
    candidates = [replace(rig, reference=name) for name in rig.host.working]
    for candidate in candidates:
        with closing(_Trials(candidate, bundle)) as trials:
            try:
                trials.open()
            except MeasureError as error:
                if error.code in ("timeout", "out_of_memory"):
                    break  # No other runtime would fare better.
                continue
            return _noting_locale(plan_inputs(model, points, trials.run), candidate, trials)
    # Another provider may load it. If none does, each cell says why.
    return plan_inputs(model, points), candidates[0]


def _noting_locale(plan: InputPlan, rig: Rig, trials: _Trials) -> tuple[InputPlan, Rig]:
    if set_locale not in trials.changes:
        return plan, rig
    plan.warnings.append(_LOCALE_CHANGED)
    return plan, replace(rig, model_path=trials.copy_path(set_locale))
