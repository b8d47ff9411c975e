"""A streaming model, whose every call gets the state that the call before it left."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import onnx

from onnxlab.errors import TooLargeError
from onnxlab.inputs.loops.streams import chunk_sound, find_state
from onnxlab.model.bundle import Bundle
from onnxlab.probe.trial_run import flaw
from onnxlab.runtimes.placement import binding_request
from onnxlab.runtimes.probe_process import Probe
from onnxlab.schema.results import Result
from onnxlab.timing.context import Cell, JobContext
from onnxlab.timing.feeding.feeds import Feed, Feeds, real_inputs
from onnxlab.timing.feeding.trial_session import TrialSession, open_trials
from onnxlab.timing.loops.workload import real_time_of
from onnxlab.timing.workloads import SessionCall

_MOST_CHUNKS, _FEWEST_CHUNKS = 64, 3
_TRIAL_S = 0.5


@dataclass(frozen=True)
class StreamCall(SessionCall):
    """One chunk. With tensors that stay on the device, the state is not carried."""

    state: Mapping[str, str]
    """For each input of the state, the output that feeds it."""
    chunks: int
    """After so many the stream starts over, since only so many are known to run."""

    def feed(self, context: JobContext, cell: Cell, probe: Probe) -> None:
        stream = {"state": self.state, "chunks": self.chunks}
        path, binding = str(cell.feeds_path), binding_request(cell.config)
        probe.ask("feed", path=path, binding=binding, stream=stream)

    def add_figures(self, cell: Cell, result: Result, siblings: Sequence[Cell]) -> None:
        result.real_time, latency = real_time_of(result), result.latency_ms
        if result.real_time and latency and (due_ms := result.sound_ms):
            if (latency.p50_low or latency.p50) > due_ms or (latency.p99_low or 0) > due_ms:
                result.real_time.keeps_up = False
            elif latency.p99 and (latency.p99_high or latency.p99) <= due_ms:
                result.real_time.keeps_up = True


def _chunks_that_run(trials: TrialSession, feed: Feed, state: Mapping[str, str]) -> int:
    """Return how many chunks in a row run, and leave a finite state of the same shape."""
    deadline = time.monotonic() + _TRIAL_S
    for done in range(_MOST_CHUNKS):
        is_late = done >= _FEWEST_CHUNKS and time.monotonic() > deadline
        if is_late or not (outputs := trials.outputs_of(feed)):
            return done
        carried = {name: outputs[output] for name, output in state.items()}
        if any(flaw(v) or np.shape(v) != np.shape(feed.get(n, ())) for n, v in carried.items()):
            return done
        feed = feed | carried
    return _MOST_CHUNKS


def plan_streams(
    feeds: Feeds, bundle: Bundle, model: onnx.ModelProto, chunk_ms: float | None
) -> Feeds:
    """Carry the state in each scenario that has one, unless the user's samples give it.

    The scenarios keep their names and their inputs, since a call's work stays the same.
    """
    state, scenarios, workloads = find_state(model), [*feeds.plan.scenarios], {}
    for number, scenario in enumerate(scenarios):
        if not state or scenario.failure or not state.keys().isdisjoint(real_inputs(scenario)):
            continue
        with suppress(TooLargeError), open_trials(feeds.context, bundle) as trials:
            chunks = _chunks_that_run(trials, feeds.make(number)[0], state) if trials.loads else 0
            if chunks >= _FEWEST_CHUNKS:
                workloads[number] = StreamCall(state, chunks)
                scenarios[number] = scenario = scenario.model_copy(update={"state": [*state]})
                scenario.sound = chunk_sound(model, scenario, chunk_ms)
    for number, scenario in enumerate(scenarios if chunk_ms else ()):
        if number not in workloads:
            workloads[number] = StreamCall({}, 1)
            sound = chunk_sound(model, scenario, chunk_ms)
            scenarios[number] = scenario.model_copy(update={"sound": sound})
    if not workloads:
        return feeds
    return replace(
        feeds, plan=feeds.plan.model_copy(update={"scenarios": scenarios}), workloads=workloads
    )
