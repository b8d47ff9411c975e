"""The commands that a probe takes: a line of JSON each, answered by a line of JSON."""

from __future__ import annotations

import functools
import gc
import itertools
import json
import os
import platform
import sys
import threading
import time
from collections import defaultdict
from pathlib import Path
from typing import Any, Callable, Sequence

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read once, when onnxruntime is imported.

import numpy as np
import onnxruntime as ort

from . import libraries, memory, this_process, vulkan
from .binding import BoundRunner
from .loops.generation import Decode, Prefill
from .loops.pipeline import Pipeline
from .loops.stages import Loop
from .loops.stream import Stream
from .loops.transcription import Transcription
from .runner import Calls, Runner
from .session import SessionOpener, partitions, placed_nodes
from .traffic import Traffic
from .trial_run import bytes_moved, flaw
from .values import read_values, write_values

_LOOPS: dict[str, Callable[..., Loop]] = {
    "prefill": Prefill,
    "decode": Decode,
    "transcription": Transcription,
    "pipeline": Pipeline,
}
_SIGNIFICANT_DIGITS = 4
_LONGEST_NAME = 300
_SETTLED = 1.01
"""A probe has settled once an inference takes at most this multiple of the timed ones' median."""


def _holding(lock: threading.Lock, call: Callable[[], Any]) -> Any:
    with lock:
        return call()


class Commands:
    """Each method is a command: it takes the request's keys, and returns the reply.

    `load` comes before any command that needs a session, and `feed` before any that times one.
    """

    runner: Calls
    loop: Loop
    """The runner, if it is a loop."""

    def __init__(self) -> None:
        self.sessions: dict[str, Any] = {}
        self._device_kind: str | None = None
        self._one_call_at_a_time = False
        self._milestones = memory.Milestones()

    @property
    def session(self) -> Any:
        (only,) = self.sessions.values()
        return only

    def describe(self) -> dict[str, Any]:
        return {
            "version": ort.__version__,
            "python": platform.python_version(),
            "numpy": np.__version__,
            "providers": ort.get_available_providers(),
            "emulated": this_process.emulated(),
        }

    def plugins(self, prefixes: Sequence[str]) -> dict[str, Any]:
        return {"modules": libraries.plugin_modules(prefixes)}

    def plugin(self, module: str) -> dict[str, Any]:
        return {"provider": libraries.plugin_provider(module)}

    def load(self, part: str = "", **arguments: Any) -> dict[str, Any]:
        """Open a session, and time that. The arguments are those of `SessionOpener`.

        A loop's sessions are loaded one by one, and it knows each as a `part`. With
        `one_call_at_a_time`, the threads of a load test wait for each other.
        """
        self._one_call_at_a_time |= arguments.pop("one_call_at_a_time", False)
        base_memory = this_process.peak_memory_bytes()
        self._milestones.before = self._milestones.before or memory.read()
        opener = SessionOpener(**arguments)
        start = time.perf_counter_ns()
        self.sessions[part] = opener.open()
        load_ns = time.perf_counter_ns() - start
        self._milestones.loaded = memory.read()
        self._device_kind = opener.device_kind
        return {"load_ns": load_ns, "base_memory_bytes": base_memory, "device": opener.device}

    def device(self, ask_vulkan: bool) -> dict[str, Any]:
        """Say what is known of the device on which the session runs."""
        return {
            "machine": platform.machine(),
            "plugin_kind": self._device_kind,
            "vulkan": vulkan.devices() if ask_vulkan else None,
        }

    def feed(
        self,
        path: str,
        binding: dict[str, Any] | None = None,
        stream: dict[str, Any] | None = None,
        loop: dict[str, Any] | None = None,
    ) -> dict[str, Any]:
        """Read the feeds to be timed.

        The others hold the arguments of a `BoundRunner`, a `Stream`, or a loop with its `kind`.
        """
        feeds = read_values(Path(path))
        if loop:
            self.runner = self.loop = _LOOPS[loop.pop("kind")](self.sessions, feeds, **loop)
        elif binding:
            self.runner = BoundRunner(self.session, feeds, **binding)
        elif stream:
            self.runner = Stream(self.session, feeds, **stream)
        else:
            self.runner = Runner(self.session, feeds)
        self._milestones.fed = memory.read()
        return {}

    def trial(self, path: str) -> dict[str, Any]:
        """Run one feed once, and name the outputs that are flawed."""
        (outputs,) = Runner(self.session, read_values(Path(path))).outputs()
        flaws = {name: flaw(output) for name, output in outputs.items()}
        return {"flaws": {name: text for name, text in flaws.items() if text}}

    def work(self, path: str) -> dict[str, Any]:
        """Run each feed once in a session that profiles, and count the bytes that it moves."""
        Runner(self.session, read_values(Path(path))).outputs()
        return {"bytes": bytes_moved(Path(self.session.end_profiling()))}

    def placement(self) -> dict[str, Any]:
        """Count the nodes that each provider took, in sessions loaded with `placement`.

        If several took some, the reply also has their names and operators.
        """
        nodes = defaultdict(list)
        for session in self.sessions.values():
            for provider, name, operator in placed_nodes(session, lambda: self.runner.time(1)):
                nodes[provider].append((name[:_LONGEST_NAME], operator))
        counts = {provider: len(named) for provider, named in nodes.items()}
        return {"nodes": counts, "named": nodes if len(nodes) > 1 else {}}

    def save_inputs(self, path: str, stage: str | None) -> dict[str, Any]:
        """Save what one of a loop's stages feeds its session, and say which part that is."""
        part, feed = self.loop.inputs_of(stage)
        write_values(Path(path), [feed])
        return {"part": part}

    def end_round(self) -> dict[str, Any]:
        return self.loop.end_round()

    def end_profile(self) -> dict[str, Any]:
        self.session.end_profiling()
        return {"partitions": partitions(self.session)}

    def save_outputs(self, path: str) -> dict[str, Any]:
        """Run each feed once, save its outputs, and say what the runs took."""
        start, system_s = time.perf_counter(), this_process.system_time_s()
        outputs = self.runner.outputs()
        cost = {
            "took_s": time.perf_counter() - start,
            "system_s": this_process.system_time_s() - system_s,
        }
        if isinstance(self.runner, Prefill):
            cost["prefill_s"] = self.runner.prefill_s
        write_values(Path(path), outputs)
        return cost

    def time(
        self,
        count: int,
        duration_ns: int,
        settle_ns: int,
        most: int,
        start_on: Sequence[int] = (),
        stay_on: Sequence[int] = (),
        turn: int | None = None,
    ) -> dict[str, Any]:
        """Time passes through the feeds: at least `count` of them, and for at least `duration_ns`.

        Untimed inferences come first, for `settle_ns`, with the threads on the CPUs `start_on`.
        During the timed ones, the threads are pinned to `stay_on`. The timings of at most `most`
        evenly spaced passes are returned.
        """
        has_several_pools = len(self.sessions) > 1 and sys.platform == "linux"
        cpu_clock = this_process.cpu_time_ns if has_several_pools else time.process_time_ns
        if turn is not None:
            self.runner.start_turn(turn)
        with this_process.pinned_to(start_on):
            settling = self.runner.settle(settle_ns)
        with this_process.pinned_to(stay_on):
            waits, cpu = this_process.cpu_waits_ns(), cpu_clock()
            start = time.perf_counter_ns()
            latencies = self.runner.time(count, duration_ns)
            length, cpu = time.perf_counter_ns() - start, cpu_clock() - cpu
            waited = this_process.longest_wait_ns(waits)
        if has_several_pools:  # They wait for each other. Other work had only what they left.
            waited = min(waited, max(0, length * len(os.sched_getaffinity(0)) - cpu))
        feeds = len(self.runner)
        passes = len(latencies) // feeds
        kept = min(most, passes)
        starts = [i * passes // kept * feeds for i in range(kept)]
        chosen = (each for start in starts for each in latencies[start : start + feeds])
        steady = sorted(latencies[feeds - 1 :: feeds])[passes // 2]
        unsettled = list(itertools.takewhile(lambda each: each > _SETTLED * steady, settling))
        return {
            # Further digits are noise, and would be a third of what is stored.
            "latencies_ns": [round(each, _SIGNIFICANT_DIGITS - len(str(each))) for each in chosen],
            "cpu_ns": cpu // len(latencies),
            "inferences": len(latencies),
            "waited": round(waited / length, 4),
            # To the middle of the last one, since settling finishes the inference that it is in.
            "settled_after_ns": sum(unsettled) - sum(unsettled[-1:]) // 2,
            "started_ns": start,
            "stages": self.runner.stages(),
            "ended_on": this_process.current_cpus(),
        }

    def traffic(self, kind: str, **arguments: Any) -> dict[str, Any]:
        """Run one of the methods of `Traffic`."""
        calls = self.runner.calls
        if self._one_call_at_a_time:
            lock = threading.Lock()
            calls = [functools.partial(_holding, lock, call) for call in calls]
        start, cpu = time.perf_counter_ns(), time.process_time_ns()
        reply: dict[str, Any] = getattr(Traffic(calls), kind)(**arguments)
        reply.update(wall_ns=time.perf_counter_ns() - start, cpu_ns=time.process_time_ns() - cpu)
        return reply

    def memory(self, readings: bool = False) -> dict[str, Any]:
        """Give the peak and, with `readings`, what it can be split by."""
        found = self._milestones.until_now() if readings else None
        peak = found["peak_bytes"] if found else this_process.peak_memory_bytes()
        return {"peak_memory_bytes": peak, "readings": found}

    def allocated(self) -> dict[str, Any]:
        """Give the bytes in use on the heap, without the probe's own garbage."""
        gc.collect(0)  # Nothing else collects, so the youngest generation holds all of it.
        return {"bytes": memory.allocated_bytes()}

    def failure(self, error: Exception) -> dict[str, Any]:
        """Return the reply to a command that raised."""
        unavailable = isinstance(error, libraries.UnavailableError)
        return {"error": str(error) or type(error).__name__, "unavailable": unavailable}


def serve(kind: type[Commands] = Commands) -> None:
    """Answer the commands on standard input until it is closed."""
    this_process.volunteer_for_oom_killer()
    replies = this_process.take_standard_output()
    commands = kind()
    for line in sys.stdin:
        request = json.loads(line)
        try:
            reply = getattr(commands, request.pop("command"))(**request)
        except Exception as error:
            reply = commands.failure(error)
        if sys.platform != "linux":  # The parent tells other work from this probe's by it.
            reply["process_ns"] = time.process_time_ns()
        sys.stdout.flush()  # What a provider printed may be the reason for an error.
        replies.write(json.dumps(reply) + "\n")
        replies.flush()
