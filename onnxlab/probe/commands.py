"""The commands that a probe takes: a line of JSON each, answered by a line of JSON."""

from __future__ import annotations

import itertools
import json
import os
import platform
import sys
import time
from pathlib import Path
from typing import Any, Sequence

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read once, when onnxruntime is imported.

import numpy as np
import onnxruntime as ort

from . import libraries, this_process
from .binding import BoundRunner
from .runner import Runner
from .session import SessionOpener, count_nodes, partitions
from .traffic import Traffic
from .trial_run import bytes_moved, flaw
from .values import read_values, write_values

_SIGNIFICANT_DIGITS = 4
_SETTLED = 1.01
"""A probe has settled once an inference takes at most this multiple of the timed ones' median."""


class Commands:
    """Each method is a command: it takes the request's keys, and returns the reply.

    `load` comes before any command that needs a session, and `feed` before any that times one.
    """

    session: Any
    runner: Runner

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

    def load(self, **arguments: Any) -> dict[str, Any]:
        """Open the session, and time that. The arguments are those of `SessionOpener`."""
        base_memory = this_process.peak_memory_bytes()
        opener = SessionOpener(**arguments)
        start = time.perf_counter_ns()
        self.session = opener.open()
        load_ns = time.perf_counter_ns() - start
        return {"load_ns": load_ns, "base_memory_bytes": base_memory, "device": opener.device}

    def feed(self, path: str, binding: dict[str, Any] | None = None) -> dict[str, Any]:
        """Read the feeds to be timed. `binding` holds the arguments of a `BoundRunner`."""
        feeds = read_values(Path(path))
        if binding:
            self.runner = BoundRunner(self.session, feeds, **binding)
        else:
            self.runner = Runner(self.session, feeds)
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
        """Count the nodes that each provider took, in a session loaded with `placement`."""
        return {"nodes": count_nodes(self.session, lambda: self.runner.time(1))}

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
    ) -> dict[str, Any]:
        """Time passes through the feeds: at least `count` of them, and for at least `duration_ns`.

        Untimed inferences come first, for `settle_ns`, with the threads on the CPUs `start_on`.
        During the timed ones, the threads are pinned to `stay_on`. The timings of at most `most`
        evenly spaced passes are returned.
        """
        with this_process.pinned_to(start_on):
            settling = self.runner.settle(settle_ns)
        with this_process.pinned_to(stay_on):
            waits, cpu = this_process.cpu_waits_ns(), time.process_time_ns()
            start = time.perf_counter_ns()
            latencies = self.runner.time(count, duration_ns)
            length, cpu = time.perf_counter_ns() - start, time.process_time_ns() - cpu
            waited = this_process.longest_wait_ns(waits)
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
            "ended_on": this_process.current_cpus(),
        }

    def traffic(self, kind: str, **arguments: Any) -> dict[str, Any]:
        """Run one of the methods of `Traffic`."""
        start, cpu = time.perf_counter_ns(), time.process_time_ns()
        reply: dict[str, Any] = getattr(Traffic(self.runner.calls), kind)(**arguments)
        reply.update(wall_ns=time.perf_counter_ns() - start, cpu_ns=time.process_time_ns() - cpu)
        return reply

    def memory(self) -> dict[str, Any]:
        return {"peak_memory_bytes": this_process.peak_memory_bytes()}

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
        sys.stdout.flush()  # What a provider printed may be the reason for an error.
        replies.write(json.dumps(reply) + "\n")
        replies.flush()
