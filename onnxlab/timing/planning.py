"""Plans a job's inputs, with trial runs in an unoptimized CPU session."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx

from onnxlab.errors import MeasureError, TooLargeError
from onnxlab.inputs.generate import generate
from onnxlab.inputs.overrides import Given
from onnxlab.inputs.planner import plan_inputs
from onnxlab.inputs.search import TrialOutcome
from onnxlab.inputs.working_copy import LOCALE, NodeEdit, name_node, set_locale, write_copy
from onnxlab.model.bundle import Bundle
from onnxlab.probe.ort_mark import is_ort_format
from onnxlab.probe.values import read_values, write_values
from onnxlab.providers.names import CPU, full_name
from onnxlab.runtimes.error_messages import NodeError
from onnxlab.runtimes.probe_process import START_TIMEOUT_S, Probe
from onnxlab.schema.document import Notice
from onnxlab.schema.input_plan import InputPlan, Scenario
from onnxlab.timing.context import JobContext

_LOCALE_CHANGED = Notice(
    code="locale_changed",
    message=f"This host lacks the locale that StringNormalizer asks for, so a copy of the model "
    f"that asks for {LOCALE} was measured.",
    hint="To load the file as it is, install the locale: locale-gen en_US.UTF-8.",
)


_WEIGHTS_IN_PROFILES = {"session.disable_prepacking": "1"}
"""A profile leaves out the size of weights that are prepacked."""

FeedTrial = Callable[[Mapping[str, Any]], TrialOutcome]


class Trials:
    """Holds one session for all the trials, and opens another if a trial kills it."""

    def __init__(self, context: JobContext, bundle: Bundle) -> None:
        self._context = context
        self._bundle = bundle
        self._editable = not is_ort_format(bundle.graph_path)
        self._probe: Probe | None = None
        self._path = context.model_path
        self.changes: list[NodeEdit] = []

    def close(self) -> None:
        if self._probe:
            self._probe.close()

    def open(self, **settings: Any) -> Probe:
        if self._probe and self._probe.alive:
            return self._probe
        self.close()
        host = self._context.host
        runtime = host.runtimes[self._context.reference]
        self._probe = probe = runtime.probe(self._context.bounds)
        settings |= {"provider": full_name(CPU), "level": "disable"}
        settings |= {"threads": host.profile.default_threads, "custom_ops": runtime.info.custom_ops}
        try:
            probe.ask("describe", START_TIMEOUT_S)
            probe.ask("load", model=str(self._path), **settings)
        except MeasureError as error:
            if "Failed to construct locale" not in error.message or not self._change(set_locale):
                raise
            return self.open(**settings)
        return probe

    @property
    def context(self) -> JobContext:
        """The one to measure on."""
        if set_locale in self.changes:
            return replace(self._context, model_path=self._copy_path(set_locale))
        return self._context

    def run_feed(self, feed: Mapping[str, Any]) -> TrialOutcome:
        write_values(path := self._context.bounds.folder / "trial", [dict(feed)])
        try:
            return TrialOutcome(flaws=self.open().ask("trial", path=str(path))["flaws"])
        except NodeError as error:
            if not error.node and self._change(name_node):
                return self.run_feed(feed)
            return TrialOutcome(error.said or error.message, error.node)
        except MeasureError as error:
            return TrialOutcome(
                error.message, host_limit=error.code in ("timeout", "out_of_memory")
            )

    def outputs_of(self, feed: Mapping[str, Any]) -> Mapping[str, Any] | None:
        write_values(path := self._context.bounds.folder / "trial", [dict(feed)])
        try:
            self.open().ask("feed", path=str(path))
            self.open().ask("save_outputs", path=str(saved := path.with_name("trial-outputs")))
        except MeasureError:
            return None
        return dict(read_values(saved)[0])

    def work_of(self, feeds: Sequence[Mapping[str, Any]]) -> list[int]:
        """It needs a session that profiles, which cannot serve the later trials."""
        write_values(path := self._context.bounds.folder / "trial", [dict(feed) for feed in feeds])
        self.close()
        try:
            profile = str(path.with_name("trial-profile"))
            probe = self.open(profile_to=profile, session_options=_WEIGHTS_IN_PROFILES)
            return list(probe.ask("work", path=str(path))["bytes"])
        except MeasureError:
            return []
        finally:
            self.close()

    def runs_all(self, feeds: Iterable[Mapping[str, Any]]) -> bool:
        """A feed that is only too much for this host counts as one that runs."""
        outcomes = map(self.run_feed, feeds)
        return all(not each.error or each.host_limit for each in outcomes)

    def _change(self, change: NodeEdit) -> bool:
        if change in self.changes or not self._editable:
            return False
        self.close()
        self.changes.append(change)
        self._path = self._copy_path(change)
        write_copy(self._bundle, self._path.parent, self.changes)
        return True

    def _copy_path(self, change: NodeEdit) -> Path:
        return self._context.bounds.folder / change.__name__ / self._bundle.manifest.graph


@contextmanager
def open_trials(context: JobContext, bundle: Bundle) -> Iterator[Trials | None]:
    """On the first runtime that loads the model, which may need one's custom operators or newer
    onnxruntime. That runtime becomes the reference."""
    for name in context.host.working:
        with closing(Trials(replace(context, reference=name), bundle)) as trials:
            try:
                trials.open()
            except MeasureError as error:
                if error.code in ("timeout", "out_of_memory"):
                    break  # No other runtime would fare better.
                continue
            yield trials
            return
    yield None


def plan_by_trials(
    trials: Trials | None,
    model: onnx.ModelProto,
    points: list[Given],
    also: FeedTrial | None = None,
) -> InputPlan:
    """`also` is another model that it must suit."""
    if trials is None:  # Another provider may load it. If none does, each cell says why.
        return plan_inputs(model, points)

    def trial(scenario: Scenario, real: Mapping[str, Any]) -> TrialOutcome:
        try:
            feed = generate(scenario, real)
        except TooLargeError as error:
            return TrialOutcome(error.message, host_limit=True)
        outcome = trials.run_feed(feed)
        if also and not outcome.error and (theirs := also(feed)).error:
            return replace(theirs, node="")  # Its nodes are not this graph's.
        return outcome

    plan = plan_inputs(model, points, trial, trials.outputs_of, trials.work_of)
    if set_locale in trials.changes:
        plan.warnings.append(_LOCALE_CHANGED)
    return plan


def plan_job(
    context: JobContext,
    bundle: Bundle,
    model: onnx.ModelProto,
    points: list[Given],
    also: FeedTrial | None = None,
) -> tuple[InputPlan, JobContext]:
    """The plan, and the context to measure it on."""
    with open_trials(context, bundle) as trials:
        plan = plan_by_trials(trials, model, points, also)
        return plan, trials.context if trials else replace(
            context, reference=context.host.working[0]
        )
