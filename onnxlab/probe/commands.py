"""The commands that a probe takes: a line of JSON each, answered by a line of JSON."""

from __future__ import annotations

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

from . import libraries, seat, usage
from .binding import BoundRunner
from .emulation import emulated
from .runner import Runner
from .session import Opener, count_nodes, partitions
from .traffic import Traffic
from .trial import bytes_moved, flaw
from .values import read_values, write_values

_DIGITS = 4


class Commands:
    session: Any
    runner: Runner

    def describe(self) -> dict[str, Any]:
        return {
            "version": ort.__version__,
            "python": platform.python_version(),
            "numpy": np.__version__,
            "providers": ort.get_available_providers(),
            "emulated": emulated(),
        }

    def plugins(self) -> dict[str, Any]:
        return {"modules": libraries.plugin_modules()}

    def plugin(self, module: str) -> dict[str, Any]:
        return {"provider": libraries.plugin_provider(module)}

    def load(self, **settings: Any) -> dict[str, Any]:
        base_memory = usage.peak_memory_bytes()
        opener = Opener(**settings)
        start = time.perf_counter_ns()
        self.session = opener.open()
        load_ns = time.perf_counter_ns() - start
        return {"load_ns": load_ns, "base_memory_bytes": base_memory, "device": opener.device}

    def feed(self, path: str, binding: dict[str, Any] | None = None) -> dict[str, Any]:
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
        return {"nodes": count_nodes(self.session, lambda: self.runner.time(1))}

    def end_profile(self) -> dict[str, Any]:
        self.session.end_profiling()
        return {"partitions": partitions(self.session)}

    def save_outputs(self, path: str) -> dict[str, Any]:
        write_values(Path(path), self.runner.outputs())
        return {}

    def time(
        self,
        count: int,
        duration_ns: int,
        settle_ns: int,
        most: int,
        start_on: Sequence[int] = (),
        stay_on: Sequence[int] = (),
    ) -> dict[str, Any]:
        """After `settle_ns` of untimed inferences on the CPUs `start_on`, time at least `count`
        passes through the feeds. The timings of at most `most` evenly spaced ones are returned."""
        with seat.held_on(start_on):
            self.runner.settle(settle_ns)
        with seat.held_on(stay_on):
            waited, cpu = usage.cpu_wait_ns(), time.process_time_ns()
            start = time.perf_counter_ns()
            latencies = self.runner.time(count, duration_ns)
            length, cpu = time.perf_counter_ns() - start, time.process_time_ns() - cpu
            waited = usage.cpu_wait_ns() - waited
        feeds = len(self.runner)
        passes = len(latencies) // feeds
        kept = min(most, passes)
        starts = [i * passes // kept * feeds for i in range(kept)]
        chosen = (each for start in starts for each in latencies[start : start + feeds])
        return {
            # Further digits are noise, and would be a third of what is stored.
            "latencies_ns": [round(each, _DIGITS - len(str(each))) for each in chosen],
            "cpu_ns": cpu // len(latencies),
            "inferences": len(latencies),
            "waited": round(waited / length, 4),
            "started_ns": start,
            "ended_on": seat.current(),
        }

    def traffic(self, kind: str, **arguments: Any) -> dict[str, Any]:
        """Run one of the methods of `Traffic`."""
        start, cpu = time.perf_counter_ns(), time.process_time_ns()
        reply: dict[str, Any] = getattr(Traffic(self.runner.calls), kind)(**arguments)
        reply.update(wall_ns=time.perf_counter_ns() - start, cpu_ns=time.process_time_ns() - cpu)
        return reply

    def memory(self) -> dict[str, Any]:
        return {"peak_memory_bytes": usage.peak_memory_bytes()}

    def failure(self, error: Exception) -> dict[str, Any]:
        unavailable = isinstance(error, libraries.UnavailableError)
        return {"error": str(error) or type(error).__name__, "unavailable": unavailable}


def serve(kind: type[Commands] = Commands) -> None:
    usage.volunteer_for_oom_killer()
    # onnxruntime and its providers print to standard output, so replies get a copy of their own.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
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
