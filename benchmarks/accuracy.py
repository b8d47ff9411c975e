"""Is the reported p50 what a bare `session.run` loop gets? Run it on an otherwise idle machine.

    python benchmarks/accuracy.py [MODEL ...]

After every turn of onnxlab's probe, a plain loop in a process of its own takes one. It is twice
as long as a block, discards nothing, and shares no code with the probe. Both sides get a new
process each round, and the same CPUs, since those of a virtual machine differ in speed.
"""

import json
import os
import pickle
import signal
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from common import SQUEEZENET, print_host, write_chain

from onnxlab.inputs.generate import generate
from onnxlab.jobs.job import measure_job
from onnxlab.model.bundle import Bundle, open_bundle
from onnxlab.runtimes.measuring_host import Host, this_host
from onnxlab.schema.job_request import resolve_request
from onnxlab.schema.results import Measurement, Progress
from onnxlab.schema.spec import Spec
from onnxlab.stats.intervals import geometric_mean
from onnxlab.timing.progress import Observer

REPEATS = 8
BARE_LOOP = """
import pickle, sys, time
import onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = int(sys.argv[3])
session = onnxruntime.InferenceSession(sys.argv[1], options)
feed = pickle.load(open(sys.argv[2], "rb"))
for _ in sys.stdin:
    times = []
    while sum(times) < 0.06 or len(times) < 3:
        start = time.perf_counter()
        session.run(None, feed)
        times.append(time.perf_counter() - start)
    print(times, flush=True)
"""


class BareLoop(Observer):
    def __init__(self, *arguments: object) -> None:
        self.command = [sys.executable, "-c", BARE_LOOP, *map(str, arguments)]
        self.process: subprocess.Popen[str] | None = None
        self.rounds: dict[str, list[float]] = {}

    def progress(self, progress: Progress) -> None:
        if not progress.stage.startswith("round"):
            return
        if progress.stage in self.rounds:
            self.rounds[progress.stage] += self.take_turn()
            return
        self.stop()
        quiet = {"ORT_DISABLE_TELEMETRY": "1", "OPENBLAS_NUM_THREADS": "1"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(self.command, text=True, env=os.environ | quiet, **pipes)
        self.take_turn()  # Its warm-up.
        self.rounds[progress.stage] = []

    def take_turn(self) -> list[float]:
        self.process.send_signal(signal.SIGCONT)
        print(file=self.process.stdin, flush=True)
        times = json.loads(self.process.stdout.readline())
        self.process.send_signal(signal.SIGSTOP)
        return times

    def stop(self) -> None:
        if self.process:
            self.process.kill()
            self.process.communicate()

    def p50_ms(self) -> float:
        return 1000 * statistics.geometric_mean(map(statistics.median, self.rounds.values()))


def measure(bundle: Bundle, host: Host, observer: Observer, **spec: object) -> Measurement:
    order = resolve_request(
        Spec(providers="cpu", levels="all", **spec), host.profile, host.runtime_infos
    )
    return measure_job(bundle, order, host, observer)


def compare(model: Path, host: Host, threads: int, folder: Path) -> None:
    bundle = open_bundle(model)
    scenario = measure(bundle, host, Observer(), effort="quick").inputs.scenarios[0]
    (folder / "feed").write_bytes(pickle.dumps(generate(scenario)))
    ratios = []
    for _ in range(REPEATS):
        bare = BareLoop(model, folder / "feed", threads)
        try:
            p50 = measure(bundle, host, bare, threads=threads).results[0].latency_ms.p50
        finally:
            bare.stop()
        ratios.append(p50 / bare.p50_ms())
    mean, low, high = (100 * (ratio - 1) for ratio in geometric_mean(ratios, 0.95))
    worst = max(abs(ratio - 1) for ratio in ratios)
    print(
        f"{model.name}, {threads} threads, {p50:.3g} ms: {mean:+.1f}% "
        f"(95%: {low:+.1f} to {high:+.1f}); furthest of {REPEATS} runs {worst:.1%}",
        flush=True,
    )


def main() -> None:
    print_host()
    host, cpus = this_host(), sorted(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        models = [*map(Path, sys.argv[1:])] or [write_chain(folder / "chain.onnx", 64), SQUEEZENET]
        for model in models:
            for threads in sorted({1, host.profile.default_threads}):
                os.sched_setaffinity(0, cpus[:threads])
                compare(model, host, threads, folder)


if __name__ == "__main__":
    main()
