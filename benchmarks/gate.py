"""Counts the gate's false alarms and misses, beside those of Bencher's and asv's rules.

    python benchmarks/gate.py TRIALS.jsonl [--model REAL.onnx] [--report]

The trials are fixed in `plan` and take about 70 minutes on two cores. Each is added to the file
as it ends, and every one counts. Run again, it goes on where it stopped. It holds the host's lock
during a trial; nothing else should run then.
"""

import argparse
import json
import pickle
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path

import onnx
import peers
from common import SQUEEZENET, print_host, write_chain
from gate_report import print_report

from onnxlab.inputs.generate import generate
from onnxlab.jobs.job import measure_job
from onnxlab.model.bundle import open_bundle
from onnxlab.runtimes.measuring_host import Host, this_host
from onnxlab.schema.job_request import ComparisonRequest, ReferenceTerms, resolve_request
from onnxlab.schema.spec import Spec
from onnxlab.timing.host_lock import host_lock
from onnxlab.timing.progress import Observer

CHAIN_BLOCKS = 100
SLOW_MS = 3000
BENCHER_HISTORY = 8
"""Values that it gets before its first trial. Each trial of identical work adds one."""
NEIGHBOUR = """
import random, time
import numpy
memory = numpy.ones(64 * 2**20 // 8)
print(flush=True)
time.sleep(random.uniform(0, 1.5))
while True:
    until = time.monotonic() + random.uniform(0.3, 3)
    while time.monotonic() < until:
        memory += 1
    time.sleep(random.uniform(0.3, 3))
"""


@dataclass(frozen=True)
class Trial:
    case: str
    model: str
    threads: int
    neighbour: bool
    truth_pct: int


def plan(cores: int) -> list[Trial]:
    noise = (False, True)
    trials = [
        Trial("identical", model, threads, neighbour, 0)
        for model in ("chain", "real")
        for threads in (1, cores)
        for neighbour in noise
    ] * 15
    trials += [Trial("+3%", "chain", 1, neighbour, 3) for neighbour in noise] * 30
    trials += [Trial("thorough", "chain", 1, False, 1)] * 10
    trials += [Trial("3 s", "slow", 1, neighbour, 10) for neighbour in noise]
    random.Random(0).shuffle(trials)  # So that no case has the host's good hour to itself.
    return trials


@contextmanager
def noisy_neighbour() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", NEIGHBOUR], stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            yield
        finally:
            process.kill()


def restamp(source: Path, path: Path, stamp: int) -> Path:
    """The same work in other bytes."""
    model = onnx.load(source)
    model.doc_string = "x" * random.Random(stamp).randrange(200) + str(stamp)
    onnx.save(model, path)
    return path


@dataclass(frozen=True)
class Bench:
    host: Host
    folder: Path
    real: Path

    def measure(self, candidate: Path, base: Path | None = None, **settings: object):
        spec = Spec(providers="cpu", levels="all", **settings)
        contest = base and ComparisonRequest(
            rivals={"base": ReferenceTerms(threshold_pct=spec.threshold_pct)}
        )
        order = resolve_request(spec, self.host.profile, self.host.runtime_infos, contest)
        rivals = {"base": open_bundle(base)} if base else {}
        return measure_job(open_bundle(candidate), order, self.host, references=rivals)

    def models(self, trial: Trial, number: int) -> list[Path]:
        paths = [self.folder / "base.onnx", self.folder / "candidate.onnx"]
        if trial.model == "real":
            return [restamp(self.real, path, 2 * number + n) for n, path in enumerate(paths)]
        size = {}
        if trial.model == "slow":
            sample = write_chain(paths[0], CHAIN_BLOCKS, width=512, rows=256)
            took_ms = self.measure(sample, effort="quick", threads=1).results[0].latency_ms.p50
            size = {"width": 512, "rows": round(256 * SLOW_MS / took_ms)}
        extras = enumerate((0, CHAIN_BLOCKS * trial.truth_pct // 100))
        return [
            write_chain(paths[n], CHAIN_BLOCKS + extra, seed=2 * number + n, **size)
            for n, extra in extras
        ]

    def run(self, trial: Trial, number: int, *, first_of_its_kind: bool) -> dict[str, object]:
        base, candidate = self.models(trial, number)
        settings = {"effort": "thorough", "threshold_pct": 0.5} if trial.case == "thorough" else {}
        with noisy_neighbour() if trial.neighbour else nullcontext():
            start = time.perf_counter()
            found = self.measure(candidate, base, threads=trial.threads, **settings)
            record = asdict(trial) | {"seconds": time.perf_counter() - start}
            record |= found.comparisons[0].model_dump(exclude={"base", "candidate", "drift"})
            record["base_p50_ms"] = found.results[-1].latency_ms.p50
            if trial.case in ("identical", "+3%"):
                feed = self.folder / "feed"
                feed.write_bytes(pickle.dumps(generate(found.inputs.scenarios[0])))
                earlier = range(BENCHER_HISTORY * first_of_its_kind)
                record["history"] = [
                    peers.bencher_value(base, feed, trial.threads) for _ in earlier
                ]
                record["bencher"] = peers.bencher_value(candidate, feed, trial.threads)
                record["asv"] = peers.asv_samples(base, candidate, feed, trial.threads)
        return record


def read_records(path: Path) -> list[dict]:
    return [*map(json.loads, path.read_text().splitlines())] if path.exists() else []


def run_trials(path: Path, real: Path) -> None:
    host = this_host()
    trials, done = plan(host.profile.default_threads), len(read_records(path))
    kinds = [(t.model, t.threads, t.neighbour, t.case in ("identical", "+3%")) for t in trials]
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(host, Path(folder), real)
        for number, trial in list(enumerate(trials))[done:]:
            with host_lock(Observer()):
                first = kinds.index(kinds[number]) == number
                record = bench.run(trial, number, first_of_its_kind=first)
            with path.open("a") as file:
                print(json.dumps(record), file=file)
            print(f"{number + 1} of {len(trials)}: {trial}: {record['verdict']}", file=sys.stderr)
            time.sleep(0.3)  # Whoever waits for the host's lock gets a turn.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", type=Path)
    parser.add_argument("--model", type=Path, default=SQUEEZENET, help="The real model.")
    parser.add_argument("--report", action="store_true", help="Only report on the file.")
    arguments = parser.parse_args()
    print_host()
    if not arguments.report:
        run_trials(arguments.trials, arguments.model)
    print_report(read_records(arguments.trials))


if __name__ == "__main__":
    main()
